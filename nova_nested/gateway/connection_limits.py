"""The limits below TLS: how often an address may connect, and how much it may send."""

import contextlib
import ipaddress
import socket
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from oslo_utils import netutils

from nova_nested.common.token_bucket import TokenBucket, TokenBuckets
from nova_nested.protocol import streams

# In KiB, with one more for each read so that dripping costs too.
_STRANGER = (4, 150)
_HOST = (100, 2000)
_BACKLOG = 1024
_CLIENT_HELLO_BYTES = 4096
# A slow host, or a lost packet, can hold the hello back for seconds. The kernel counts this in
# retransmissions, and so would round 8 up to 15.
_CLIENT_HELLO_SECONDS = 7


class MeteredSocket(socket.socket):
    """A socket that breaks once its peer has sent more than its allowance."""

    def __init__(self, descriptor: int, source: TokenBucket) -> None:
        super().__init__(fileno=descriptor)
        self.source = source
        self.allowance = TokenBucket(*_STRANGER)
        self.is_overdrawn = False

    def recognise(self) -> None:
        self.allowance = TokenBucket(*_HOST)

    def charge(self, cost: float) -> bool:
        self.is_overdrawn |= not self.allowance.spend(cost)
        return not self.is_overdrawn

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        count = super().recv_into(*arguments, **options)
        if not self.charge(1 + count / 1024):
            raise ConnectionAbortedError
        return count


class LimitedListener(socket.socket):
    """A listening socket that turns an address away before it has cost a handshake."""

    def __init__(self, host: str, port: int, sources: TokenBuckets) -> None:
        super().__init__(fileno=listening_on(host, port).detach())
        # So that `accept` can tell a stream by its first bytes.
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, _CLIENT_HELLO_SECONDS)
        # Takes a stream's connection, the worker that it names, and the network that it is from.
        self.on_stream: Callable[[socket.socket, str, bytes], None] | None = None
        self.inside: weakref.WeakValueDictionary[int, MeteredSocket] = weakref.WeakValueDictionary()
        self._sources = sources
        self._gateways: set[bytes] = set()

    def accept(self) -> tuple[socket.socket, Any]:
        plain, address = super().accept()
        source = self._sources[network := network_of(address[0])]
        if not source.spend():
            plain.close()
            raise ConnectionAbortedError
        if self.on_stream and (home := _home_named_on(plain)):
            # The gateway that passes a stream on has charged it to its caller's own address.
            if _packed(address[0]) in self._gateways:
                source.earn()
            self.on_stream(plain, home, network)
            raise ConnectionAbortedError
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        metered = MeteredSocket(plain.detach(), source)
        self.inside[metered.fileno()] = metered
        return metered, address

    def note_gateways(self, addresses: Iterable[str]) -> None:
        """Take the HOST:PORT of every gateway. One that goes by a name is limited like a host."""
        hosts = (netutils.parse_host_port(each)[0] or "" for each in addresses)
        self._gateways = {_packed(each) for each in hosts if _is_address(each)}

    def refund(self, network: bytes) -> None:
        """Give a network its allowance back for a connection that turned out to be a host's."""
        self._sources[network].earn()


def listening_on(host: str, port: int) -> socket.socket:
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    return socket.create_server(
        address, family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
    )


def _home_named_on(connection: socket.socket) -> str | None:
    with contextlib.suppress(OSError):
        hello = connection.recv(_CLIENT_HELLO_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        return streams.home_named_in(hello)
    return None


def network_of(address: str) -> bytes:
    """Whoever has one IPv6 address has its whole /64."""
    return _packed(address)[:8]


def _packed(address: str) -> bytes:
    parsed = ipaddress.ip_address(address)
    is_mapped = isinstance(parsed, ipaddress.IPv6Address) and parsed.ipv4_mapped
    return parsed.packed[-4:] if is_mapped else parsed.packed


def _is_address(host: str) -> bool:
    return bool(netutils.is_valid_ipv4(host) or netutils.is_valid_ipv6(host))
