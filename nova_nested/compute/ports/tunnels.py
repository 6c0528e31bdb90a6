"""Keeping a stream open from a host to each tunnel service that holds a port of its servers."""

import contextlib
import dataclasses
import select
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterable

from oslo_log import log
from oslo_utils import units

from nova_nested.common import join_tokens, threads
from nova_nested.common.exceptions import CannotWire
from nova_nested.common.token_bucket import TokenBucket
from nova_nested.compute.exceptions import Explained, HostError
from nova_nested.compute.host.context import HostContext
from nova_nested.db import tunnels
from nova_nested.protocol import messages
from nova_nested.sandbox.tickets import Purpose, Terms
from nova_nested.wiring import tunnel_rpc

LOG = log.getLogger(__name__)

# Each stream costs a process on the service's machine.
_PER_SECOND, _BURST = 0.5, 20
_RETRY_SECONDS, _OUTAGE_SECONDS, _LOOK_SECONDS = 0.5, 2, 30
# How long a stream outlasts its last port. The next server is often not far.
_IDLE_SECONDS = 10
_OPEN_SECONDS, _ARRIVAL_SECONDS = 20, 120
_BUFFER_BYTES = 128 * units.Ki


@dataclasses.dataclass(frozen=True)
class _Stream:
    """A tunnel's stream that has been opened."""

    held: contextlib.ExitStack
    # Hangs up when either end does.
    handle: socket.socket


