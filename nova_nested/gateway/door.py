"""The limits below TLS: how often an address may connect, and how much it may send."""

import ipaddress
import socket
import weakref
from typing import Any

from nova_nested.budget import Budget, Budgets

# In KiB, with one more for each read so that dripping costs too.
_STRANGER = (4, 150)
_HOST = (100, 2000)
_BACKLOG = 1024


class MeteredSocket(socket.socket):
    """Fails as a broken connection does, once its peer has sent more than its allowance."""

    def __init__(self, descriptor: int, source: Budget) -> None:
        super().__init__(fileno=descriptor)
        self.source = source
        self.allowance = Budget(*_STRANGER)
        self.is_overdrawn = False

    def recognise(self) -> None:
        self.allowance = Budget(*_HOST)

    def charge(self, cost: float) -> bool:
        self.is_overdrawn |= not self.allowance.spend(cost)
        return not self.is_overdrawn

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        count = super().recv_into(*arguments, **options)
        if not self.charge(1 + count / 1024):
            raise ConnectionAbortedError
        return count


class Door(socket.socket):
    """A listening socket that turns an address away before it has cost a handshake."""

    def __init__(self, host: str, port: int, sources: Budgets) -> None:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        plain = socket.create_server(
            address, family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
        )
        super().__init__(fileno=plain.detach())
        self.inside: weakref.WeakValueDictionary[int, MeteredSocket] = weakref.WeakValueDictionary()
        self._sources = sources

    def accept(self) -> tuple[socket.socket, Any]:
        plain, address = super().accept()
        source = self._sources[network_of(address[0])]
        if not source.spend():
            plain.close()
            raise ConnectionAbortedError
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        metered = MeteredSocket(plain.detach(), source)
        self.inside[metered.fileno()] = metered
        return metered, address


def network_of(address: str) -> bytes:
    """Whoever has one IPv6 address has its whole /64."""
    parsed = ipaddress.ip_address(address)
    if isinstance(parsed, ipaddress.IPv6Address) and parsed.ipv4_mapped:
        return parsed.ipv4_mapped.packed
    return parsed.packed[:8]
