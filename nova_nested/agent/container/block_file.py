"""A volume as a file that a loop device can stand on.

qemu-storage-daemon is the NBD client, since it reconnects. nbdfuse shows its export as a file, in a
mount namespace of its own. QEMU's own FUSE export would do both, but in 7.2 it corrupts data.
"""

import contextlib
import json
import secrets
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Self

from nova_nested.agent.container import probes
from nova_nested.agent.errors import AgentError, CommandFailed, VolumeStalled
from nova_nested.agent.state.server import Places
from nova_nested.agent.system import commands, loop, mounts
from nova_nested.agent.volumes import sockets
from nova_nested.common import threads
from nova_nested.common.process import Process
from nova_nested.protocol import messages
from nova_nested.protocol.features import Feature

_HELPERS = ("fuse.process", "client.process")
_CLIENT_SECONDS, _START_SECONDS, _EXIT_SECONDS = 45, 20, 5
# How long a volume may be stalled, while a server starts and at any later time.
_PATIENCE, _LAST_PATIENCE = 45, 8
# Of the host's limit on dirty pages. At that limit, every writer on the host is slowed down.
_DIRTY_PERCENT = 10
# By the folder of a volume with requests under way: how many it has done, and since when.
_busy: dict[Path, tuple[int, float]] = {}


