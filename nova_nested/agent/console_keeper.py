"""Copies a server's console to two bounded files, until the server ends.

One runs for each server, apart from the agent and with nothing but the standard library.
Arguments: the console's descriptor, the server's pidfd, the log, and the log's limit in bytes.
"""

import os
import select
import sys
import time

# Bounds the CPU that a server can burn out here by flooding its console.
_PAUSE = 0.005


def keep(console: int, server: int, log: str, limit: int) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    file = os.open(log, flags, 0o600)
    poller = select.poll()
    poller.register(console, select.POLLIN)
    poller.register(server, select.POLLIN)
    while True:
        ready = dict(poller.poll())
        try:
            data = os.read(console, 65536) if console in ready else b""
        except OSError:
            data = b""
        if not data and server in ready:
            return
        if os.fstat(file).st_size >= limit:
            os.close(file)
            os.rename(log, f"{log}.old")  # noqa: PTH104
            file = os.open(log, flags, 0o600)
        os.write(file, data)
        # A terminal that the guest has closed reads as an error until it is opened again.
        time.sleep(_PAUSE if data else 0.2)


if __name__ == "__main__" and not os.fork():
    keep(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
