"""The hosts that this process serves, and its leases on them."""

import datetime
import threading
import time
import uuid

import prometheus_client
from oslo_log import log

from nova_nested import notify, pki, watchdog
from nova_nested.compute import channel as channels
from nova_nested.compute import steward as stewards
from nova_nested.compute import turnstile, verdicts
from nova_nested.compute.delegation import Delegation
from nova_nested.compute.shared import Shared
from nova_nested.db import hosts, leases, offences, tokens
from nova_nested.protocol import messages, token, wire

LOG = log.getLogger(__name__)

_HOSTS = prometheus_client.Gauge("nested_compute_hosts", "Hosts that this worker serves")
_LINKED = prometheus_client.Gauge("nested_compute_hosts_linked", "Those that it is in touch with")
_OFFENCES = prometheus_client.Counter("nested_compute_offences", "Breaches of the protocol")
_POLL_SECONDS = 0.5


class Worker:
    def __init__(self, shared: Shared, name: str, dog: watchdog.Watchdog) -> None:
        # The same after a restart, so that a worker need not wait for its own leases to run out.
        self.id = str(uuid.uuid5(uuid.NAMESPACE_URL, name))
        self._shared = shared
        self._dog = dog
        self._entrance = turnstile.Turnstile(4, longest_stay=10)
        self._workshop = turnstile.Turnstile(2, longest_stay=3, after=self._entrance)
        self._lifetime: int = shared.conf.compute.lease_lifetime
        self._lock = threading.Lock()
        self._stewards: dict[str, stewards.Steward] = {}
        self._revisions: dict[leases.Lease, int] = {}
        self._renewed_at = 0.0
        self._renewing = threading.Lock()
        self._is_stopping = self._has_resigned = False
        # When each gateway that is up came.
        self.gateways: dict[object, datetime.datetime] = {}

    def start(self) -> None:
        _HOSTS.set_function(lambda: len(self._stewards))
        _LINKED.set_function(lambda: sum(s.presence.is_linked for s in [*self._stewards.values()]))
        with self._shared.database.transaction() as connection:
            leases.forget_worker(connection, self.id)
        self._renew()
        self._shared.wake_controller()
        for work in (self._renew_forever, self._keep_time):
            threading.Thread(target=work, daemon=True).start()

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

    def suspect(self, host_id: str) -> None:
        if steward := self.steward_of(host_id):
            steward.suspect()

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
                        steward = stewards.Steward(
                            self._shared, lease, delegation, self._entrance, self._workshop
                        )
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
            for steward in everyone if self._is_stopping else ():
                steward.leave()
            try:
                self.keep_leases(everyone)
            except Exception as error:
                LOG.warning("Cannot keep the leases: %s", error)
                if self._is_stopping and not any(each.is_alive() for each in everyone):
                    return
            time.sleep(_POLL_SECONDS)
        with self._renewing, self._shared.database.transaction() as connection:
            self._has_resigned = True
            leases.forget_worker(connection, self.id)

    def keep_leases(self, everyone: list[stewards.Steward]) -> None:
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

    def _keep_time(self) -> None:
        """One clock for the heartbeats and periodic tasks of all the hosts."""
        while True:
            time.sleep(_POLL_SECONDS)
            self._dog.check()
            now = time.monotonic()
            for steward in list(self._stewards.values()):
                steward.pass_time(now)

    def _renew_forever(self) -> None:
        while True:
            time.sleep(min(self._lifetime / 10, 2))
            try:
                with self._renewing:
                    if not self._has_resigned:
                        self._renew()
            except Exception as error:
                LOG.warning("Cannot renew the leases: %s", error)

    def _renew(self) -> None:
        self._dog.check()
        started = time.monotonic()
        with self._shared.database.transaction() as connection:
            since = min(list(self.gateways.values()), default=None)
            leases.keep_alive(connection, self.id, self._lifetime, since)
        self._dog.feed(started)
        self._renewed_at = started
