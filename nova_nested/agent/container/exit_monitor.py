"""Runs OCI runtimes that leave a process behind, and becomes the parent of each such process.

Only a parent learns an exit status, and the agent may be restarted at any time, so this runs as a
helper. A request has the runtime's PID file, the files that may count kills for lack of memory,
and the runtime's command. Its descriptors are a pipe for the runtime's return code, a file for the
process's return code and those kills, the mount namespace to run in, and the standard three.
"""

import contextlib
import ctypes
import os
import resource
import select
import signal
import socket

_SET_CHILD_SUBREAPER, _CLONE_NEWNS = 36, 0x20000
_VERSION_1 = b"memory.oom_control"
_CANNOT_RUN = 127
_libc = ctypes.CDLL(None, use_errno=True)


class _Kills:
    """Counts those of one group, which systemd may remove before we can ask at the end."""

    def __init__(self, counters: list[bytes]) -> None:
        self._counter, self._count = next(filter(_content, counters), b""), 0
        self._is_version_1 = self._counter.endswith(_VERSION_1)
        self.event = select.POLLIN if self._is_version_1 else select.POLLPRI
        # Becomes ready when the group runs out of memory.
        self.notices: int | None = None
        with contextlib.suppress(OSError):
            self._subscribe()

    def take_notice(self, notices: int) -> None:
        try:
            if self._is_version_1:
                # The group's removal is an event too.
                self._count += os.eventfd_read(notices) - (not _content(self._counter))
            else:
                self._count = _kills_in(os.pread(notices, 4096, 0))
        except OSError:
            self._unsubscribe()

    def finish(self) -> int:
        self._unsubscribe()
        return _kills_in(last) if (last := _content(self._counter)) else self._count

    def _subscribe(self) -> None:
        if not self._is_version_1:
            self.notices = os.open(self._counter, os.O_RDONLY)
            return
        control = self._counter.replace(_VERSION_1, b"cgroup.event_control")
        with open(self._counter, "rb") as file, open(control, "wb", 0) as wishes:  # noqa: PTH123
            self.notices = os.eventfd(0)
            wishes.write(b"%d %d" % (self.notices, file.fileno()))

    def _unsubscribe(self) -> None:
        if self.notices is not None:
            os.close(self.notices)
        self.notices = None


class Monitor:
    """The parent of containers. It has one thread, so that it can fork and alone reaps them."""

    def __init__(self) -> None:
        # By PID: where to tell its code, where the result goes, the PID file, and the counters.
        self._runtimes: dict[int, tuple[int, int, bytes, bytes]] = {}
        self._processes: dict[int, tuple[int, _Kills]] = {}
        # The codes of processes that ended before we knew whose they are.
        self._early: dict[int, int] = {}
        self._usual_files = resource.getrlimit(resource.RLIMIT_NOFILE)

    def serve(self, requests: socket.socket) -> None:
        """Serve requests until the last process has ended."""
        _libc.prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._usual_files[1],) * 2)
        signals, wake = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        inputs = {signals, requests.fileno()}
        while requests.fileno() in inputs or self._runtimes or self._processes:
            ready = self._wait_for(inputs)
            if signals in ready:
                os.read(signals, 4096)
                self._reap()
            if requests.fileno() in ready:
                request, descriptors, *_ = socket.recv_fds(requests, 65536, 6)
                if request:
                    self._start(request.split(b"\0"), descriptors)
                else:
                    inputs.remove(requests.fileno())
            if not self._runtimes and not self._processes:
                requests.shutdown(socket.SHUT_RD)

    def _wait_for(self, inputs: set[int]) -> dict[int, int]:
        """Kills are counted meanwhile, and so before the end that they cause is seen."""
        poller = select.poll()
        counted = {k.notices: k for _, k in self._processes.values() if k.notices is not None}
        for each in inputs:
            poller.register(each, select.POLLIN)
        for each, kills in counted.items():
            poller.register(each, kills.event)
        ready = dict(poller.poll())
        for each in ready.keys() & counted.keys():
            counted[each].take_notice(each)
        return ready

    def _start(self, words: list[bytes], descriptors: list[int]) -> None:
        unused = descriptors
        # The agent learns of a failure by the pipe's end, and the other servers must not suffer.
        with contextlib.suppress(OSError, ValueError):
            (pid_file, counters, *command), (tell, result, mounts, *standard) = words, descriptors
            # Not posix_spawn, which leaves glibc's own two signals ignored.
            if not (runtime := os.fork()):
                self._become(command, mounts, standard)
            self._runtimes[runtime] = (tell, result, pid_file, counters)
            unused = [mounts, *standard]
        for each in unused:
            os.close(each)

    def _become(self, command: list[bytes], mounts: int, standard: list[int]) -> None:
        try:
            for number, each in enumerate(standard):
                os.dup2(each, number)
            _enter(mounts)
            os.setsid()
            os.closerange(3, self._usual_files[1])
            resource.setrlimit(resource.RLIMIT_NOFILE, self._usual_files)
            # Python ignores these, which the runtime would inherit.
            for each in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(each, signal.SIG_DFL)
            os.execvp(command[0], command)
        except OSError as error:
            os.write(2, b"%s: %s\n" % (command[0], os.fsencode(str(error.strerror))))
        finally:
            os._exit(_CANNOT_RUN)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = ended[0], os.waitstatus_to_exitcode(ended[1])
                if pid in self._runtimes:
                    self._adopt(code, *self._runtimes.pop(pid))
                elif pid in self._processes:
                    result, kills = self._processes.pop(pid)
                    _write_last(result, b"%d %d" % (code, kills.finish()))
                else:
                    self._early[pid] = code
        if not self._runtimes:
            self._early.clear()

    def _adopt(self, code: int, tell: int, result: int, pid_file: bytes, counters: bytes) -> None:
        named = _content(pid_file).strip()
        pid = int(named) if not code and named.isdigit() else 0
        if pid in self._early:
            kills = _Kills(counters.split(b":")).finish()
            _write_last(result, b"%d %d" % (self._early.pop(pid), kills))
        elif _is_child(pid):
            self._processes[pid] = result, _Kills(counters.split(b":"))
        else:
            os.close(result)
        _write_last(tell, b"%d" % code)


def _is_child(pid: int) -> bool:
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except OSError:
        return False
    return True


def _write_last(descriptor: int, data: bytes) -> None:
    with contextlib.suppress(OSError):
        os.write(descriptor, data)
    os.close(descriptor)


def _enter(mounts: int) -> None:
    if _libc.setns(mounts, _CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _kills_in(counters: bytes) -> int:
    lines = counters.splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(b"oom_kill "))


def _content(path: bytes) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""


if __name__ == "__main__":
    # The namespace in which the first container is made must not outlast its making.
    _enter(home := os.open(f"/proc/{os.getppid()}/ns/mnt", os.O_RDONLY))
    os.close(home)
    if not os.fork():
        Monitor().serve(socket.socket(fileno=0))
