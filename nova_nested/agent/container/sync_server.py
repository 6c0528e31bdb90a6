"""Answers sync(2) for containers, by flushing only the caller's own filesystems.

The kernel's sync(2) waits for every filesystem of the host, and so for any neighbour's stalled
volume. This runs as a helper, with a thread only for a container that has work. A request's
descriptors are the socket to which the OCI runtime sends each seccomp listener of a container,
the pidfd of its first process, and a locked file that shows that the container is served.
"""

import contextlib
import ctypes
import fcntl
import os
import re
import resource
import select
import socket
import struct
import threading
import time
from collections.abc import Iterator
from typing import IO

# struct seccomp_notif, of which we need the ID and the thread, and struct seccomp_notif_resp.
_CALL, _ANSWER = struct.Struct("=QI68x"), struct.Struct("=QqiI")
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_CLONE_FS, _CLONE_NEWNS = 0x200, 0x20000
# The same on every architecture.
_FSOPEN, _FSCONFIG, _FSMOUNT = 430, 431, 432
_SET_STRING, _CREATE = 1, 6
# A line of mountinfo. Only the host mounts ext4, and a guest cannot write a blank into a field.
_WRITABLE = re.compile(rb" - ext4 (/dev/loop\d+) rw\b")
# A container rests this many times as long as it has kept a processor busy out here.
_REST_FACTOR = 4
_MOST_CALLS_A_ROUND = 1024
_ONCE = select.EPOLLIN | select.EPOLLONESHOT
_libc = ctypes.CDLL(None, use_errno=True)


class _Container:
    """One container's descriptors. Its first process and each exec have a listener of their own."""

    def __init__(self, door: int, init: int, lock: int) -> None:
        self._door, self._init, self._lock = socket.socket(fileno=door), init, lock
        self._connections: dict[int, socket.socket] = {}
        self._listeners: set[int] = set()
        self.has_ended = False
        self.events = select.epoll()
        for each in (door, init):
            self.events.register(each, select.EPOLLIN)

    def step(self) -> None:
        """Do what is due. All the calls that wait by now share one flush."""
        calls: list[tuple[int, int, int]] = []
        for descriptor, event in self.events.poll(0):
            # A call that has been received must be answered, whatever else fails.
            with contextlib.suppress(OSError):
                if descriptor == self._init:
                    self.has_ended = True
                elif descriptor == self._door.fileno():
                    self._accept()
                elif descriptor in self._connections:
                    self._take_listener(descriptor)
                elif event & select.EPOLLIN:
                    calls += ((descriptor, *each) for each in _calls(descriptor))
                else:
                    self.events.unregister(descriptor)
                    self._listeners.remove(descriptor)
                    os.close(descriptor)
        if calls and not self.has_ended:
            self._answer(calls)

    def close(self) -> None:
        self.events.close()
        for each in (self._door, *self._connections.values()):
            each.close()
        for descriptor in (self._init, self._lock, *self._listeners):
            os.close(descriptor)

    def _accept(self) -> None:
        connection = self._door.accept()[0]
        self.events.register(connection, select.EPOLLIN)
        self._connections[connection.fileno()] = connection

    def _take_listener(self, descriptor: int) -> None:
        state, listeners, *_ = socket.recv_fds(self._connections[descriptor], 65536, 1)
        for each in listeners:
            self._listeners.add(each)
            self.events.register(each, select.EPOLLIN)
        if not state:
            self.events.unregister(descriptor)
            self._connections.pop(descriptor).close()

    def _answer(self, calls: list[tuple[int, int, int]]) -> None:
        flags = 0
        try:
            with _mount_table(self._init, calls[0][2]) as table:
                _flush_all(table)
        except OSError:
            # The kernel's own sync may be slow, but it loses nothing.
            flags = _CONTINUE
        for listener, call, _ in calls:
            # The caller may have been killed.
            with contextlib.suppress(OSError):
                fcntl.ioctl(listener, _SEND, _ANSWER.pack(call, 0, 0, flags))


