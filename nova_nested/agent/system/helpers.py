"""Processes that look after running servers, and so have to outlive the agent.

An agent starts its own when it needs them, so the two sides are always of one release. One that
has run out of work stops reading, serves what had been sent by then, and ends.
"""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from types import ModuleType

from nova_nested.agent.system import commands


class Helper:
    """Runs a module that needs only the standard library, and takes requests on its stdin."""

    def __init__(self, module: ModuleType) -> None:
        self._command = [sys.executable, "-I", "-S", str(module.__file__)]
        self._lock = threading.Lock()
        self._requests: socket.socket | None = None

    def send(self, words: Sequence[object], descriptors: Sequence[int]) -> None:
        request = [b"\0".join(os.fsencode(str(each)) for each in words)]
        with self._lock:
            if self._requests:
                with contextlib.suppress(ConnectionError):
                    socket.send_fds(self._requests, request, descriptors)
                    return
                self._requests.close()
            self._requests = None
            self._requests = self._start()
            socket.send_fds(self._requests, request, descriptors)

    def _start(self) -> socket.socket:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            subprocess.run(
                self._command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=commands.ENVIRONMENT,
                cwd="/",
                start_new_session=True,
                check=True,
            )
        return ours
