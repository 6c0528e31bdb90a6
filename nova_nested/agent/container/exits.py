"""Starting a process under the exit monitor, and reading what that has written."""

import contextlib
import fcntl
import os
import select
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from nova_nested.agent.container import exit_monitor
from nova_nested.agent.errors import AgentError
from nova_nested.agent.runtime.base import Ending
from nova_nested.agent.system import helpers
from nova_nested.protocol import messages

# As Docker reports it, when the monitor itself was killed.
_UNKNOWN = 255
_BY_SIGNAL = 128
_MONITOR = helpers.Helper(exit_monitor)


def run(
    command: Sequence[object],
    standard: Sequence[IO[bytes]],
    result: IO[bytes],
    pid_file: Path,
    oom_counters: Sequence[Path] = (),
    seconds: float = 120,
) -> int:
    """Run a runtime among this thread's mounts, and return its code."""
    heard, told = os.pipe()
    with os.fdopen(heard, "rb", 0) as answer:
        with os.fdopen(told, "wb") as tell, Path("/proc/thread-self/ns/mnt").open("rb") as mounts:
            words = (pid_file, ":".join(map(str, oom_counters)), *command)
            _MONITOR.send(words, [each.fileno() for each in (tell, result, mounts, *standard)])
        poller = select.poll()
        poller.register(answer, select.POLLIN)
        if not poller.poll(seconds * 1000):
            raise AgentError(f"{command[0]} took more than {seconds:g} seconds.")
        if not (code := answer.read()):
            raise AgentError(
                f"The host's exit monitor process gave no result for {command[0]}. Try again."
            )
        return int(code)


@contextlib.contextmanager
def result_file(path: Path) -> Iterator[IO[bytes]]:
    """Open an exit's file. The monitor gets its lock too, so a reader waits for the result."""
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
