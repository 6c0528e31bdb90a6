"""Keeping a tunnel from a host to each service that holds a port of its servers."""

import dataclasses
import threading
import time
from collections.abc import Callable, Collection

from oslo_log import log

from nova_nested.common import names, threads
from nova_nested.common.exceptions import CannotWire
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.ports.tunnel import SERVICE_DOWN, Tunnel
from nova_nested.db import port_bindings, records, tunnels

LOG = log.getLogger(__name__)

_RETRY_SECONDS, _OUTAGE_SECONDS, _LOOK_SECONDS = 0.5, 3, 30
# How often the gateway's grants are looked at: while a stream is awaited, and otherwise.
_EAGER_GLANCE_SECONDS, _GLANCE_SECONDS = 0.05, 0.5
# How long a stream outlasts its last port. The next server is often not far.
_IDLE_SECONDS = 10
_OPEN_SECONDS, _ARRIVAL_SECONDS = 20, 120
# A shorter stall is not shown: a gateway's restart or a port's move makes one.
_STALL_SECONDS = 10


@dataclasses.dataclass(frozen=True)
class _Records:
    """What the database says of a host's tunnels."""

    # The host's tunnelled ports, also those without a tap.
    bindings: list[records.PortBinding]
    live: frozenset[str]
    steady: frozenset[str]
    # None unless this worker may give the host a tunnel.
    key_fingerprint: str | None

    @property
    def used(self) -> set[str]:
        return {each.tunnel_host for each in self.bindings if each.tap and each.tunnel_host}

    @property
    def returning(self) -> list[records.PortBinding]:
        """The ports that are to go back to the service that they came from."""
        return [each for each in self.bindings if each.tap and each.tunnel_home in self.steady]


