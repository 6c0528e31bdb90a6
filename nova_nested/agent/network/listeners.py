"""Listening on the host's own addresses, and finding the ports on which other programs do."""

import contextlib
import errno
import itertools
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from nova_nested.agent.errors import AgentError
from nova_nested.common import host_ports
from nova_nested.protocol.settings import PublishedPort

Protocol = Literal["tcp", "udp"]

_KINDS: dict[Protocol, int] = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}
# In /proc/net: the state of a TCP socket that listens, and of a UDP socket with no peer.
_WAITING = {"tcp": "0A", "udp": "07"}
_IP_PKTINFO = 8
# The Python of the agent's package has 128 for SOMAXCONN, which is too few for a burst.
_BACKLOG = 4096


@contextlib.contextmanager
def opened(ports: Iterable[PublishedPort]) -> Iterator[list[tuple[socket.socket, PublishedPort]]]:
    """Open a socket for each port and IP version. The kernel refuses a port that is in use."""
    with contextlib.ExitStack() as held:
        found = []
        for port, family in itertools.product(ports, (socket.AF_INET, socket.AF_INET6)):
            if (name := host_ports.name_of(port)) in host_ports.RESERVED:
                raise AgentError(f"Port {name} is kept for the host. Publish another port.")
            try:
                listener = held.enter_context(socket.socket(family, _KINDS[port.protocol]))
                _listen(listener, port.host_port)
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    raise AgentError(
                        f"Port {name} is in use by a program of the host. Publish another port."
                    ) from None
                if error.errno != errno.EAFNOSUPPORT:
                    raise
            else:
                found.append((listener, port))
        yield found


def in_use() -> set[tuple[int, Protocol]]:
    """The ports that something listens on, less those that the kernel hands out at random."""
    first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    found: set[tuple[int, Protocol]] = set()
    for protocol, version in itertools.product(_KINDS, ("", "6")):
        with (
            contextlib.suppress(FileNotFoundError),
            Path(f"/proc/net/{protocol}{version}").open() as table,
        ):
            for _, local, _, state, *_ in map(str.split, itertools.islice(table, 1, None)):
                if state == _WAITING[protocol]:
                    found.add((int(local.rpartition(":")[2], 16), protocol))
                elif protocol == "tcp":
                    # Listeners come first, and the rest may be very many.
                    break
    return {each for each in found if each[0] and not first <= each[0] <= last}


def _listen(listener: socket.socket, number: int) -> None:
    is_v6, is_tcp = listener.family == socket.AF_INET6, listener.type == socket.SOCK_STREAM
    if is_v6:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    if is_tcp:
        # Only for TCP, where it disregards closed connections. In UDP it would share the port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    elif is_v6:
        # A reply has to leave from the address, and by the interface, that the request came to.
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
    else:
        listener.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, 1)
    listener.bind(("::" if is_v6 else "0.0.0.0", number))
    if is_tcp:
        listener.listen(_BACKLOG)
