"""Where a console proxy of Nova's connects, to reach a server's console on its host."""

import contextlib
import hmac
import secrets
import socket
import weakref
from typing import Any

from nova_nested.common import threads
from nova_nested.common.exceptions import ConfigError
from nova_nested.compute.exceptions import Explained, HostError
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.servers.consoles import serial_relay

_GREETING_SECONDS, _MOST_GREETING_BYTES = 10, 512
_AGREED = b"HTTP/1.1 200 OK\r\n\r\n"


class ConsoleListener:
    """A port for the proxy. That does not authenticate itself, so we sign each path."""

    def __init__(self, address: str, port: int, relays: serial_relay.Relays) -> None:
        self._secret = secrets.token_bytes(32)
        self._hosts: weakref.WeakValueDictionary[str, HostContext] = weakref.WeakValueDictionary()
        self._relays = relays
        self._address = address
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            self._socket = socket.create_server((address, port), family=family)
        except OSError as error:
            raise ConfigError(
                f"Cannot listen for consoles on {address}: {error}. Check {relays.options}."
            ) from None
        threads.start(self._accept_forever)

    def __call__(self, host: HostContext, server_id: str) -> Any:
        self._hosts[server_id] = host
        path = f"/{server_id}/{self._signature(server_id)}"
        return self._relays.console_type(self._address, self._socket.getsockname()[1], path)

    def expect_proxy(self, server_id: str) -> None:
        """Do nothing, since its signed path admits the proxy at any time."""

    def _signature(self, server_id: str) -> str:
        return hmac.new(self._secret, server_id.encode(), "sha256").hexdigest()

    def _accept_forever(self) -> None:
        while True:
            with contextlib.suppress(OSError):
                proxy, _ = self._socket.accept()
                threads.start(self._serve, proxy)

    def _serve(self, proxy: socket.socket) -> None:
        with proxy, contextlib.suppress(OSError):
            server_id, signature = _requested(proxy)
            host = self._hosts.get(server_id)
            is_signed = hmac.compare_digest(signature.encode(), self._signature(server_id).encode())
            try:
                if not (host and is_signed and self._relays.run(proxy, host, server_id, _AGREED)):
                    proxy.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            except (HostError, Explained):
                proxy.sendall(b"HTTP/1.1 503 Service Unavailable\r\n\r\n")


def _requested(proxy: socket.socket) -> tuple[str, str]:
    proxy.settimeout(_GREETING_SECONDS)
    greeting = b""
    while not greeting.endswith(b"\r\n\r\n") and len(greeting) < _MOST_GREETING_BYTES:
        if not (more := proxy.recv(_MOST_GREETING_BYTES)):
            break
        greeting += more
    proxy.settimeout(None)
    path = greeting.decode(errors="replace").removeprefix("CONNECT /").partition(" ")[0]
    server_id, _, signature = path.partition("/")
    return server_id, signature