class HostTunnels:
    """One host's tunnels. It has a thread only while the host has a use for a tunnel.

    A tunnel goes on without that thread, and without this worker.
    """

    def __init__(self, host: HostContext, on_displaced: Callable[[Collection[str]], None]) -> None:
        """`on_displaced` gets the servers whose ports need another service."""
        self._host, self._shared, self._on_displaced = host, host.shared, on_displaced
        self._changed = threading.Condition()
        self._woken = threading.Event()
        self._has_thread = self._is_closed = False
        # By service. Only the thread changes it.
        self._tunnels: dict[str, Tunnel] = {}
        self._wanted_at: dict[str, float] = {}
        # For VMs that are on their way here, whose ports are still their source's.
        self._expected_at: dict[str, float] = {}
        # By server ID.
        self._stalled_at: dict[str, float] = {}
        # The ports that have been sent back to their own service.
        self._sent_back: set[str] = set()
        # How many rounds of tries the thread has finished.
        self._rounds = 0

    def require(self, services: Collection[str]) -> None:
        """Return once there is a stream to each. Raises CannotWire."""

        def lacking() -> list[str]:
            found = {each: self._tunnels.get(each) for each in services}
            return [each for each, tunnel in found.items() if not (tunnel and tunnel.is_joined)]

        def is_decided() -> bool:
            return self._is_closed or not self._wanted_at.keys() & lacking()

        with self._changed:
            self._wanted_at |= dict.fromkeys(services, time.monotonic())
            self._wake()
            if not self._changed.wait_for(is_decided, _OPEN_SECONDS):
                # A slow host may be in the middle of a try, which has the time of any call.
                rounds = self._rounds
                self._wake()
                self._changed.wait_for(
                    lambda: is_decided() or self._rounds > rounds,
                    self._shared.conf.compute.call_timeout,
                )
            for service in lacking():
                tunnel = self._tunnels.get(service)
                problem = tunnel.problem if tunnel else SERVICE_DOWN
                raise CannotWire(f"The host has no tunnel. {problem}")

    def expect(self, services: Collection[str]) -> None:
        with self._changed:
            self._expected_at |= dict.fromkeys(services, time.monotonic())
        self.require(services)

    def watch(self) -> None:
        """Look after the host's tunnelled ports, even if no service has taken them."""
        with self._changed:
            self._wake()

    def review(self) -> None:
        """Look again at which streams are of use, after a port has gone."""
        self._woken.set()

    def close(self) -> None:
        """Stop looking after the tunnels, which stay for the host's next worker to replace."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self.review()

    def _wake(self) -> None:
        self._woken.set()
        if not self._has_thread and not self._is_closed:
            self._has_thread = True
            threads.start(self._serve, name=self._host.name)

    def _serve(self) -> None:
        while not self._is_closed:
            self._woken.clear()
            try:
                channel, pause = self._host.link.connection.channel, self._tend()
                with self._changed:
                    if not (self._wanted_at or self._stalled_at or self._woken.is_set()):
                        self._has_thread = False
                        return
                self._wait(pause, channel)
            except Exception as error:
                LOG.warning("Cannot keep the tunnels of %s: %s", self._host.name, error)
                time.sleep(_OUTAGE_SECONDS)

    def _wait(self, seconds: float, channel: object) -> None:
        """Return early if a stream or the host's link comes or goes."""
        deadline = time.monotonic() + seconds
        glance = _EAGER_GLANCE_SECONDS if seconds <= _RETRY_SECONDS else _GLANCE_SECONDS
        while time.monotonic() < deadline and not self._woken.wait(glance):
            is_new_link = self._host.link.connection.channel is not channel
            if is_new_link or any(each.has_changed for each in self._tunnels.values()):
                return

    def _tend(self) -> float:
        """Return how long nothing will be due."""
        known = self._read()
        for service, tunnel in self._keep_wanted(known).items():
            is_live = service in known.live
            if tunnel.leaks_port(known.bindings, is_live):
                LOG.warning(
                    "Closing the tunnel of %s: the service %s is down, and carries a removed port",
                    self._host.name,
                    service,
                )
                # The next round makes a meeting that the service's relay has no ticket for.
                self._shared.meetings.revoke(tunnel.meeting)
                self._woken.set()
                continue
            tunnel.look()
            if tunnel.is_lost and not is_live and known.live and service in known.used:
                self._displace(tunnel)
            elif not tunnel.is_joined:
                tunnel.remind(is_live)
                tunnel.look()
        with self._changed:
            self._rounds += 1
            self._changed.notify_all()
        self._send_back(known)
        self._show_stalls(known)
        return self._pause(known)

    def _read(self) -> _Records:
        host = self._host
        with self._shared.database.transaction() as connection:
            bindings = port_bindings.find(connection, host_id=host.id)
            live, steady = tunnels.live(connection), tunnels.steady(connection)
            session = tunnels.sessions(connection, [host.id]).get(host.id)
        key = session.key_fingerprint if session and session.epoch == host.record.epoch else None
        tunnelled = [each for each in bindings if each.port.attachment == names.TUNNEL]
        return _Records(tunnelled, live, steady, key if self._shared.conf.tunnel.enabled else None)

    def _keep_wanted(self, known: _Records) -> dict[str, Tunnel]:
        """Have a meeting with each service that is wanted, and with no other."""
        meetings, key, used = self._shared.meetings, known.key_fingerprint, known.used
        with self._changed:
            now, has_servers = time.monotonic(), not self._host.link.report.is_empty
            # A live migration may take hours, and its end may not be heard of here.
            self._expected_at = {
                service: at
                for service, at in self._expected_at.items()
                if service in known.live - used and (has_servers or now - at < _ARRIVAL_SECONDS)
            }
            homes = {each.tunnel_home for each in known.returning if each.tunnel_home}
            self._wanted_at |= dict.fromkeys(used | homes | self._expected_at.keys(), now)
            self._wanted_at = {
                s: at for s, at in self._wanted_at.items() if now - at < _IDLE_SECONDS
            }
            if key is None or self._is_closed:
                # Whether the meetings are over too is for the worker's sweep to say.
                self._tunnels, self._wanted_at = {}, {}
                return {}
            for service in self._tunnels.keys() - self._wanted_at.keys():
                meetings.revoke(self._tunnels.pop(service).meeting)
            for service in self._wanted_at:
                meeting = meetings.open(self._host.id, key, service)
                if service not in self._tunnels or self._tunnels[service].meeting is not meeting:
                    self._tunnels[service] = Tunnel(self._host, meeting)
            return dict(self._tunnels)

    def _displace(self, tunnel: Tunnel) -> None:
        """Move ports off a lapsed service whose stream is gone. Neither is enough alone."""
        service = tunnel.meeting.service
        lost = self._shared.database.run(tunnels.displace, self._host.id, service)
        LOG.warning(
            "Moving %d port(s) of %s from %s, which is down", len(lost), self._host.name, service
        )
        self._shared.meetings.revoke(tunnel.meeting)
        with self._changed:
            # Whoever waits for its stream holds the lock of a server that has to move.
            del self._tunnels[service]
            self._wanted_at.pop(service, None)
            self._changed.notify_all()
        self._on_displaced({each.server_id for each in lost})

    def _send_back(self, known: _Records) -> None:
        """Have ports go back to their own service, once the host has a stream to it."""
        joined = {service for service, each in self._tunnels.items() if each.is_joined}
        ready = [each for each in known.returning if each.tunnel_home in joined]
        if due := {each.server_id for each in ready if each.port_id not in self._sent_back}:
            LOG.info("Moving the ports of %d server(s) of %s back", len(due), self._host.name)
            self._on_displaced(due)
        self._sent_back = {each.port_id for each in ready}

    def _show_stalls(self, known: _Records) -> None:
        now, report = time.monotonic(), self._host.link.report
        causes = {
            each.server_id: cause
            for each in known.bindings
            if report.is_running(each.server_id) and (cause := self._cause_of_stall(each, known))
        }
        self._stalled_at = {each: self._stalled_at.get(each, now) for each in causes}
        lasting = {s: c for s, c in causes.items() if now - self._stalled_at[s] >= _STALL_SECONDS}
        if not self._is_closed:
            self._host.stalls.note(records.StallKind.NETWORK, lasting)

    def _cause_of_stall(self, binding: records.PortBinding, known: _Records) -> str | None:
        tunnel = self._tunnels.get(binding.tunnel_host or "")
        if binding.tap and tunnel and tunnel.is_joined:
            return None
        if not self._shared.conf.tunnel.enabled:
            return "The operator has switched tunnels off."
        if self._host.link.connection.channel is None:
            return "The host has lost its connection to the cloud."
        if not binding.tap:
            return "No tunnel service has taken the port."
        if binding.tunnel_host not in known.live:
            return "The port's tunnel service is down, or its switch passes no frames."
        return "The host's stream to its tunnel service does not open."

    def _pause(self, known: _Records) -> float:
        kept = self._tunnels.values()
        if not all(each.is_joined for each in kept):
            is_hopeful = known.live and self._host.link.connection.channel
            return _RETRY_SECONDS if is_hopeful else _OUTAGE_SECONDS
        if self._stalled_at:
            return _OUTAGE_SECONDS
        is_passing = self._tunnels.keys() != known.used or any(e.awaits_departure for e in kept)
        is_displaced = any(each.tunnel_home in known.live for each in known.bindings)
        return _IDLE_SECONDS if is_passing or is_displaced else _LOOK_SECONDS
