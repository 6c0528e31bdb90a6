"""The thread that looks after one host for as long as this worker holds its lease."""

import dataclasses
import threading
import time

import msgspec
import nova.conf
from nova.compute import vm_states
from oslo_log import log

from nova_nested import names
from nova_nested.budget import Budget
from nova_nested.compute import channel as channels
from nova_nested.compute import driver, ports, presence, service, verdicts
from nova_nested.compute import link as links
from nova_nested.compute.delegation import Delegation
from nova_nested.compute.shared import Shared
from nova_nested.compute.turnstile import Turnstile
from nova_nested.db import hosts, leases, quotas, records
from nova_nested.protocol import messages, wire
from nova_nested.sandbox import claims, text

LOG = log.getLogger(__name__)
NOVA = nova.conf.CONF

# However much a host has to say, it is listened to no more often than this.
_REST = 0.5
_RECHECK = 2
_RETRY = 5
_MOVE_RECHECK = 4
_REMOVAL_RETRY = 60
# How often Nova's view of the servers' power is checked without cause.
_ROUTINE = 600
# What a host says makes work for the conductor, Placement and the controller, which all hosts
# share. A look at its servers is cheap. A new connection or a new size is not.
_ATTENTION_PER_SECOND, _ATTENTION_BURST = 0.5, 240
_LOOK_COST, _REPAIR_COST, _NEWS_COST = 1, 4, 30


