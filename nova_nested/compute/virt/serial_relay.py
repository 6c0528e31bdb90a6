"""Joining a connection of Nova's serial proxy to a server's console on its host."""

import contextlib
import socket
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from nova.console import type as console_types

from nova_nested.compute.exceptions import HostError
from nova_nested.compute.host_context import HostContext
from nova_nested.protocol import messages
from nova_nested.sandbox import tickets

# Bounds what a host that always has news can cost.
_PAUSE = 0.02


class Relays:
    """The serial sessions of a worker, of which a host has only so many."""

    console_type: Any = console_types.ConsoleSerial
    options = "[serial_console] proxyclient_address and [compute] console_port"

    def __init__(self) -> None:
        self._seats: weakref.WeakKeyDictionary[HostContext, threading.Semaphore] = (
            weakref.WeakKeyDictionary()
        )

    def run(
        self, proxy: socket.socket, host: HostContext, server_id: str, greeting: bytes = b""
    ) -> bool:
        """False if the host has too many. The proxy gets `greeting` once the host has agreed."""
        seats = self._seats.setdefault(host, threading.Semaphore(tickets.MOST_CONSOLES))
        if not seats.acquire(blocking=False):
            return False
        try:
            self.relay(proxy, host, server_id, greeting)
        finally:
            seats.release()
        return True

    def relay(
        self, proxy: socket.socket, host: HostContext, server_id: str, greeting: bytes
    ) -> None:
        (_relay_stream if host.has_streams else _relay_calls)(proxy, host, server_id, greeting)


def _relay_stream(proxy: socket.socket, host: HostContext, server_id: str, greeting: bytes) -> None:
    terms = tickets.Terms.of(host.record, tickets.Purpose.CONSOLE, server_id)
    with host.shared.streams.to_host(terms) as (ticket, stream):
        host.link.tell_once(messages.AttachConsole(server_id, ticket))
        proxy.sendall(greeting)
        _relay(
            proxy,
            read=lambda: stream.recv(messages.MAX_CONSOLE_BYTES) or None,
            write=stream.sendall,
            end=lambda: stream.shutdown(socket.SHUT_RDWR),
        )


def _relay_calls(proxy: socket.socket, host: HostContext, server_id: str, greeting: bytes) -> None:
    news = host.link.ask(messages.FollowConsole(server_id), messages.ConsoleNews)

    def read() -> bytes:
        nonlocal news
        news = host.link.ask(messages.FollowConsole(server_id, news.cursor), messages.ConsoleNews)
        return news.data

    proxy.sendall(greeting)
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
    typist.start()
    with contextlib.suppress(OSError, HostError):
        while typist.is_alive() and (output := read()) is not None:
            proxy.sendall(output)
            time.sleep(_PAUSE)
    proxy.shutdown(socket.SHUT_RDWR)
