"""Where Nova's serial proxy connects, to reach a server's console on its host."""

import contextlib
import hmac
import secrets
import socket
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from nova.console import type as console_types

from nova_nested.common.exceptions import ConfigError
from nova_nested.compute.exceptions import Explained, HostError
from nova_nested.compute.host_context import HostContext
from nova_nested.protocol import messages
from nova_nested.sandbox import tickets

_GREETING_SECONDS, _MOST_GREETING_BYTES = 10, 512
# Bounds what a host that always has news can cost.
_PAUSE = 0.02


class SerialListener:
    """A port for the proxy. That does not authenticate itself, so we sign each path."""

    def __init__(self, address: str, port: int) -> None:
        self._secret = secrets.token_bytes(32)
        self._hosts: weakref.WeakValueDictionary[str, HostContext] = weakref.WeakValueDictionary()
        self._seats: weakref.WeakKeyDictionary[HostContext, threading.Semaphore] = (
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

    def console(self, host: HostContext, server_id: str) -> Any:
        self._hosts[server_id] = host
        self._seats.setdefault(host, threading.Semaphore(tickets.MOST_CONSOLES))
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
        with proxy, contextlib.suppress(OSError):
            server_id, signature = _requested(proxy)
            host = self._hosts.get(server_id)
            is_signed = hmac.compare_digest(signature.encode(), self._signature(server_id).encode())
            if not host or not is_signed or not self._seats[host].acquire(blocking=False):
                proxy.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
                return
            try:
                (_relay_stream if host.has_streams else _relay_calls)(proxy, host, server_id)
            except (HostError, Explained):
                proxy.sendall(b"HTTP/1.1 503 Service Unavailable\r\n\r\n")
            finally:
                self._seats[host].release()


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


def _relay_stream(proxy: socket.socket, host: HostContext, server_id: str) -> None:
    terms = tickets.Terms.of(host.record, tickets.Purpose.CONSOLE, server_id)
    with host.shared.streams.to_host(terms) as (ticket, stream):
        host.link.tell_once(messages.AttachConsole(server_id, ticket))
        _relay(
            proxy,
            read=lambda: stream.recv(messages.MAX_CONSOLE_BYTES) or None,
            write=stream.sendall,
            end=lambda: stream.shutdown(socket.SHUT_RDWR),
        )


def _relay_calls(proxy: socket.socket, host: HostContext, server_id: str) -> None:
    news = host.link.ask(messages.FollowConsole(server_id), messages.ConsoleNews)

    def read() -> bytes:
        nonlocal news
        news = host.link.ask(messages.FollowConsole(server_id, news.cursor), messages.ConsoleNews)
        return news.data

    _relay(proxy, read, lambda keys: host.link.tell(messages.TypeOnConsole(server_id, keys)))


def _relay(
    proxy: socket.socket,
    read: Callable[[], bytes | None],
    write: Callable[[bytes], None],
    end: Callable[[], None] = lambda: None,
) -> None:
    """Until `read` gives None, or the proxy hangs up. `end` wakes a `read` that is waiting."""

    def pass_keys_on() -> None:
        with contextlib.suppress(OSError, HostError):
            try:
                while keys := proxy.recv(4096):
                    write(keys)
            finally:
                end()

    typist = threading.Thread(target=pass_keys_on, daemon=True)
    proxy.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    typist.start()
    with contextlib.suppress(OSError, HostError):
        while typist.is_alive() and (output := read()) is not None:
            proxy.sendall(output)
            time.sleep(_PAUSE)
    proxy.shutdown(socket.SHUT_RDWR)