class Steward(threading.Thread):
    def __init__(
        self,
        shared: Shared,
        lease: leases.Lease,
        delegation: Delegation,
        entrance: Turnstile,
        workshop: Turnstile,
    ) -> None:
        """A returning host does its cheap work at `entrance`, and its dear work in `workshop`."""
        super().__init__(name=names.service_name(lease.host_id), daemon=True)
        self.lease = lease
        self.link = links.Link(shared.conf.compute.call_timeout)
        self.ports = ports.HostPorts(shared, self.link, lease.host_id)
        self.presence = presence.Presence(shared, lease, self.link)
        self.delegation = delegation
        self.is_leaving = self._is_gone_for_good = False
        self._shared = shared
        self._entrance, self._workshop = entrance, workshop
        self._woken = threading.Event()
        self._service: service.HostService | None = None
        self._greeted: channels.Channel | None = None
        self._published: object = None
        self._weighed: tuple[messages.Report | None, int] = (None, 0)
        self._attention = Budget(_ATTENTION_PER_SECOND, _ATTENTION_BURST)
        self._lost_at = time.monotonic()
        self._renew_at = 0.0
        self._moves_at = 0.0
        self._has_moves = False
        self._strangers: set[str] = set()

    def wake(self) -> None:
        self._woken.set()

    def review(self) -> None:
        """The records have changed. Cut the link from here: this thread may be stalled on it."""
        with self._shared.database.transaction() as connection:
            host = hosts.get(connection, self.lease.host_id)
        self._cut_if_refused(host)
        # The controller touches the record when the other host of a move is given up.
        self._moves_at = 0 if self._strangers or self._has_moves else self._moves_at
        self.wake()

    def suspect(self) -> None:
        """A move to or from the host is under way, and might halt."""
        self._moves_at = min(self._moves_at, time.monotonic() + _MOVE_RECHECK)
        self.wake()

    def pass_time(self, now: float) -> None:
        if self._service:
            self._service.pass_time(now)

    def note_clone(self) -> None:
        LOG.warning("A second machine has the key of %s", self.name)
        self._note(clone_seen_at=records.now())

    def leave(self) -> None:
        self.is_leaving = True
        self.wake()

    def run(self) -> None:
        try:
            while not self.is_leaving:
                self._woken.clear()
                pause = self.step()
                time.sleep(_REST)
                self._woken.wait(pause)
        finally:
            self._wind_up()

    def step(self) -> float:
        """Do what is due. Return how long nothing will be."""
        try:
            return self._tend()
        except (links.HostUnreachable, links.HostFailed) as error:
            LOG.warning("%s: %s", self.name, error)
            self.link.close(wire.Close.TRY_AGAIN, "the host did not answer as it should")
            return 0
        except Exception as error:
            LOG.exception("Cannot serve %s", self.name)
            self._greeted = None
            self.presence.withdraw(problem=text.clean(type(error).__name__))
            return _RETRY

    def _tend(self) -> float:
        self._reload()
        host, channel = self.delegation.host, self.link.channel
        if host.contested and channel and channel.wait_for_response():
            self.note_clone()
            self._note(contested=False)
        elif self.is_leaving or host.contested or not host.may_be_served:
            self.leave()
            return 0
        if channel is None or self._cut_if_refused(host):
            return self._outlast_silence()
        is_new = channel is not self._greeted
        is_back = not is_new and not channel.is_quiet and not self.presence.is_shown
        if wait := self._pay(_NEWS_COST if is_new or is_back else _LOOK_COST):
            return wait
        report = self.link.refresh()
        if is_new or self._service is None:
            pause = self._greet(channel, report)
        elif wait := self._believe(report, is_paid=False):
            return wait
        else:
            self._publish(self._service.started())
            if is_back:
                self.presence.show(channel)
            pause = self._keep_up(self._service.started())
        if time.time() >= self._renew_at or host.trust_digest != self._shared.trust.digest:
            self._renew_certificate(channel)
        return min(pause, self._renew_at - time.time())

    def _keep_up(self, running: service.Started) -> float:
        servers = running.upkeep.servers()
        is_settled = running.upkeep.restore_records(servers, lambda: not self._pay(_REPAIR_COST))
        is_settled &= running.upkeep.sync_power_states(servers, lambda: not self._pay(_NEWS_COST))
        placed = {each.uuid for each in servers}
        self._has_moves = any(each.vm_state == vm_states.RESIZED for each in servers)
        pause = running.upkeep.sync_ports()
        strangers = running.cleaner.strangers(placed)
        if not strangers <= self._strangers or running.compute.driver.guests.has_debts:
            self._moves_at = min(self._moves_at, time.monotonic() + _MOVE_RECHECK)
        self._strangers = strangers
        if time.monotonic() >= self._moves_at:
            self._see_to_moves(running, placed)
        return min(_ROUTINE if is_settled else _RECHECK, pause, self._moves_at - time.monotonic())

    def _see_to_moves(self, running: service.Started, placed: set[str]) -> None:
        self._moves_at, pause = float("inf"), float(_MOVE_RECHECK)
        self._strangers = running.cleaner.strangers(placed)
        try:
            is_settled, outcome = running.moves.look(), running.cleaner.clean(placed)
            if outcome.shown != self.delegation.host.leftovers:
                self._note(leftovers=outcome.shown)
            if is_settled and not outcome.is_waiting:
                pause = _ROUTINE if self._strangers or outcome.shown else float("inf")
                pause = _REMOVAL_RETRY if outcome.shown and outcome.shown.not_removed else pause
        finally:
            self._moves_at = min(self._moves_at, time.monotonic() + pause)

    def _pay(self, cost: int) -> float:
        """Return how long the host has to wait, if it cannot afford this now."""
        return 0 if self._attention.spend(cost) else self._attention.seconds_until(cost) + _REST

    def _cut_if_refused(self, host: records.Host | None) -> bool:
        channel, report = self.link.channel, self.link.report
        refusal = verdicts.refusal(host, channel.certificate) if channel else None
        if channel is None or refusal is None:
            return False
        is_reclaimed = host is None or host.phase is not records.Phase.DELEGATED
        if is_reclaimed and report and not report.servers and not report.aside:
            # Not waited for: an honest agent wipes itself whether or not the link lasts.
            channel.call(messages.Release())
        self.link.bar(refusal.code, str(refusal))
        return True

    def _reload(self) -> None:
        with self._shared.database.transaction() as connection:
            fresh = Delegation.read(connection, self.lease.host_id)
        self._is_gone_for_good = fresh is None or fresh.host.phase is records.Phase.RETIRED
        if fresh is None or fresh.host.epoch != self.lease.epoch:
            self.leave()
        else:
            self.delegation = fresh

    def _believe(self, report: messages.Report, is_paid: bool) -> float:
        """Record what the host says it is. Return how long it has to wait, if it has to."""
        host, shared = self.delegation.host, self._shared
        claim = msgspec.structs.replace(report, servers={}, aside=(), damaged=())
        if (claim, host.revision) == self._weighed:
            return 0
        # A host may always close itself at once. Opening again is news.
        before = self._weighed[0]
        is_closing = before and claim == msgspec.structs.replace(before, disk_pressure=True)
        if not is_paid and claim != before and not is_closing and (wait := self._pay(_NEWS_COST)):
            return wait
        with quotas.held(shared.database, shared.conf, host.project_id) as (connection, quota):
            others = (h for h in hosts.find(connection, zone_id=host.zone_id) if h.id != host.id)
            facts = claims.facts(report, claims.room(quota, others))
            leases.write(connection, self.lease, facts=facts)
        self._weighed = (claim, host.revision)
        if facts != host.facts:
            shared.wake_controller()
            host = msgspec.structs.replace(host, facts=facts)
            self.delegation = dataclasses.replace(self.delegation, host=host)
        return 0

    def _greet(self, channel: channels.Channel, report: messages.Report) -> float:
        LOG.info("%s is connected", self.name)
        with self._entrance.passing():
            self._believe(report, is_paid=True)
            if self._service is None:
                virt = driver.NestedDriver(
                    self._shared, self.link, self.ports, lambda: self.delegation
                )
                self._service = service.HostService(self.name, self.lease.epoch, virt)
            self._service.listen()
            self._service.speak_up()
            # In a crowd, a host that Nova knows takes servers while it waits for the rest.
            is_known = self.delegation.host.status is not records.Status.PENDING
            if is_known and (self._entrance.is_crowded or self._workshop.is_crowded):
                self.presence.show(channel)
        self._greeted = channel
        lifetime = self._shared.conf.pki.certificate_lifetime
        self._renew_at = channel.certificate.expires_at - lifetime / 2
        with self._workshop.passing():
            if self.is_leaving:
                return 0
            running = self._service.started()
            self._publish(running)
            placed = {each.uuid for each in running.upkeep.servers()}
            self.ports.doubt(placed)
            self._see_to_moves(running, placed)
            self.presence.show(channel)
            return self._keep_up(running)

    def _publish(self, running: service.Started) -> None:
        host = self.delegation.host
        offer = (claims.offers(host), host.facts, self.delegation.zone.prepaid)
        if self._published != offer:
            running.upkeep.publish_resources()
            self._published = offer

    def _renew_certificate(self, channel: channels.Channel) -> None:
        lifetime = self._shared.conf.pki.certificate_lifetime
        credentials = self._shared.trust.credentials(
            self.lease.host_id, channel.certificate.key, lifetime
        )
        self.link.tell(credentials)
        self._renew_at = credentials.expires_at - lifetime / 2
        self._note(trust_digest=self._shared.trust.digest)

    def _outlast_silence(self) -> float:
        """Serve on until Nova takes the host for down, and so sends it nothing more."""
        if self._greeted:
            LOG.info("%s is disconnected", self.name)
            self._greeted = None
            self._lost_at = time.monotonic()
        self.presence.check()
        if self._service:
            self._service.fall_silent()
        patience = NOVA.service_down_time + NOVA.report_interval
        left: float = self._lost_at + patience - time.monotonic()
        if left <= 0 or not self._service:
            self.leave()
        if left <= 0 and self._service and self.delegation.host.phase is records.Phase.DELEGATED:
            with self._workshop.passing():
                self._service.started().upkeep.show_disconnection()
        return left

    def _note(self, **values: object) -> None:
        with self._shared.database.transaction() as connection:
            leases.write(connection, self.lease, **values)
        self._shared.wake_controller()

    def _wind_up(self) -> None:
        """Running operations finish over the link before the lease goes."""
        self.is_leaving = True
        self.presence.withdraw()
        if self.link.channel is None:
            self.link.bar(wire.Close.TRY_AGAIN, "the host is changing workers")
        self._cut_if_refused(self.delegation.host)
        try:
            if self._service:
                self._service.stop(is_for_good=self._is_gone_for_good)
        except Exception:
            LOG.exception("Could not stop the service of %s", self.name)
        self.link.close(wire.Close.TRY_AGAIN, "this worker no longer serves the host")
        LOG.info("%s is no longer served here", self.name)
