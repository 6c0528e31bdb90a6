"""A port for each server's console, since the console proxies of Nova 33 fail on a path."""

import collections
import contextlib
import dataclasses
import errno
import socket
import threading
import time
from typing import Any

from nova import exception

from nova_nested.compute.exceptions import Explained, HostError
from nova_nested.compute.host_context import HostContext
from nova_nested.compute.virt import serial_relay

_ARRIVAL_SECONDS = 10


@dataclasses.dataclass
class _Port:
    listener: socket.socket
    host: HostContext
    closes_at: float = 0
    # Until when each connection that Nova has announced may come.
    expected: collections.deque[float] = dataclasses.field(default_factory=collections.deque)


class ConsolePorts:
    """The proxy has Nova ask for the port again just before it connects.

    So a port takes one connection for each time that Nova has just asked, and no other.
    """

    def __init__(
        self, address: str, port_range: str, token_seconds: float, relays: serial_relay.Relays
    ) -> None:
        self._address, self._token_seconds = address, token_seconds
        self._numbers = range(*map(int, port_range.split(":")))
        self._relays = relays
        self._ports: dict[str, _Port] = {}
        self._lock = threading.Lock()

    def console(self, host: HostContext, server_id: str) -> Any:
        with self._lock:
            if server_id not in self._ports:
                new = self._ports[server_id] = _Port(self._listen(), host)
                threading.Thread(target=self._accept, args=[server_id, new], daemon=True).start()
            port, now = self._ports[server_id], time.monotonic()
            port.host, port.closes_at = host, now + self._token_seconds
            port.expected.append(now + _ARRIVAL_SECONDS)
            return self._relays.console_type(self._address, port.listener.getsockname()[1])

    def _listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self._address else socket.AF_INET
        for number in self._numbers:
            try:
                return socket.create_server((self._address, number), family=family)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
        raise exception.SocketPortRangeExhaustedException(host=self._address)

    def _accept(self, server_id: str, port: _Port) -> None:
        port.listener.settimeout(min(_ARRIVAL_SECONDS, self._token_seconds))
        while True:
            proxy = None
            with contextlib.suppress(OSError):
                proxy, _ = port.listener.accept()
            with self._lock:
                now = time.monotonic()
                while port.expected and port.expected[0] < now:
                    port.expected.popleft()
                if proxy and port.expected:
                    port.expected.pop()
                    session = (proxy, port.host, server_id)
                    threading.Thread(target=self._serve, args=session, daemon=True).start()
                elif proxy:
                    proxy.close()
                if port.closes_at < now:
                    self._ports.pop(server_id).listener.close()
                    return

    def _serve(self, proxy: socket.socket, host: HostContext, server_id: str) -> None:
        with proxy, contextlib.suppress(OSError, HostError, Explained):
            self._relays.run(proxy, host, server_id)
