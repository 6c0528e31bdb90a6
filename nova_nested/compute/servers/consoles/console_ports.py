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
from oslo_log import log

from nova_nested.common import threads
from nova_nested.compute.exceptions import Explained, HostError
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.servers.consoles import serial_relay

LOG = log.getLogger(__name__)

_ARRIVAL_SECONDS = 10
# How long a connection hears nothing, so that a rival for its place shows first.
_HOLD_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class _Session:
    proxy: socket.socket
    # Until then, a connection that nobody has announced casts doubt on this one.
    contestable_until: float
    is_contested: threading.Event = dataclasses.field(default_factory=threading.Event)

    def cut(self) -> None:
        self.is_contested.set()
        with contextlib.suppress(OSError):
            self.proxy.shutdown(socket.SHUT_RDWR)


@dataclasses.dataclass
class _Port:
    listener: socket.socket
    host: HostContext
    closes_at: float = 0
    # Until when each connection that the proxy has announced may come.
    expected: collections.deque[float] = dataclasses.field(default_factory=collections.deque)
    sessions: list[_Session] = dataclasses.field(default_factory=list)


class ConsolePorts:
    """Ports that take only the connections that the proxy has announced.

    The proxy sends no credential, but has Nova validate the port just before it connects. If more
    connections come than it has announced, any of them may be a stranger's, so all are cut.
    """

    def __init__(
        self, address: str, port_range: str, token_seconds: float, relays: serial_relay.Relays
    ) -> None:
        self._address, self._token_seconds = address, token_seconds
        self._numbers = range(*map(int, port_range.split(":")))
        self._relays = relays
        self._ports: dict[str, _Port] = {}
        self._lock = threading.Lock()

    def __call__(self, host: HostContext, server_id: str) -> Any:
        with self._lock:
            if server_id not in self._ports:
                new = self._ports[server_id] = _Port(self._listen(), host)
                threads.start(self._accept, server_id, new)
            port = self._ports[server_id]
            port.host, port.closes_at = host, time.monotonic() + self._token_seconds
            return self._relays.console_type(self._address, port.listener.getsockname()[1])

    def expect_proxy(self, server_id: str) -> None:
        with self._lock:
            if port := self._ports.get(server_id):
                port.expected.append(time.monotonic() + _ARRIVAL_SECONDS)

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
                port.sessions = [each for each in port.sessions if now < each.contestable_until]
                if proxy:
                    self._judge(proxy, server_id, port)
                if port.closes_at < now:
                    self._ports.pop(server_id).listener.close()
                    return

    def _judge(self, proxy: socket.socket, server_id: str, port: _Port) -> None:
        if port.expected:
            port.sessions.append(session := _Session(proxy, port.expected.popleft()))
            threads.start(self._serve, session, port.host, server_id)
            return
        if port.sessions:
            LOG.warning(
                "Closed the console of server %s: something besides Nova's proxy connected to "
                "its port. Let only the proxy reach %s.",
                server_id,
                self._address,
            )
        while port.sessions:
            port.sessions.pop().cut()
        proxy.close()

    def _serve(self, session: _Session, host: HostContext, server_id: str) -> None:
        with session.proxy, contextlib.suppress(OSError, HostError, Explained):
            if not session.is_contested.wait(_HOLD_SECONDS):
                self._relays.run(session.proxy, host, server_id)
