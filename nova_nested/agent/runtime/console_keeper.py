"""Copies each server's console to its logs, until the server ends.

One log has the plain bytes and the other has times too. Each is two bounded files. This runs as a
helper, with a thread for each server. A request has each of the logs with its limit in bytes,
and as descriptors the console, the server's pidfd and the FIFO that is its keyboard.
"""

import contextlib
import os
import resource
import select
import socket
import threading
import time

# Bounds the CPU that a server can burn out here by flooding its console.
_PAUSE = 0.005
# Its path and its limit.
_Log = tuple[bytes, ...]


def stamped(data: bytes) -> bytes:
    """Bytes as records, one to a line: the nanoseconds, F or P, and the text.

    F marks the text that finishes a line, and P a part of a line.
    """
    now, (*finished, rest) = time.time_ns(), data.split(b"\n")
    records = [b"%d F %s\n" % (now, each) for each in finished]
    return b"".join(records) + (rest and b"%d P %s\n" % (now, rest))


def _copy(console: int, server: int, keyboard: int, plain: _Log, timed: _Log) -> None:
    os.set_blocking(console, False)
    poller, typed = select.poll(), b""
    poller.register(server, select.POLLIN)
    while True:
        poller.register(console, select.POLLIN | (select.POLLOUT if typed else 0))
        poller.register(keyboard, 0 if typed else select.POLLIN)
        ready = dict(poller.poll())
        if keyboard in ready:
            typed = os.read(keyboard, 4096)
        with contextlib.suppress(OSError):
            typed = typed and typed[os.write(console, typed) :]
        try:
            data = os.read(console, 65536) if console in ready else b""
        except OSError:
            data = b""
        if not data and server in ready:
            return
        # On a full disk the output is lost. The guest must not lose its terminal too.
        with contextlib.suppress(OSError):
            if data:
                append(timed[0], stamped(data), int(timed[1]))
                append(plain[0], data, int(plain[1]))
        # A terminal that the guest has closed reads as an error until it is opened again.
        time.sleep(0.2 if not data and ready.get(console, 0) & select.POLLHUP else _PAUSE)


def append(log: bytes, data: bytes, limit: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        if os.stat(log).st_size >= limit:  # noqa: PTH116
            os.rename(log, log + b".old")  # noqa: PTH104
    file = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        os.write(file, data)
    finally:
        os.close(file)


def serve(requests: socket.socket) -> None:
    """Keep each requested console in a thread. The process lasts as long as its threads."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    kept: set[int] = set()

    def keep(console: int, server: int, keyboard: int, *logs: bytes) -> None:
        try:
            _copy(console, server, keyboard, logs[:2], logs[2:])
        finally:
            kept.remove(console)
            for each in (console, server, keyboard):
                os.close(each)
            if not kept:
                requests.shutdown(socket.SHUT_RD)

    while True:
        request, descriptors, *_ = socket.recv_fds(requests, 65536, 3)
        if not request:
            return
        kept.add(descriptors[0])
        threading.Thread(target=keep, args=[*descriptors, *request.split(b"\0")]).start()


if __name__ == "__main__" and not os.fork():
    serve(socket.socket(fileno=0))
