"""The processes of an exec: the session that the OCI runtime has started its command in."""

import contextlib
import dataclasses
import signal
from collections.abc import Iterator
from pathlib import Path

from nova_nested.common import threads
from nova_nested.common.process import Process

_GRACE_SECONDS = 5
# A process may fork while the others are being killed.
_KILL_ROUNDS = 10


@dataclasses.dataclass(frozen=True)
class _Member:
    """A process of the session."""

    process: Process
    group: int
    # The process group that has its terminal.
    foreground: int


class Session:
    """A command, and all that it has started without setsid."""

    def __init__(self, command: Process) -> None:
        # The command leads it only if the runtime, or later the command itself, calls setsid.
        self._ids, self._groups = {command.pid}, {command.pid}
        self._namespace: Path | None = None
        with contextlib.suppress(OSError):
            (group, session, _), namespace = _status(command.pid), _pid_namespace(command.pid)
            if command.is_running:
                self._ids.add(session)
                self._groups.add(group)
                # Once the session is over, another container's may get its number.
                self._namespace = namespace

    def hang_up(self) -> None:
        """Send SIGHUP to all. Then kill what is left, but for a shell's jobs in the background."""
        groups = set(self._groups)
        for member in self._members():
            groups.add(member.foreground)
            member.process.send(signal.SIGHUP)
            member.process.send(signal.SIGCONT)
        if not threads.poll(
            lambda: groups.isdisjoint(each.group for each in self._members()), _GRACE_SECONDS, 0.2
        ):
            self._kill(groups)

    def kill(self) -> None:
        """Kill all, at once."""
        self._kill(self._groups | {each.group for each in self._members()})

    def _kill(self, groups: set[int]) -> None:
        for _ in range(_KILL_ROUNDS):
            is_over = True
            for member in (each for each in self._members() if each.group in groups):
                member.process.send(signal.SIGKILL)
                is_over = False
            if is_over:
                return

    def _members(self) -> Iterator[_Member]:
        for pid in (int(each.name) for each in Path("/proc").iterdir() if each.name.isdecimal()):
            with contextlib.suppress(OSError):
                if self._look_at(pid):
                    # Look again with the handle open, so that it is of the process that was seen.
                    process = Process(pid)
                    if (groups := self._look_at(pid)) and process.is_running:
                        yield _Member(process, *groups)

    def _look_at(self, pid: int) -> tuple[int, int] | None:
        """A member's process group and its terminal's. None for any other process."""
        group, session, foreground = _status(pid)
        is_member = session in self._ids and _pid_namespace(pid) == self._namespace
        return (group, foreground) if is_member else None


def _status(pid: int) -> tuple[int, int, int]:
    """A process's group, its session, and the group that has its terminal."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return int(fields[2]), int(fields[3]), int(fields[5])


def _pid_namespace(pid: int) -> Path:
    return Path(f"/proc/{pid}/ns/pid").readlink()