def _calls(listener: int) -> Iterator[tuple[int, int]]:
    """The ID and the thread of each call that waits. The filter sends no other than sync(2)."""
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    for _ in range(_MOST_CALLS_A_ROUND):
        if not any(event & select.POLLIN for _, event in poller.poll(0)):
            return
        with contextlib.suppress(OSError):
            yield _CALL.unpack(fcntl.ioctl(listener, _RECEIVE, bytes(_CALL.size)))


@contextlib.contextmanager
def _mount_table(init: int, caller: int) -> Iterator[IO[bytes]]:
    """The container's whole mountinfo. That of a process leaves out what its chroot hides."""
    with contextlib.ExitStack() as held:

        def opened(path: str) -> int:
            held.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
            return descriptor

        own, home = opened("/proc/thread-self"), opened("/proc/thread-self/ns/mnt")
        _checked(_libc.unshare(_CLONE_FS))
        # A first process that is ending has no mounts.
        if _libc.setns(init, _CLONE_NEWNS):
            _checked(_libc.setns(opened(f"/proc/{caller}/ns/mnt"), _CLONE_NEWNS))
        table = held.enter_context(os.fdopen(os.open("mountinfo", os.O_RDONLY, dir_fd=own), "rb"))
        _checked(_libc.setns(home, _CLONE_NEWNS))
        yield table


def _flush_all(table: IO[bytes]) -> None:
    def devices() -> list[bytes]:
        table.seek(0)
        return list(dict.fromkeys(found[1] for found in map(_WRITABLE.search, table) if found))

    for device in devices():
        try:
            # While the device is open, no other server's disk can get its number.
            with open(device, "rb", 0):  # noqa: PTH123
                if device in devices():
                    _flush(device)
        except OSError:
            if device in devices():
                raise


def _flush(device: bytes) -> None:
    """Flush by way of a mount of our own, since the guest can hide or swap any path of its own."""
    with contextlib.ExitStack() as held:
        held.callback(os.close, filesystem := _syscall(_FSOPEN, b"ext4", 0))
        _syscall(_FSCONFIG, filesystem, _SET_STRING, b"source", device, 0)
        _syscall(_FSCONFIG, filesystem, _CREATE, 0, 0, 0)
        held.callback(os.close, mount := _syscall(_FSMOUNT, filesystem, 0, 0))
        held.callback(os.close, top := os.open(".", os.O_RDONLY, dir_fd=mount))
        # sync(2) reports no failed write either.
        _libc.syncfs(top)


def _syscall(*arguments: int | bytes) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return _checked(_libc.syscall(*words))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


class Server:
    """Gives a thread to each container that has work, so that none waits for another's volume."""

    def __init__(self, requests: socket.socket) -> None:
        self._requests, self._due = requests, select.epoll()
        self._containers: dict[int, _Container] = {}
        self._changed = threading.Condition()

    def serve(self) -> None:
        """Serve requests until the last container has ended."""
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        # It is small, and its end would take sync(2) from every container.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", 0) as score:  # noqa: PTH123
            score.write(b"-1000")
        threading.Thread(target=self._dispatch, daemon=True).start()
        while (request := socket.recv_fds(self._requests, 4096, 3))[0]:
            container = _Container(*request[1])
            with self._changed:
                self._containers[container.events.fileno()] = container
            self._due.register(container.events, _ONCE)
        with self._changed:
            self._changed.wait_for(lambda: not self._containers)

    def _dispatch(self) -> None:
        while True:
            for descriptor, _ in self._due.poll():
                try:
                    threading.Thread(target=self._work, args=[descriptor]).start()
                except RuntimeError:
                    # The host is out of threads.
                    time.sleep(1)
                    self._due.modify(descriptor, _ONCE)

    def _work(self, descriptor: int) -> None:
        container = self._containers[descriptor]
        container.step()
        if not container.has_ended:
            time.sleep(_REST_FACTOR * time.thread_time())
            self._due.modify(descriptor, _ONCE)
            return
        with self._changed:
            self._containers.pop(descriptor).close()
            if not self._containers:
                self._requests.shutdown(socket.SHUT_RD)
                self._changed.notify()


if __name__ == "__main__" and not os.fork():
    Server(socket.socket(fileno=0)).serve()
