"""Copies files to or from a running container, as one more process of its root user.

So the guest's links and mounts lead nowhere but where they lead the guest itself, the copy counts
against the guest's limits, and it is frozen and killed with the guest. It needs no program there.

The agent runs this with the user's stream as its input. The arguments are a pidfd of the guest's
first process, and the lists of members of that one's cgroups. It uses only the standard library.
"""

import contextlib
import ctypes
import json
import os
import socket
import sys
from pathlib import Path

from nova_nested.common import file_trees
from nova_nested.protocol.exec_frames import Channel, Kind

_PID = 0x20000000
# User, mounts, network, IPC, host name and cgroup. /proc/sys shows its reader's, not its mounter's.
_OTHERS = 0x10000000 | 0x20000 | 0x40000000 | 0x8000000 | 0x4000000 | 0x2000000
_SET_DUMPABLE = 4
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_libc = ctypes.CDLL(None, use_errno=True)


def main() -> None:
    guest, groups, channel = int(sys.argv[1]), sys.argv[2:], Channel(socket.socket(fileno=0))
    # Among the guest's files, an import would run the guest's code.
    for each in (sys.path, sys.meta_path, sys.path_hooks):
        each.clear()
    try:
        _forbid_tracing()
        _check(_libc.setns(guest, _PID))
        # The parent stays outside. The guest cannot end until its every process has been reaped.
        if child := os.fork():
            os._exit(bool(os.waitpid(child, 0)[1]))
        _enter(guest, groups)
    except OSError as error:
        failure = f"Cannot enter the container: {error.strerror}. Check that it runs."
        channel.send(Kind.FAILURE, failure.encode())
        os._exit(0)
    status = 1
    try:
        _copy(channel)
        status = 0
    finally:
        os._exit(status)


def _enter(guest: int, groups: list[str]) -> None:
    for members in groups:
        Path(members).write_bytes(b"0")
    os.setgroups([])
    _check(_libc.setns(guest, _OTHERS))
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)
    _forbid_tracing()
    os.close(guest)


def _copy(channel: Channel) -> None:
    frames = iter(channel)
    kind, data = next(frames, (None, b""))
    if kind != Kind.START:
        return
    try:
        wanted = json.loads(data.decode())
        if "source" in wanted:
            hollow = _identities(_KERNEL_FOLDERS)
            file_trees.Sender(channel.send, hollow).send(wanted["source"], wanted["follow_link"])
        else:
            channel.send(Kind.READY)
            receiver = file_trees.Receiver(frames, wanted["keep_owners"], is_trusted=True)
            receiver.receive(wanted["target"], wanted["name"])
            channel.send(Kind.EXIT, b"\0")
    except file_trees.CopyFailed as error:
        channel.send(Kind.FAILURE, str(error).encode())
    except (ValueError, LookupError, TypeError, RecursionError):
        channel.send(Kind.FAILURE, b"The host does not understand the request. Upgrade its agent.")


def _identities(paths: tuple[str, ...]) -> list[os.stat_result]:
    found = []
    for path in paths:
        with contextlib.suppress(OSError):
            found.append(os.lstat(path))
    return found


def _forbid_tracing() -> None:
    """Keep the guest's root from this process's memory and descriptors."""
    _check(_libc.prctl(_SET_DUMPABLE, *map(ctypes.c_ulong, (0, 0, 0, 0))))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
