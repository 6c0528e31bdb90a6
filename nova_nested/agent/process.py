"""A handle on a server's process that outlives the agent and is safe from PID reuse."""

import contextlib
import os
import select
import signal
import weakref
from pathlib import Path
from typing import Self

_START_TIME_FIELD = 19


class Process:
    """A process, known by its ID and its start time."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.descriptor = os.pidfd_open(pid)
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

    def wait(self, timeout: float | None = None) -> bool:
        """True once the process has ended."""
        poller = select.poll()
        poller.register(self.descriptor, select.POLLIN)
        return bool(poller.poll(None if timeout is None else timeout * 1000))

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self.descriptor, number)

    def handles(self, number: int) -> bool:
        with contextlib.suppress(OSError):
            lines = Path(f"/proc/{self.pid}/status").read_bytes().splitlines()
            masks = (line.split()[1] for line in lines if line.startswith((b"SigBlk", b"SigCgt")))
            return any(int(mask, 16) >> (number - 1) & 1 for mask in masks)
        return False