class HostTunnels:
    """One host's tunnels. It has a thread only while the host has a use for a tunnel."""

    def __init__(self, host: HostContext, on_displaced: Callable[[Collection[str]], None]) -> None:
        """`on_displaced` gets the servers whose ports need another service."""
        self._host, self._shared, self._on_displaced = host, host.shared, on_displaced
        self._changed = threading.Condition()
        # Wakes the thread. None while there is none.
        self._wakeup: socket.socket | None = None
        self._streams: dict[str, _Stream] = {}
        self._wanted_at: dict[str, float] = {}
        # For VMs that are on their way here, whose ports are still their source's.
        self._expected_at: dict[str, float] = {}
        self._problem = "It is slow to open."
        self._bucket = TokenBucket(_PER_SECOND, _BURST)
        self._is_closed = False
        # How many rounds of tries the thread has finished.
        self._rounds = 0

    def require(self, services: Collection[str]) -> None:
        """Return once there is a stream to each. Raises CannotWire."""

        def is_decided() -> bool:
            return not self._lacking() & set(services)

        with self._changed:
            self._wanted_at |= dict.fromkeys(services, time.monotonic())
            if self._streams.keys() >= set(services):
                return
            self._wake()
            if not self._changed.wait_for(is_decided, _OPEN_SECONDS):
                # A slow host may be in the middle of a try, which has the time of any call.
                rounds = self._rounds
                self._wake()
                self._changed.wait_for(
                    lambda: is_decided() or self._rounds > rounds,
                    self._shared.conf.compute.call_timeout,
                )
            if not self._streams.keys() >= set(services):
                raise CannotWire(f"The host has no tunnel. {self._problem}")

    def expect(self, services: Collection[str]) -> None:
        with self._changed:
            self._expected_at |= dict.fromkeys(services, time.monotonic())
        self.require(services)

    def review(self) -> None:
        """Look again at which streams are of use, after a port has gone."""
        with self._changed:
            if self._wakeup:
                self._wake()

    def close(self) -> None:
        self._is_closed = True
        self.review()

    def _lacking(self) -> set[str]:
        return self._wanted_at.keys() - self._streams.keys()

    def _wake(self) -> None:
        if self._wakeup is None:
            self._wakeup, wakeups = socket.socketpair()
            self._wakeup.setblocking(False)
            threads.start(self._serve, wakeups, name=self._host.name)
        with contextlib.suppress(BlockingIOError):
            self._wakeup.send(b"!")

    def _serve(self, wakeups: socket.socket) -> None:
        with wakeups:
            while True:
                try:
                    pause = self._tend()
                except Exception as error:
                    LOG.warning("Cannot keep the tunnels of %s: %s", self._host.name, error)
                    pause = _OUTAGE_SECONDS
                with self._changed:
                    if self._wakeup and (self._is_closed or not self._wanted_at):
                        self._drop(list(self._streams))
                        self._wakeup.close()
                        self._wakeup = None
                        return
                self._wait(wakeups, pause)

    def _tend(self) -> float:
        """Return how long nothing will be due."""
        with self._shared.database.transaction() as connection:
            used = {p.tunnel_host or "" for p in tunnels.ports(connection, host_id=self._host.id)}
            live = tunnels.live(connection)
        with self._changed:
            now, has_servers = time.monotonic(), not self._host.link.report.is_empty
            # A live migration may take hours, and its end may not be heard of here.
            self._expected_at = {
                service: at
                for service, at in self._expected_at.items()
                if service in live - used and (has_servers or now - at < _ARRIVAL_SECONDS)
            }
            self._wanted_at |= dict.fromkeys(used | self._expected_at.keys(), now)
            self._wanted_at = {
                s: at for s, at in self._wanted_at.items() if now - at < _IDLE_SECONDS
            }
            self._drop(self._streams.keys() - self._wanted_at.keys())
            lacking = self._lacking()
        for service in lacking:
            if service in live:
                self._open(service)
            elif live and service in used:
                self._displace(service)
        with self._changed:
            self._rounds += 1
            self._changed.notify_all()
        # A host that connects again has its ports synced, which ends the pause.
        if lacking <= self._streams.keys() or self._host.link.connection.channel is None:
            return _LOOK_SECONDS if self._wanted_at.keys() == used else _IDLE_SECONDS
        return _RETRY_SECONDS if live else _OUTAGE_SECONDS

    def _wait(self, wakeups: socket.socket, seconds: float) -> None:
        poll = select.poll()
        poll.register(wakeups, select.POLLIN)
        for each in self._streams.values():
            poll.register(each.handle, select.POLLRDHUP)
        ready = dict(poll.poll(seconds * 1000))
        if wakeups.fileno() in ready:
            wakeups.recv(units.Ki)
        with self._changed:
            self._drop([s for s, each in self._streams.items() if each.handle.fileno() in ready])

    def _open(self, service: str) -> None:
        host, shared = self._host, self._shared
        if not shared.conf.tunnel.enabled or host.link.connection.channel is None:
            self._problem = "It is not connected."
            return
        if not self._bucket.spend():
            return
        ends = (
            Terms.of(host.record, e, "its ports") for e in (Purpose.TUNNEL, Purpose.TUNNEL_SERVICE)
        )
        try:
            with contextlib.ExitStack() as held:
                joined = shared.streams.joined(*ends, buffer_bytes=_BUFFER_BYTES)
                for_host, for_service, handle = held.enter_context(joined)
                tunnel_rpc.client(shared.conf).connect(service, self._order(for_service))
                host.link.tell_once(messages.ConnectTunnel(for_host))
                with self._changed:
                    self._streams[service] = _Stream(held.pop_all(), handle)
                    self._changed.notify_all()
            LOG.info("%s has a tunnel to %s", host.name, service)
        except (CannotWire, Explained, HostError) as error:
            LOG.warning("Cannot open the tunnel of %s to %s: %s", host.name, service, error)
            self._problem = str(error)

    def _order(self, ticket: messages.Ticket) -> tunnel_rpc.StreamOrder:
        shared, record = self._shared, self._host.record
        return tunnel_rpc.StreamOrder(
            host_id=record.id,
            key_fingerprint=record.key_fingerprint,
            epoch=record.epoch,
            ticket=ticket,
            gateway_url=join_tokens.gateway_url(shared.conf, record.project_id),
            address=shared.streams.private_address,
            authorities=shared.trust.certificates_pem,
        )

    def _displace(self, service: str) -> None:
        """Move ports off a lapsed service whose stream is gone: a slow database is not enough."""
        lost = self._shared.database.run(
            tunnels.clear_taps, host_id=self._host.id, tunnel_host=service
        )
        LOG.warning(
            "Moving %d port(s) of %s from %s, which is down", len(lost), self._host.name, service
        )
        with self._changed:
            # Whoever waits for its stream holds the lock of a server that has to move.
            self._problem = "Its tunnel service is down."
            self._wanted_at.pop(service, None)
            self._changed.notify_all()
        self._on_displaced({each.server_id for each in lost})

    def _drop(self, services: Iterable[str]) -> None:
        for each in services:
            self._streams.pop(each).held.close()
