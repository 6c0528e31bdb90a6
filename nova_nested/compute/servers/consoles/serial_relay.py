"""Joining a connection of Nova's serial proxy to a server's console on its host."""

import socket
import threading
import weakref
from typing import Any

from nova.console import type as console_types

from nova_nested.common import pump
from nova_nested.compute.host.context import HostContext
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
        """Relay a console, after `greeting` once the host agrees. False if it has too many."""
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
        terms = tickets.Terms.of(host.record, tickets.Purpose.CONSOLE, server_id)
        with host.shared.streams.to_host(terms) as (ticket, stream):
            host.link.tell_once(messages.AttachConsole(server_id, ticket))
            proxy.sendall(greeting)
            pump.pump(stream, proxy, rest_seconds=_PAUSE)
