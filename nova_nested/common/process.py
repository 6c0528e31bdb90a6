"""A handle on a process that outlives whoever started it, and is safe from PID reuse."""

import contextlib
import os
import select
import weakref
from pathlib import Path
from typing import Self

from nova_nested.common import syscalls

_START_TIME_FIELD = 19


class Process:
    """A process, known by its ID and its start time."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.descriptor = syscalls.pidfd_open(pid)
        weakref.finalize(self, os.close, self.descriptor)
        status = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        self._mark = f"{pid} {int(status[_START_TIME_FIELD])}"

    @classmethod
    def recall(cls, file: Path) -> Self | None:
        """The process that `remember` wrote down, if it still runs."""
        with contextlib.suppress(OSError, ValueError):
            mark = file.read_text()
            process = cls(int(mark.partition(" ")[0]))
            if process._mark == mark and process.is_running:
                return process
        return None

    def remember(self, file: Path) -> None:
        file.write_text(self._mark)

    @property
    def is_running(self) -> bool:
        return not self.wait(0)

    @property
    def is_exiting(self) -> bool:
        """Whether its code has ended. The kernel may still be unmounting its filesystems."""
        with contextlib.suppress(OSError):
            for thread in Path(f"/proc/{self.pid}/task").iterdir():
                with contextlib.suppress(FileNotFoundError):
                    (thread / "exe").readlink()
                    return False
            return True
        return False

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the process to end, and return whether it has."""
        poller = select.poll()
        poller.register(self.descriptor, select.POLLIN)
        return bool(poller.poll(None if timeout is None else timeout * 1000))

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            syscalls.pidfd_send_signal(self.descriptor, number)

    @property
    def program(self) -> str:
        """The name of the file that it runs. Empty once it has ended."""
        with contextlib.suppress(OSError):
            return Path(f"/proc/{self.pid}/exe").readlink().name.removesuffix(" (deleted)")
        return ""
