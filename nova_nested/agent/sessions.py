"""The processes of an exec: the session that the OCI runtime has made its command the leader of."""

import contextlib
import dataclasses
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from nova_nested.agent.process import Process

_GRACE_SECONDS, _LOOK_SECONDS = 5, 0.2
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

    def __init__(self, leader: Process) -> None:
        self._id, self._namespace = leader.pid, None
        # Once the session is over, another container's may get its number.
        with contextlib.suppress(OSError):
            namespace = _pid_namespace(leader.pid)
            self._namespace = namespace if leader.is_running else None

    def hang_up(self) -> None:
        """Send SIGHUP to all. Then kill what is left, but for a shell's jobs in the background."""
        groups = {self._id}
        for member in self._members():
            groups.add(member.foreground)
            member.process.send(signal.SIGHUP)
            member.process.send(signal.SIGCONT)
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(each.group in groups for each in self._members()):
            if time.monotonic() > deadline:
                self._kill(groups)
                return
            time.sleep(_LOOK_SECONDS)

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
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        group, session, _, foreground = map(int, fields[2:6])
        is_member = session == self._id and _pid_namespace(pid) == self._namespace
        return (group, foreground) if is_member else None


def _pid_namespace(pid: int) -> Path:
    return Path(f"/proc/{pid}/ns/pid").readlink()
