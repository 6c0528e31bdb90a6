"""Runs an OCI runtime that leaves a process behind, and becomes that process's parent.

Only a parent learns an exit status, and the agent may be restarted at any time. So one of these
runs for each container and each exec, with nothing but the standard library. It exits once the
runtime has. A fork of it waits, and writes the process's return code and the kills for lack of
memory. Arguments: the descriptor for that, one of the agent's mount namespace, the runtime's PID
file, the files that may count those kills, and the runtime's command.
"""

import contextlib
import ctypes
import os
import select
import sys

_SET_CHILD_SUBREAPER, _CLONE_NEWNS = 36, 0x20000
# Python ignores SIGPIPE and SIGXFSZ, which a child would inherit.
_IGNORED = (13, 25)
_VERSION_1 = "memory.oom_control"


def monitor(tell: int, result: int, home: int, pid_file: str, counters: str, *command: str) -> None:
    libc = ctypes.CDLL(None)
    libc.prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    for each in (result, home):
        os.set_inheritable(each, False)
    # Not posix_spawn, which leaves glibc's own two signals ignored.
    if not (runtime := os.fork()):
        for each in _IGNORED:
            libc.signal(each, None)
        os.execvp(command[0], command)
    if os.waitpid(runtime, 0)[1]:
        return
    pid = int(_content(pid_file))
    # The namespace in which the container was made must not outlast its making.
    libc.setns(home, _CLONE_NEWNS)
    os.closerange(0, 3)
    counter = next(filter(_content, counters.split(":")), "")
    notices = _subscribe(counter)
    os.write(tell, b"!")
    kills = _kills_during(pid, counter, notices)
    while (ended := os.wait())[0] != pid:
        pass
    os.write(result, b"%d %d" % (os.waitstatus_to_exitcode(ended[1]), kills))


def _subscribe(counter: str) -> int | None:
    """A descriptor that becomes ready when the group runs out of memory."""
    with contextlib.suppress(OSError):
        file = os.open(counter, os.O_RDONLY)
        if not counter.endswith(_VERSION_1):
            return file
        events = os.eventfd(0)
        control = os.open(counter.replace(_VERSION_1, "cgroup.event_control"), os.O_WRONLY)
        os.write(control, b"%d %d" % (events, file))
        os.close(control)
        return events
    return None


def _kills_during(pid: int, counter: str, notices: int | None) -> int:
    """systemd removes a group as soon as it is empty, so the end may be too late to ask."""
    kills, process, poller = 0, os.pidfd_open(pid), select.poll()
    poller.register(process, select.POLLIN)
    is_version_1 = counter.endswith(_VERSION_1)
    if notices is not None:
        poller.register(notices, select.POLLIN if is_version_1 else select.POLLPRI)
    ready: dict[int, int] = {}
    while process not in ready:
        ready = dict(poller.poll())
        if notices is None or notices not in ready:
            continue
        try:
            if is_version_1:
                # The group's removal is an event too.
                kills += os.eventfd_read(notices) - (not _content(counter))
            else:
                kills = _kills_in(os.pread(notices, 4096, 0))
        except OSError:
            poller.unregister(notices)
    return _kills_in(last) if (last := _content(counter)) else kills


def _kills_in(counters: bytes) -> int:
    lines = counters.splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(b"oom_kill "))


def _content(path: str) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""


if __name__ == "__main__":
    heard, told = os.pipe()
    if os.fork():
        os.close(told)
        os._exit(0 if os.read(heard, 1) else 1)
    monitor(told, int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
