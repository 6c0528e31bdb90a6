"""Copies a server's console to two bounded files, until the server ends.

One runs for each server, apart from the agent and with nothing but the standard library.
Arguments: the console's descriptor, the server's pidfd, the log, the FIFO that is its keyboard,
and the log's limit in bytes.
"""

import os
import select
import sys
import time

# Bounds the CPU that a server can burn out here by flooding its console.
_PAUSE = 0.005


def keep(console: int, server: int, log: str, fifo: str, limit: int) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    file = os.open(log, flags, 0o600)
    keyboard, typed = os.open(fifo, os.O_RDWR), b""
    os.set_blocking(console, False)
    poller = select.poll()
    poller.register(server, select.POLLIN)
    while True:
        poller.register(console, select.POLLIN | (select.POLLOUT if typed else 0))
        poller.register(keyboard, 0 if typed else select.POLLIN)
        ready = dict(poller.poll())
        if keyboard in ready:
            typed = os.read(keyboard, 4096)
        try:  # noqa: SIM105
            typed = typed and typed[os.write(console, typed) :]
        except OSError:
            pass
        try:
            data = os.read(console, 65536) if console in ready else b""
        except OSError:
            data = b""
        if not data and server in ready:
            return
        try:
            if os.fstat(file).st_size >= limit:
                if os.access(log, os.F_OK):
                    os.rename(log, f"{log}.old")  # noqa: PTH104
                full, file = file, os.open(log, flags, 0o600)
                os.close(full)
            os.write(file, data)
        except OSError:
            # On a full disk the output is lost. The guest must not lose its terminal too.
            pass
        # A terminal that the guest has closed reads as an error until it is opened again.
        time.sleep(0.2 if not data and ready.get(console, 0) & select.POLLHUP else _PAUSE)


if __name__ == "__main__" and not os.fork():
    keep(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4], int(sys.argv[5]))
