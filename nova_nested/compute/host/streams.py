"""A worker's streams. Each is a pair of sockets, and a ticket stands for one end of it."""

import contextlib
import dataclasses
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping

import prometheus_client
from oslo_log import log

from nova_nested.common import pki
from nova_nested.compute.exceptions import Explained
from nova_nested.protocol import messages, streams
from nova_nested.sandbox import tickets

LOG = log.getLogger(__name__)

_STREAMS = prometheus_client.Counter("nested_compute_streams", "Streams opened", ["purpose"])
_BUFFER_BYTES = 1024**2


@dataclasses.dataclass
class _Issued:
    """A ticket, from its issue until its stream is over."""

    terms: tickets.Terms
    # For the gateway. None once the ticket is spent.
    end: socket.socket | None
    # Stays here, and shutting it down ends the stream.
    handle: socket.socket
    issued_at: float = dataclasses.field(default_factory=lambda: time.monotonic())

    @property
    def has_expired(self) -> bool:
        return bool(self.end) and time.monotonic() - self.issued_at > tickets.LIFETIME_SECONDS

    def cut(self) -> None:
        with contextlib.suppress(OSError):
            self.handle.shutdown(socket.SHUT_RDWR)


class Streams:
    """Issues tickets and redeems them. They are in memory only, so a restart voids them all."""

    def __init__(self, worker_id: str, idle_seconds: float) -> None:
        self.worker_id = worker_id
        # Of each live worker's gateway, as last read.
        self.peer_addresses: Mapping[str, str | None] = {}
        # Of this worker's gateway, if it has a port that hosts cannot reach.
        self.private_address: str | None = None
        self._idle_seconds = idle_seconds
        self._lock = threading.Lock()
        self._issued: dict[bytes, _Issued] = {}

    def longest_seconds(self, terms: tickets.Terms) -> float:
        return terms.longest_seconds(tickets.LIFETIME_SECONDS + self._idle_seconds)

    @contextlib.contextmanager
    def to_host(self, terms: tickets.Terms) -> Iterator[tuple[messages.Ticket, socket.socket]]:
        """A ticket, and the worker's end of its stream. Leaving the block ends both."""
        with _pair() as (ours, theirs), self._issue(terms, theirs, ours) as ticket:
            ours.settimeout(terms.limits(self._idle_seconds).idle_seconds)
            yield ticket, ours

    @contextlib.contextmanager
    def between(
        self, one: tickets.Terms, other: tickets.Terms
    ) -> Iterator[tuple[messages.Ticket, messages.Ticket]]:
        """Tickets for two streams that are joined. No byte passes through the worker."""
        with self.joined(one, other) as (first, second, _):
            yield first, second

    @contextlib.contextmanager
    def joined(
        self, one: tickets.Terms, other: tickets.Terms
    ) -> Iterator[tuple[messages.Ticket, messages.Ticket, socket.socket]]:
        """Join two streams as `between` does, with a socket that hangs up when either does."""
        with (
            _pair() as (left, right),
            left.dup() as handle,
            self._issue(one, left, handle) as first,
            self._issue(other, right, handle) as second,
        ):
            yield first, second, handle

    def redeem(
        self, secret: bytes, certificate: pki.HostCertificate | None
    ) -> tuple[streams.Limits, socket.socket] | None:
        """Spend a ticket. The caller closes the socket."""
        with self._lock:
            issued = self._issued.get(secret)
            end = issued.end if issued else None
            if not issued or not end or issued.has_expired or not issued.terms.admits(certificate):
                LOG.debug(
                    "Refused a ticket from %s", certificate.host_id if certificate else "a user"
                )
                return None
            issued.end = None
            terms, given = issued.terms, socket.socket(fileno=end.detach())
        LOG.debug(
            "Host %s opened the %s stream of %s", terms.host_id, terms.purpose, terms.server_id
        )
        _STREAMS.labels(terms.purpose).inc()
        return terms.limits(self._idle_seconds), given

    def cut(self, host_id: str) -> None:
        """End all of a host's streams, direct ones at their other end too. Void its tickets."""
        self._cut_if(lambda terms: host_id in (terms.host_id, terms.direct_to))

    def of_moves(self) -> set[tickets.Terms]:
        """The terms of the streams between two hosts, of which one may be another worker's."""
        with self._lock:
            return {each.terms for each in self._issued.values() if each.terms.purpose.is_move}

    def cut_arrival(self, host_id: str, server_id: str) -> None:
        """End the streams that bring a server's disks to a host."""
        meant = (host_id, tickets.Purpose.DISK_IN, server_id)
        self._cut_if(lambda terms: (terms.host_id, terms.purpose, terms.server_id) == meant)

    def _cut_if(self, is_meant: Callable[[tickets.Terms], bool]) -> None:
        with self._lock:
            for secret in [s for s, each in self._issued.items() if is_meant(each.terms)]:
                self._issued.pop(secret).cut()

    def cut_overdue(self) -> None:
        now = time.monotonic()
        with self._lock:
            for each in self._issued.values():
                if each.has_expired or now - each.issued_at > self.longest_seconds(each.terms):
                    each.cut()

    @contextlib.contextmanager
    def _issue(
        self, terms: tickets.Terms, end: socket.socket, handle: socket.socket
    ) -> Iterator[messages.Ticket]:
        secret, issued = secrets.token_bytes(messages.SECRET_BYTES), _Issued(terms, end, handle)
        with self._lock:
            if why := tickets.refusal(terms, (each.terms for each in self._issued.values())):
                raise Explained(text=why)
            self._issued[secret] = issued
        try:
            yield messages.Ticket(self.worker_id, secret)
        finally:
            with self._lock:
                self._issued.pop(secret, None)
                issued.cut()


@contextlib.contextmanager
def _pair() -> Iterator[tuple[socket.socket, socket.socket]]:
    left, right = socket.socketpair()
    with left, right:
        for each in (left, right):
            each.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        yield left, right