class BlockFile:
    """The two processes that show a volume as a file. They outlive the agent, in one folder."""

    def __init__(self, places: Places, slot: int) -> None:
        self._folder, self._server_id = places.run_folder / f"volume-{slot}", places.server_id
        self._sockets, self._stage = sockets.of(places.config), places.config.run_dir / "stage"
        self.socket = self._folder / "nbd"

    @classmethod
    def all_of(cls, places: Places) -> list[Self]:
        folders = places.run_folder.glob("volume-*")
        return [cls(places, int(each.name.rpartition("-")[2])) for each in folders]

    @property
    def volume_id(self) -> str:
        return self._name.partition(".")[0]

    @property
    def device(self) -> Path | None:
        """The loop device that stands on it."""
        if not (name := self._name):
            return None
        if noted := self._read("device"):
            return Path(noted) if loop.has_file_named(Path(noted), name) else None
        return loop.on_file_named(name)

    @property
    def is_mounted(self) -> bool:
        return bool((device := self.device) and Path("/sys/fs/ext4", device.name).exists())

    @property
    def is_broken(self) -> bool:
        """Whether a process has ended under a guest's filesystem, which then fails for good."""
        is_served = all(Process.recall(self._folder / each) for each in _HELPERS)
        return not is_served and not (self._folder / "attaching").exists() and self.is_mounted

    @property
    def is_read_only(self) -> bool:
        return bool((device := self.device) and loop.is_read_only(device))

    @property
    def is_stalled(self) -> bool:
        return self._seconds_stalled > _LAST_PATIENCE

    def watch_requests(self) -> float:
        """Note the device's progress, and return for how long it has been seen to make none.

        The volume may have its stream, and its storage or the line may still not answer.
        """
        done, in_flight = loop.requests(device) if (device := self.device) else (0, 0)
        seen, now = _busy.get(self._folder), time.monotonic()
        if not in_flight:
            _busy.pop(self._folder, None)
        elif seen and seen[0] == done:
            return now - seen[1]
        else:
            _busy[self._folder] = done, now
        return 0

    def start(self, volume: messages.Volume) -> None:
        if problems := probes.lacking_for(Feature.CONTAINER_VOLUMES):
            raise AgentError(f"Containers on this host cannot have volumes. {problems[0]}")
        (self._folder / "fuse").mkdir(parents=True)
        (self._folder / "attaching").touch()
        # Another agent on this kernel may have had the volume.
        (self._folder / "name").write_text(f"{volume.id}.{secrets.token_hex(4)}")
        self._start_client(volume)
        self._start_fuse(volume)

    @contextlib.contextmanager
    def new_device(self, read_only: bool) -> Iterator[Path]:
        """A loop device on the whole volume. A volume that stays away fails the work on it."""
        if not (fuse := Process.recall(self._folder / "fuse.process")):
            raise AgentError("The volume's nbdfuse process on the host has ended. Try again.")
        size = int(self._sockets.size_file(self._server_id, self.volume_id).read_text())
        file = Path(f"/proc/{fuse.pid}/root{self._path}")
        with self._failing_if_stalled(), loop.attached(file, size, read_only) as device:
            (self._folder / "device").write_text(str(device))
            loop.limit_unwritten(device, _DIRTY_PERCENT)
            yield device

    def note_given(self) -> None:
        (self._folder / "attaching").unlink(missing_ok=True)

    def on_filesystem(self, work: Callable[[Path, Path], None]) -> None:
        """Run `work` on its device and on a mount of our own, unless it is not mounted.

        A volume that stalls raises, and leaves the work waiting in its thread.
        """

        def mount_and_work(device: Path) -> None:
            # While the device is open, no other file can get its number.
            with device.open("rb", buffering=0):
                if self.is_mounted and self.device == device:
                    mounts.device(device, self._stage / "volume")
                    work(device, self._stage / "volume")

        if not (device := self.device):
            return
        done: futures.Future[None] = futures.Future()

        def run() -> None:
            try:
                done.set_result(mounts.privately(self._stage, lambda: mount_and_work(device)))
            except Exception as error:
                done.set_exception(error)

        threads.start(run)
        while not futures.wait([done], 1).done:
            if self.is_stalled:
                raise VolumeStalled(f"Volume {self.volume_id} does not answer. Try again later.")
        done.result()

    def wait_until_unmounted(self, seconds: float) -> bool:
        """Wait until the filesystem is unmounted. False if time runs out or the volume stalls."""
        deadline = time.monotonic() + seconds
        while self.device:
            if time.monotonic() > deadline or self.is_stalled:
                return False
            time.sleep(0.05)
        return True

    def stop(self) -> None:
        """What still has it mounted gets I/O errors, and so can die."""
        self._kill()
        if (noted := self._read("device")) and loop.is_free(Path(noted)):
            loop.limit_unwritten(Path(noted), None)
        shutil.rmtree(self._folder, ignore_errors=True)
        _busy.pop(self._folder, None)

    @property
    def _path(self) -> Path:
        """The volume's file, which exists only among nbdfuse's own mounts."""
        return self._folder / "fuse" / self._name

    @property
    def _name(self) -> str:
        return self._read("name")

    @property
    def _seconds_stalled(self) -> float:
        without_stream = self._sockets.seconds_stalled(self._server_id, self.volume_id)
        return max(without_stream, self.watch_requests())

    def _read(self, name: str) -> str:
        with contextlib.suppress(FileNotFoundError):
            return (self._folder / name).read_text()
        return ""

    def _start_client(self, volume: messages.Volume) -> None:
        server = {"addr": {"type": "unix", "path": str(self.socket)}}
        export = {"type": "nbd", "id": "export", "node-name": "volume", "name": ""}
        node = self._sockets.blockdev(self._server_id, volume, "volume")
        command = [
            *("qemu-storage-daemon", "--pidfile", str(self._folder / "client.pid")),
            *("--blockdev", json.dumps(node), "--nbd-server", json.dumps(server)),
            *("--export", json.dumps({**export, "writable": not volume.read_only})),
        ]
        try:
            self._start_helper("client", command[0], command, _CLIENT_SECONDS)
        except CommandFailed as error:
            cause = error.output.strip().rpartition(": ")[2] or "timed out"
            raise VolumeStalled(
                f"Volume {volume.id} did not answer ({cause}). Try again."
            ) from None

    def _start_fuse(self, volume: messages.Volume) -> None:
        command = [
            *("unshare", "--mount", "nbdfuse", *["--readonly"] * volume.read_only),
            *("--pidfile", str(self._folder / "fuse.pid"), str(self._path)),
            *("--unix", str(self.socket)),
        ]
        self._start_helper("fuse", "nbdfuse", command, _START_SECONDS)

    def _start_helper(self, name: str, program: str, command: list[str], seconds: float) -> None:
        """Return once it has written its PID file. The next agent can end one that has yet to."""
        with (self._folder / f"{name}.log").open("wb") as log:
            helper = commands.start(command, output=log)
        helper.remember(self._folder / f"{name}.process")
        deadline = time.monotonic() + seconds
        while not (self._folder / f"{name}.pid").exists():
            if helper.wait(0.02) or time.monotonic() > deadline:
                raise CommandFailed(program, Path(log.name).read_text(errors="replace"))

    def _kill(self) -> None:
        for name in _HELPERS:
            if process := Process.recall(self._folder / name):
                process.send(signal.SIGKILL)
                process.wait(_EXIT_SECONDS)

    @contextlib.contextmanager
    def _failing_if_stalled(self) -> Iterator[None]:
        """A program that waits for a loop device cannot be killed."""
        is_over, has_stalled = threading.Event(), threading.Event()

        def watch() -> None:
            while not is_over.wait(1):
                if self._seconds_stalled > _PATIENCE:
                    has_stalled.set()
                    self._kill()

        threads.start(watch)
        try:
            yield
        except (AgentError, OSError):
            if has_stalled.is_set():
                raise VolumeStalled(
                    f"Volume {self.volume_id} stopped answering. Try again."
                ) from None
            raise
        finally:
            is_over.set()
