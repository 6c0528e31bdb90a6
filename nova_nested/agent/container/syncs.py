"""Sending a container's sync(2) to the sync server, by seccomp's user notification."""

import contextlib
import fcntl
import functools
import logging
import os
import re
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from nova_nested.agent.container import sync_server
from nova_nested.agent.runtime import console
from nova_nested.agent.state.server import Places
from nova_nested.agent.system import commands, helpers
from nova_nested.common import files, syscalls
from nova_nested.common.process import Process

LOG = logging.getLogger(__name__)

_SERVER = helpers.Helper(sync_server)
# The first versions that hand a listener over. An older crun would drop the call instead.
_WITH_LISTENER = {"crun": (0, 19), "runc": (1, 1)}
# runc has this flag only with some builds of libseccomp.
_WITH_KILLABLE_WAIT = {"crun": (1, 6)}
# Without the second, a signal ends the call before the data is written. The first is the default.
_FLAGS = ["SECCOMP_FILTER_FLAG_SPEC_ALLOW", "SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV"]
_LOST = (
    "A helper on the host has been killed, so sync does nothing in the processes that were running "
    "then. fsync and 'sync -f' still work. Reboot the server."
)


def problem(program: str) -> str | None:
    """Why containers here have the kernel's own sync(2), which waits for their neighbours."""
    if not _is_recent(program, _WITH_LISTENER):
        return f"{program} is too old. Install crun 0.19 or runc 1.1, or a later one."
    if not syscalls.can_have_seccomp_listener():
        return "The kernel gives the agent no seccomp listener, as within some containers."
    return None


def settings(program: str, places: Places) -> dict[str, Any]:
    """What the OCI configuration's seccomp section gains. Empty if this host cannot do it."""
    if problem(program):
        return {}
    is_killable = syscalls.can_have_seccomp_listener(syscalls.SECCOMP_WAIT_KILLABLE_RECV)
    flags = {"flags": _FLAGS} if is_killable and _is_recent(program, _WITH_KILLABLE_WAIT) else {}
    return {"listenerPath": str(_socket(places)), **flags}


@contextlib.contextmanager
def listening(program: str, places: Places) -> Iterator[Callable[[Process], None]]:
    """Open the socket for a container that is made within this. The result has it served."""
    if problem(program):
        yield lambda _: None
        return
    with files.open_lock(_lock(places)) as lock, _bind(places) as door:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield functools.partial(_hand_over, places, door, lock)


def repair(places: Places, process: Process) -> None:
    """Replace a sync server that has been killed: the runtime refuses an exec without one."""
    with contextlib.suppress(FileNotFoundError, BlockingIOError), _lock(places).open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if process.is_running:
            with _bind(places) as door:
                _hand_over(places, door, lock, process)
            LOG.error("Server %s: %s", places.server_id, _LOST)
            console.note(places, _LOST)


def _hand_over(places: Places, door: socket.socket, lock: IO[bytes], process: Process) -> None:
    _SERVER.send([places.server_id], [door.fileno(), process.descriptor, lock.fileno()])


def _bind(places: Places) -> socket.socket:
    _socket(places).unlink(missing_ok=True)
    door = socket.socket(socket.AF_UNIX)
    door.bind(os.fspath(_socket(places)))
    # Execs queue here while the container's own sync waits for a volume.
    door.listen(socket.SOMAXCONN)
    return door


def _is_recent(program: str, firsts: dict[str, tuple[int, int]]) -> bool:
    name, version = _version(program)
    return name in firsts and version >= firsts[name]


@functools.cache
def _version(program: str) -> tuple[str, tuple[int, int]]:
    found = re.search(r"(\w+) version (\d+)\.(\d+)", commands.run(program, "--version"))
    return (found[1], (int(found[2]), int(found[3]))) if found else ("", (0, 0))


def _socket(places: Places) -> Path:
    return places.run_folder / "sync"


def _lock(places: Places) -> Path:
    return places.run_folder / "sync.lock"
