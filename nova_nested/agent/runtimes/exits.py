"""Starting a process under the exit monitor, and reading what that has written."""

import contextlib
import fcntl
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from nova_nested.agent import exit_monitor
from nova_nested.agent.runtimes.base import Ending
from nova_nested.protocol import messages

# As Docker reports it, when the monitor itself was killed.
_UNKNOWN = 255
_BY_SIGNAL = 128


@contextlib.contextmanager
def monitored(
    result: IO[bytes], pid_file: Path, oom_counters: Sequence[Path] = ()
) -> Iterator[tuple[list[str], list[int]]]:
    """What goes before a runtime's command, and the descriptors that it must inherit."""
    # That is the main thread's, whichever namespace this one is in.
    with Path("/proc/self/ns/mnt").open("rb") as home:
        files = [result.fileno(), home.fileno()]
        program = [sys.executable, "-I", "-S", exit_monitor.__file__]
        yield [*program, *map(str, (*files, pid_file)), ":".join(map(str, oom_counters))], files


@contextlib.contextmanager
def result_file(path: Path) -> Iterator[IO[bytes]]:
    """The monitor inherits the lock, so a reader waits until it has written."""
    with path.open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def ending_in(path: Path) -> Ending | None:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            code, kills = _read(file)
    except FileNotFoundError:
        return None
    # A first process ignores these, unless the kernel sends them for reboot(2).
    if -code in (signal.SIGHUP, signal.SIGINT):
        return Ending(is_reboot=-code == signal.SIGHUP)
    return Ending(exit=messages.Exit(_status(code), out_of_memory=bool(code and kills)))


def status_in(result: IO[bytes]) -> int:
    return _status(_read(result)[0])


def _read(result: IO[bytes]) -> tuple[int, int]:
    code, kills = map(int, result.read().split() or (_UNKNOWN, 0))
    return code, kills


def _status(code: int) -> int:
    return code if code >= 0 else _BY_SIGNAL - code
