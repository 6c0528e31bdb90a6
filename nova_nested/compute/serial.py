"""Where Nova's serial proxy connects, to reach a server's console through its host's link."""

import contextlib
import hmac
import secrets
import socket
import threading
import time
import weakref
from typing import Any

from nova.console import type as console_types

from nova_nested.compute import link as links
from nova_nested.conf import ConfigError
from nova_nested.protocol import messages

_GREETING_SECONDS, _MOST_GREETING_BYTES = 10, 512
_SESSIONS_A_HOST = 16
# Bounds what a host that always has news can cost.
_PAUSE = 0.02


class SerialListener:
    """The proxy does not authenticate itself, so each path carries a signature of ours."""

    def __init__(self, address: str, port: int) -> None:
        self._secret = secrets.token_bytes(32)
        self._links: weakref.WeakValueDictionary[str, links.Link] = weakref.WeakValueDictionary()
        self._seats: weakref.WeakKeyDictionary[links.Link, threading.Semaphore] = (
            weakref.WeakKeyDictionary()
        )
        self._address = address
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            self._socket = socket.create_server((address, port), family=family)
        except OSError as error:
            raise ConfigError(
                f"Cannot listen for serial consoles on {address}: {error}. "
                "Check [serial_console] proxyclient_address and [compute] console_port."
            ) from None
        threading.Thread(target=self._accept_forever, daemon=True).start()

    def console(self, link: links.Link, server_id: str) -> Any:
        self._links[server_id] = link
        self._seats.setdefault(link, threading.Semaphore(_SESSIONS_A_HOST))
        path = f"/{server_id}/{self._signature(server_id)}"
        return console_types.ConsoleSerial(self._address, self._socket.getsockname()[1], path)

    def _signature(self, server_id: str) -> str:
        return hmac.new(self._secret, server_id.encode(), "sha256").hexdigest()

    def _accept_forever(self) -> None:
        while True:
            with contextlib.suppress(OSError):
                proxy, _ = self._socket.accept()
                threading.Thread(target=self._serve, args=[proxy], daemon=True).start()

    def _serve(self, proxy: socket.socket) -> None:
        with proxy, contextlib.suppress(OSError, links.HostUnreachable, links.HostFailed):
            server_id, signature = _requested(proxy)
            link = self._links.get(server_id)
            is_signed = hmac.compare_digest(signature.encode(), self._signature(server_id).encode())
            if not link or not is_signed or not self._seats[link].acquire(blocking=False):
                proxy.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
                return
            try:
                _relay(proxy, link, server_id)
            finally:
                self._seats[link].release()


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


def _relay(proxy: socket.socket, link: links.Link, server_id: str) -> None:
    def pass_keys_on() -> None:
        with contextlib.suppress(OSError, links.HostUnreachable, links.HostFailed):
            while data := proxy.recv(4096):
                link.tell(messages.TypeOnConsole(server_id, data))

    typist = threading.Thread(target=pass_keys_on, daemon=True)
    try:
        news = link.ask(messages.FollowConsole(server_id), messages.ConsoleNews)
    except (links.HostUnreachable, links.HostFailed):
        proxy.sendall(b"HTTP/1.1 503 Service Unavailable\r\n\r\n")
        return
    proxy.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    typist.start()
    try:
        while typist.is_alive():
            news = link.ask(messages.FollowConsole(server_id, news.cursor), messages.ConsoleNews)
            proxy.sendall(news.data)
            time.sleep(_PAUSE)
    finally:
        proxy.shutdown(socket.SHUT_RDWR)
