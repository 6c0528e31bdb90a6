"""The hosts that this process serves, and its leases on them."""

import itertools
import threading
import time

import prometheus_client
from oslo_log import log

from nova_nested.common import pki, worker_rpc
from nova_nested.common.exceptions import LinkRefused
from nova_nested.common.lease import Watchdog
from nova_nested.compute.host import channel as channels
from nova_nested.compute.host.connection import State
from nova_nested.compute.host.delegation import Delegation
from nova_nested.compute.host.shared import Shared
from nova_nested.compute.servers import execs, meter
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.volumes.export_table import ExportTable
from nova_nested.compute.worker import host_session as sessions
from nova_nested.compute.worker import throttle
from nova_nested.compute.worker.host_service import HostService
from nova_nested.compute.worker.lease_keeper import LeaseKeeper
from nova_nested.db import engine, hosts, leases, tokens
from nova_nested.protocol import messages, wire
from nova_nested.protocol.user_streams import Use
from nova_nested.sandbox import authentication

LOG = log.getLogger(__name__)

_HOSTS = prometheus_client.Gauge("nested_compute_hosts", "Hosts that this worker serves")
_LINKED = prometheus_client.Gauge("nested_compute_hosts_linked", "Those that it is in touch with")
_POLL_SECONDS = 0.5
# Each tick of the clock sees to one of this many shares of the hosts.
_SHARES = 4


class Worker:
    """Starts a session for each host that connects, and frees its lease when that ends."""

    def __init__(self, shared: Shared, volume_exports: ExportTable, dog: Watchdog) -> None:
        self.id = shared.streams.worker_id
        self.shared, self.volume_exports = shared, volume_exports
        self.lease_keeper = LeaseKeeper(shared, self.id, dog)
        self._dog = dog
        self._throttles = throttle.Throttles.new()
        self._lock = threading.Lock()
        self._sessions: dict[str, sessions.HostSession] = {}
        self._revisions: dict[leases.Lease, int] = {}
        # The sessions, and the summary of their records, when those were last read.
        self._seen: object = None
        self._is_stopping = False
        self._shares = itertools.cycle(range(_SHARES))

    def start(self) -> None:
        _HOSTS.set_function(lambda: len(self._sessions))
        _LINKED.set_function(
            lambda: sum(s.connection.state is State.CONNECTED for s in [*self._sessions.values()])
        )
        self.lease_keeper.start()
        self.shared.wake_controller()

    def session_of(self, host_id: str) -> sessions.HostSession | None:
        return self._sessions.get(host_id)

    def beating(self) -> dict[str, HostService]:
        """The services that Nova is to take for up, by their names."""
        self._dog.check()
        sessions = list(self._sessions.values())
        return {each.name: service for each in sessions if (service := each.beating_service)}

    @property
    def host_count(self) -> int:
        return len(self._sessions)

    def open_exec(self, host_id: str, server_id: str, use: Use = Use.EXEC) -> messages.Ticket | str:
        session = self.session_of(host_id)
        return execs.issue(session.host if session else None, server_id, use)

    def measure(self, servers: worker_rpc.ServersByHost) -> dict[str, worker_rpc.Reading]:
        sessions = {self.session_of(host_id): ids for host_id, ids in servers.items()}
        return meter.read_all({each.host.meter: ids for each, ids in sessions.items() if each})

    def look_at_moves_soon(self, host_id: str) -> None:
        if session := self.session_of(host_id):
            session.look_at_moves_soon()

    @engine.retry_on_deadlock
    def attach(self, channel: channels.Channel) -> sessions.HostSession:
        host_id = channel.certificate.host_id
        key = pki.key_fingerprint(channel.certificate.key)
        with self._lock:
            with self.shared.database.transaction() as connection:
                host = hosts.get(connection, host_id, lock=True)
                if refusal := authentication.refusal(host, channel.certificate):
                    raise refusal
                tokens.spend(connection, host_id, key)
                session = self._sessions.get(host_id)
                if host and session is None and not self._is_stopping:
                    lease = leases.acquire(connection, host, self.id)
                    delegation = Delegation.read(connection, host_id)
                    if lease and delegation:
                        served = ServedHost(self.shared, self.volume_exports, delegation)
                        session = sessions.HostSession(served, lease, self._throttles)
            if session is None or session.is_leaving:
                raise LinkRefused(wire.Close.TRY_AGAIN, "the host is changing workers")
            session.connection.attach(channel)
            if host_id not in self._sessions:
                self._sessions[host_id] = session
                session.start()
        session.wake()
        return session

    def run(self, stop: threading.Event) -> None:
        """Keep the leases until asked to stop, and then until every session has finished."""
        while True:
            with self._lock:
                self._is_stopping = stop.is_set()
                everyone = list(self._sessions.values())
            if self._is_stopping and not everyone:
                break
            for session in everyone if self._is_stopping else ():
                session.leave()
            try:
                self.keep_leases(everyone)
            except Exception as error:
                LOG.warning("Cannot keep the leases: %s", error)
                if self._is_stopping and not any(each.is_alive() for each in everyone):
                    return
            time.sleep(_POLL_SECONDS)
        self.lease_keeper.resign()

    @engine.retry_on_deadlock
    def keep_leases(self, everyone: list[sessions.HostSession]) -> None:
        if not everyone:
            return
        finished = [each for each in everyone if not each.is_alive()]
        with self.shared.database.transaction() as connection:
            seen = everyone, leases.summary(connection, self.id)
            if seen == self._seen and not finished:
                return
            revisions = leases.revisions(connection, self.id)
            for session in finished:
                leases.release(connection, session.lease)
        for session in everyone:
            if revisions.get(session.lease) != self._revisions.get(session.lease, -1):
                session.review()
        self._revisions, self._seen = revisions, seen
        if finished:
            with self._lock:
                for session in finished:
                    del self._sessions[session.lease.host_id]
            self.shared.wake_controller()

    def tick(self) -> None:
        """Advance the one clock for the heartbeats and periodic tasks of all the hosts."""
        self._dog.check()
        now = time.monotonic()
        for session in list(self._sessions.values())[next(self._shares) :: _SHARES]:
            session.pass_time(now)
