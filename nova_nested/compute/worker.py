"""The hosts that this process serves, and its leases on them."""

import datetime
import threading
import time
import uuid

import prometheus_client
from oslo_log import log

from nova_nested import notify, pki
from nova_nested.compute import channel as channels
from nova_nested.compute import steward as stewards
from nova_nested.compute import verdicts
from nova_nested.compute.delegation import Delegation
from nova_nested.compute.shared import Shared
from nova_nested.db import hosts, leases, offences, tokens
from nova_nested.protocol import messages, token, wire

LOG = log.getLogger(__name__)

_HOSTS = prometheus_client.Gauge("nested_compute_hosts", "Hosts that this worker serves")
_OFFENCES = prometheus_client.Counter("nested_compute_offences", "Breaches of the protocol")
_POLL_SECONDS = 0.5


class Worker:
    def __init__(self, shared: Shared, name: str) -> None:
        # The same after a restart, so that a worker need not wait for its own leases to run out.
        self.id = str(uuid.uuid5(uuid.NAMESPACE_URL, name))
        self._shared = shared
        self._lifetime: int = shared.conf.compute.lease_lifetime
        self._lock = threading.Lock()
        self._stewards: dict[str, stewards.Steward] = {}
        self._revisions: dict[leases.Lease, int] = {}
        self._renewed_at = 0.0
        self._is_stopping = False
        # When each gateway that is up came.
        self.gateways: dict[object, datetime.datetime] = {}

    def start(self) -> None:
        _HOSTS.set_function(lambda: len(self._stewards))
        with self._shared.database.transaction() as connection:
            leases.forget_worker(connection, self.id)
        self._renew()
        self._shared.wake_controller()

    def join(self, request: messages.Join) -> messages.Credentials | messages.JoinRefused:
        key = pki.requested_key(request.signing_request)
        with self._shared.database.transaction() as connection:
            problem = tokens.redeem(
                connection, request.host_id, token.digest(request.secret), pki.key_fingerprint(key)
            )
            host = hosts.get(connection, request.host_id)
        if problem or host is None:
            problem = problem or messages.JoinProblem.UNKNOWN
            LOG.info("Refused a join as host %s: the token is %s", request.host_id, problem)
            return messages.JoinRefused(problem)
        LOG.info("Host %s has joined", request.host_id)
        self._shared.wake_controller()
        self._shared.notify("host.join", notify.payload(host))
        lifetime = self._shared.conf.pki.certificate_lifetime
        return self._shared.trust.credentials(request.host_id, key, lifetime)

    def problem(self) -> str | None:
        is_late = time.monotonic() - self._renewed_at > self._lifetime / 2
        return "The leases are not being renewed. Check the database." if is_late else None

    def steward_of(self, host_id: str) -> stewards.Steward | None:
        return self._stewards.get(host_id)

    def record_offence(self, host_id: str, offence: str) -> None:
        LOG.warning("Host %s broke the protocol: %s", host_id, offence)
        _OFFENCES.inc()
        options = self._shared.conf.compute
        with self._shared.database.transaction() as connection:
            quarantined = offences.record(
                connection, host_id, offence, options.quarantine_offences, options.quarantine_window
            )
        if quarantined:
            LOG.warning("Host %s is in quarantine", host_id)
            self._shared.notify("host.quarantine", notify.payload(quarantined))
            self._shared.wake_controller()

    def attach(self, channel: channels.Channel) -> stewards.Steward:
        host_id = channel.certificate.host_id
        key = pki.key_fingerprint(channel.certificate.key)
        with self._lock:
            with self._shared.database.transaction() as connection:
                host = hosts.get(connection, host_id, lock=True)
                if refusal := verdicts.refusal(host, channel.certificate):
                    raise refusal
                tokens.spend(connection, host_id, key)
                steward = self._stewards.get(host_id)
                if host and steward is None and not self._is_stopping:
                    lease = leases.acquire(connection, host, self.id)
                    delegation = Delegation.read(connection, host_id)
                    if lease and delegation:
                        steward = stewards.Steward(self._shared, lease, delegation)
            if steward is None or steward.is_leaving:
                raise verdicts.LinkRefused(wire.Close.TRY_AGAIN, "the host is changing workers")
            steward.link.attach(channel)
            if host_id not in self._stewards:
                self._stewards[host_id] = steward
                steward.start()
        steward.wake()
        return steward

    def run(self, stop: threading.Event) -> None:
        """Keep the leases until asked to stop, and then until every steward has finished."""
        while True:
            with self._lock:
                self._is_stopping = stop.is_set()
                everyone = list(self._stewards.values())
            if self._is_stopping and not everyone:
                break
            # Past half the lease's life without a renewal, another worker may soon take over.
            if self._is_stopping or time.monotonic() - self._renewed_at > self._lifetime / 2:
                for steward in everyone:
                    steward.leave()
            try:
                self._keep_leases(everyone)
            except Exception as error:
                LOG.warning("Cannot keep the leases: %s", error)
                if self._is_stopping and not any(each.is_alive() for each in everyone):
                    return
            time.sleep(_POLL_SECONDS)
        with self._shared.database.transaction() as connection:
            leases.forget_worker(connection, self.id)

    def _keep_leases(self, everyone: list[stewards.Steward]) -> None:
        if time.monotonic() - self._renewed_at > self._lifetime / 10:
            self._renew()
        if not everyone:
            return
        finished = [each for each in everyone if not each.is_alive()]
        with self._shared.database.transaction() as connection:
            revisions = leases.revisions(connection, self.id)
            for steward in finished:
                leases.release(connection, steward.lease)
        for steward in everyone:
            if revisions.get(steward.lease) != self._revisions.get(steward.lease, -1):
                steward.review()
        self._revisions = revisions
        if finished:
            with self._lock:
                for steward in finished:
                    del self._stewards[steward.lease.host_id]
            self._shared.wake_controller()

    def _renew(self) -> None:
        started = time.monotonic()
        with self._shared.database.transaction() as connection:
            since = min(list(self.gateways.values()), default=None)
            leases.keep_alive(connection, self.id, self._lifetime, since)
        self._renewed_at = started
