"""Runs an OCI runtime that leaves a process behind, and becomes that process's parent.

Only a parent learns an exit status, and the agent may be restarted at any time. So one of these
runs for each container and each exec, with nothing but the standard library. It exits once the
runtime has. A fork of it waits, and writes the process's return code and the kills for lack of
memory. Arguments: the descriptor for that, one of the agent's mount namespace, the runtime's PID
file, the files that may count those kills, and the runtime's command.
"""

import ctypes
import os
import sys

_SET_CHILD_SUBREAPER, _CLONE_NEWNS = 36, 0x20000
# Python ignores SIGPIPE and SIGXFSZ, which a child would inherit.
_IGNORED = (13, 25)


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
    os.write(tell, b"!")
    while (ended := os.wait())[0] != pid:
        pass
    lines = (line for each in counters.split(":") for line in _content(each).splitlines())
    kills = sum(int(line.split()[1]) for line in lines if line.startswith(b"oom_kill "))
    os.write(result, b"%d %d" % (os.waitstatus_to_exitcode(ended[1]), kills))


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
