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

from nova_nested.agent.container import loop, probes
from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.state.server import Places
from nova_nested.agent.system import commands, mounts
from nova_nested.agent.system.process import Process
from nova_nested.agent.volumes import sockets
from nova_nested.common import threads
from nova_nested.protocol import messages
from nova_nested.protocol.features import Feature

_HELPERS = ("fuse.process", "client.process")
_START_SECONDS, _EXIT_SECONDS = 20, 5
# How long a client may wait for a stream, while a server starts and at any later time.
_PATIENCE, _LAST_PATIENCE = 45, 8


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
        return loop.on_file_named(name) if (name := self._name) else None

    @property
    def is_mounted(self) -> bool:
        return bool((device := self.device) and Path("/sys/fs/ext4", device.name).exists())

    @property
    def is_broken(self) -> bool:
        """Whether a process has ended under a guest's filesystem, which then fails for good."""
        is_served = all(Process.recall(self._folder / each) for each in _HELPERS)
        return not is_served and not (self._folder / "attaching").exists() and self.is_mounted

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
            raise AgentError("The volume's nbdfuse has ended. Try again.")
        size = int(self._sockets.size_file(self._server_id, self.volume_id).read_text())
        file = Path(f"/proc/{fuse.pid}/root{self._path}")
        with self._failing_if_stalled(), loop.attached(file, size, read_only) as device:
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
            if self._seconds_stalled > _LAST_PATIENCE:
                raise AgentError(f"Volume {self.volume_id} does not answer. Try again later.")
        done.result()

    def wait_until_unmounted(self, seconds: float) -> bool:
        """Wait until the filesystem is unmounted. False if time runs out or the volume stalls."""
        deadline = time.monotonic() + seconds
        while self.device:
            if time.monotonic() > deadline or self._seconds_stalled > _LAST_PATIENCE:
                return False
            time.sleep(0.05)
        return True

    def stop(self) -> None:
        """What still has it mounted gets I/O errors, and so can die."""
        self._kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def _path(self) -> Path:
        """The volume's file, which exists only among nbdfuse's own mounts."""
        return self._folder / "fuse" / self._name

    @property
    def _name(self) -> str:
        with contextlib.suppress(FileNotFoundError):
            return (self._folder / "name").read_text()
        return ""

    @property
    def _seconds_stalled(self) -> float:
        return self._sockets.seconds_stalled(self._server_id, self.volume_id)

    def _start_client(self, volume: messages.Volume) -> None:
        server = {"addr": {"type": "unix", "path": str(self.socket)}}
        export = {"type": "nbd", "id": "export", "node-name": "volume", "name": ""}
        try:
            commands.run(
                *("qemu-storage-daemon", "--daemonize", "--pidfile", self._folder / "client.pid"),
                *(
                    "--blockdev",
                    json.dumps(self._sockets.blockdev(self._server_id, volume, "volume")),
                ),
                *("--nbd-server", json.dumps(server)),
                *("--export", json.dumps({**export, "writable": not volume.read_only})),
            )
        except CommandFailed as error:
            cause = error.output.strip().rpartition(": ")[2]
            raise AgentError(f"Volume {volume.id} did not answer ({cause}). Try again.") from None
        client = Process(int((self._folder / "client.pid").read_text()))
        client.remember(self._folder / "client.process")

    def _start_fuse(self, volume: messages.Volume) -> None:
        ready = self._folder / "fuse.pid"
        command = ["unshare", "--mount", "nbdfuse", *["--readonly"] * volume.read_only]
        with (self._folder / "fuse.log").open("wb") as log:
            fuse = commands.start(
                [*command, "--pidfile", str(ready), str(self._path), "--unix", str(self.socket)],
                output=log,
            )
        fuse.remember(self._folder / "fuse.process")
        deadline = time.monotonic() + _START_SECONDS
        while not ready.exists():
            if fuse.wait(0.02) or time.monotonic() > deadline:
                raise CommandFailed("nbdfuse", Path(log.name).read_text(errors="replace"))

    def _kill(self) -> None:
        for name in _HELPERS:
            if process := Process.recall(self._folder / name):
                process.send(signal.SIGKILL)
                process.wait(_EXIT_SECONDS)

    @contextlib.contextmanager
    def _failing_if_stalled(self) -> Iterator[None]:
        """A program that waits for a loop device cannot be killed."""
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(1):
                if self._seconds_stalled > _PATIENCE:
                    self._kill()

        threads.start(watch)
        try:
            yield
        finally:
            is_over.set()
