"""A volume as a file that a loop device can stand on.

qemu-storage-daemon is the NBD client, since it reconnects. nbdfuse shows its export as a file, in a
mount namespace of its own. QEMU's own FUSE export would do both, but in 7.2 it corrupts data.
"""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self, TypeVar

from nova_nested.agent import commands, mounts
from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.process import Process
from nova_nested.agent.server import Places
from nova_nested.agent.volumes import sockets
from nova_nested.protocol import messages

T = TypeVar("T")

PROGRAMS = {
    "blkid": "util-linux",
    "nbdfuse": "libnbd-bin",
    "qemu-img": "qemu-utils",
    "qemu-storage-daemon": "qemu-system-common",
}
_START_SECONDS, _FLUSH_SECONDS, _EXIT_SECONDS = 20, 40, 5
# How long a client may wait for a stream, while a server starts and while one is stopped.
_PATIENCE, _LAST_PATIENCE = 45, 8


class BlockFile:
    """One volume's two processes. They outlive the agent, and are known by their folder."""

    def __init__(self, places: Places, slot: int) -> None:
        self._folder = places.run_folder / f"volume-{slot}"
        self._sockets, self._stage = sockets.of(places.config), places.config.run_dir / "stage"
        self.socket = self._folder / "nbd"

    @classmethod
    def all_of(cls, places: Places) -> list[Self]:
        folders = places.run_folder.glob("volume-*")
        return [cls(places, int(each.name.rpartition("-")[2])) for each in folders]

    @property
    def path(self) -> Path:
        """It exists only within `privately`."""
        return self._folder / "fuse" / self._name

    @property
    def loop_device(self) -> int | None:
        """The number of the one that stands on it."""
        name = self._name
        for device in Path("/sys/block").glob("loop*") if name else ():
            with contextlib.suppress(OSError):
                if (device / "loop/backing_file").read_text().strip().endswith(name):
                    return os.makedev(*map(int, (device / "dev").read_text().split(":")))
        return None

    def start(self, volume: messages.Volume) -> None:
        if problems := commands.missing(PROGRAMS):
            raise AgentError(f"Containers on this host cannot have volumes. {problems[0]}")
        (self._folder / "fuse").mkdir(parents=True)
        # Another agent on this kernel may have had the volume.
        (self._folder / "name").write_text(f"{volume.id}.{secrets.token_hex(4)}")
        self._start_client(volume)
        self._start_fuse(volume)

    def privately(self, work: Callable[[], T]) -> T:
        """As `mounts.privately`, where `path` exists. A volume that stays away fails the work."""
        if not (fuse := Process.recall(self._folder / "fuse.process")):
            raise AgentError("The volume's nbdfuse has ended. Try again.")
        with self._failing_if_stalled():
            return mounts.inside(fuse.descriptor, lambda: mounts.privately(self._stage, work))

    def wait_until_unmounted(self, seconds: float = _FLUSH_SECONDS) -> bool:
        deadline = time.monotonic() + seconds
        while self.loop_device is not None:
            if time.monotonic() > deadline or self._seconds_stalled > _LAST_PATIENCE:
                return False
            time.sleep(0.05)
        return True

    def stop(self) -> None:
        """What still has it mounted gets I/O errors, and so can die."""
        self._kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def _name(self) -> str:
        with contextlib.suppress(FileNotFoundError):
            return (self._folder / "name").read_text()
        return ""

    @property
    def _seconds_stalled(self) -> float:
        return self._sockets.seconds_stalled(self._name.partition(".")[0])

    def _start_client(self, volume: messages.Volume) -> None:
        server = {"addr": {"type": "unix", "path": str(self.socket)}}
        export = {"type": "nbd", "id": "export", "node-name": "volume", "name": ""}
        try:
            commands.run(
                *("qemu-storage-daemon", "--daemonize", "--pidfile", self._folder / "client.pid"),
                *("--blockdev", json.dumps(self._sockets.blockdev(volume, "volume"))),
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
            child = subprocess.Popen(
                [*command, "--pidfile", str(ready), str(self.path), "--unix", str(self.socket)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=commands.ENVIRONMENT,
                cwd="/",
                start_new_session=True,
            )
        (fuse := Process(child.pid)).remember(self._folder / "fuse.process")
        threading.Thread(target=child.wait, daemon=True).start()
        deadline = time.monotonic() + _START_SECONDS
        while not ready.exists():
            if fuse.wait(0.02) or time.monotonic() > deadline:
                raise CommandFailed("nbdfuse", Path(log.name).read_text(errors="replace"))

    def _kill(self) -> None:
        for name in ("fuse.process", "client.process"):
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

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            is_over.set()
