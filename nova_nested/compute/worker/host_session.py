"""The thread that looks after one host for as long as this worker holds its lease."""

import threading
import time

import nova.conf
from oslo_log import log

from nova_nested.common import executor
from nova_nested.compute.exceptions import HostError
from nova_nested.compute.host.channel import Channel
from nova_nested.compute.host.connection import State
from nova_nested.compute.host.delegation import Delegation
from nova_nested.compute.ports import publishers
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.worker.agent_upgrade import AgentUpgrade
from nova_nested.compute.worker.capacity import Capacity
from nova_nested.compute.worker.certificates import CertificateRenewer
from nova_nested.compute.worker.host_service import HostService
from nova_nested.compute.worker.presence import Presence
from nova_nested.compute.worker.reconciler import Reconciler
from nova_nested.compute.worker.throttle import Throttles
from nova_nested.db import hosts, leases, records
from nova_nested.protocol import messages, wire
from nova_nested.sandbox import authentication, text
from nova_nested.sandbox.host_report import HostReport
from nova_nested.sandbox.rate_limit import RateLimit, Work

LOG = log.getLogger(__name__)
NOVA = nova.conf.CONF

# However much a host has to say, it is listened to no more often than this.
_REST = 0.5
_RETRY = 5


class HostSession(threading.Thread):
    """Acts on the state of a host's connection: sets the host up, keeps it up, and lets it go."""

    def __init__(self, host: ServedHost, lease: leases.Lease, throttles: Throttles) -> None:
        super().__init__(name=host.name, daemon=True)
        self.host, self.lease, self.connection = host, lease, host.link.connection
        self.presence = Presence(host, lease)
        self.is_leaving = self._is_gone_for_good = False
        self._throttles = throttles
        self._rate_limit = RateLimit()
        self._capacity = Capacity(host, lease)
        self._certificates = CertificateRenewer(host, self.presence)
        self._upgrade = AgentUpgrade(host)
        self._reconciler = Reconciler(host, self.presence, self._rate_limit)
        self._service: HostService | None = None
        # What the last step that went through has dealt with, and when it began.
        self._settled: tuple[HostReport, int, float] | None = None

    def wake(self) -> None:
        self.host.woken.set()

    def review(self) -> None:
        """Act on changed records. The caller cuts the link, on which this thread may stall."""
        with self.host.shared.database.transaction() as connection:
            record = hosts.get(connection, self.host.id)
        self._cut_if_refused(record)
        self._reconciler.note_new_record()
        self.wake()

    def look_at_moves_soon(self) -> None:
        """Have the host's moves looked at soon, since one is under way and might get stuck."""
        self._reconciler.look_at_moves_soon()
        self.wake()

    @property
    def beating_service(self) -> HostService | None:
        """The service to send heartbeats for. None without a link, so that Nova sees it down."""
        return self._service if not self.is_leaving and self.connection.channel else None

    def pass_time(self, now: float) -> None:
        if service := self.beating_service:
            service.pass_time(now)

    def note_loss(self) -> None:
        """Note that a link ended, maybe long ago. A host that is back has been seen to."""
        try:
            self.presence.check()
        finally:
            if self.connection.channel is None:
                self.wake()

    def note_clone(self) -> None:
        LOG.warning("A second machine has the key of %s", self.name)
        self.presence.write(clone_seen_at=records.now())

    def leave(self) -> None:
        self.is_leaving = True
        self.wake()

    def run(self) -> None:
        try:
            while not self.is_leaving:
                self.host.woken.clear()
                # A thread that has been deep in Nova keeps that stack, and a cache of the heap.
                pause = executor.Executor(1).submit(self.step).result()
                time.sleep(_REST)
                self.host.woken.wait(pause)
        finally:
            self._wind_up()

    def step(self) -> float:
        """Do what is due. Return how long nothing will be."""
        try:
            return self._tend()
        except HostError as error:
            LOG.warning("%s: %s", self.name, error)
            self.connection.close(wire.Close.TRY_AGAIN, "the host did not answer as it should")
            return 0
        except Exception as error:
            LOG.exception("Cannot serve %s", self.name)
            self._settled = None
            self.presence.withdraw(problem=text.clean(type(error).__name__))
            return _RETRY

    def _tend(self) -> float:
        with self._throttles.routine.passing():
            self._reload()
        record, (state, channel) = self.host.record, self.connection.look()
        if record.contested and channel and channel.wait_for_response():
            self.note_clone()
            self.presence.write(contested=False)
        elif self.is_leaving or record.contested or not record.may_be_served:
            self.leave()
            return 0
        if channel is None or self._cut_if_refused(record):
            return self._outlast_silence()
        is_new = state in (State.CONNECTING, State.STALLED)
        is_news = is_new or state is State.RETURNING
        if wait := self._rate_limit.delay(Work.NEWS if is_news else Work.LOOK_AT_SERVERS):
            return wait
        began, report = time.monotonic(), self.host.link.refresh()
        settled, self._settled = self._settled, None
        if is_new and settled and self._is_as_it_was(report, *settled):
            self._certificates.note(channel.certificate)
            self.presence.show(channel)
            pause = self._reconciler.seconds_until_due()
        elif is_new or self._service is None:
            pause = self._set_up(channel, report)
        elif self._capacity.is_news(report) and (wait := self._rate_limit.delay(Work.NEWS)):
            return wait
        else:
            with self._throttles.routine.passing():
                self._capacity.record(report)
                self._capacity.publish(self._service.started().servers)
                if state is State.RETURNING:
                    self.presence.show(channel)
                pause = self._reconciler.run(self._service.started())
        self._settled = report, record.revision, began
        publishers.limit(self.host)
        self._certificates.renew_if_due(channel.certificate)
        if self._service:
            pause = min(pause, self._upgrade.send_if_due(self._service))
            pause = min(pause, self._service.tend_late_builds())
        return min(pause, self._certificates.seconds_until_due())

    def _is_as_it_was(self, report: HostReport, last: HostReport, revision: int, at: float) -> bool:
        """Whether a host has returned unchanged. It then needs only a heartbeat, sent here."""
        service, is_same = self._service, (report, self.host.record.revision) == (last, revision)
        if not is_same or service is None or not service.is_idle_since(at):
            return False
        with self._throttles.registering.passing():
            return service.start_heartbeats()

    def _set_up(self, channel: Channel, report: HostReport) -> float:
        LOG.info("%s is connected", self.name)
        self._certificates.note(channel.certificate)
        with self._throttles.registering.passing():
            self._capacity.record(report)
            self._service = self._service or HostService(self.host, self.lease.epoch)
            self._service.listen()
            self._service.start_heartbeats()
            # In a crowd, a host that Nova knows takes servers while it waits for the rest.
            is_known = self.host.record.status is not records.Status.PENDING
            if is_known and (
                self._throttles.registering.is_crowded or self._throttles.starting.is_crowded
            ):
                self.presence.show(channel)
        with self._throttles.starting.passing():
            if self.is_leaving:
                return 0
            running = self._service.started()
            self._capacity.publish(running.servers)
            self._reconciler.start_over(running)
            self.presence.show(channel)
            return self._reconciler.run(running)

    def _cut_if_refused(self, record: records.Host | None) -> bool:
        channel = self.connection.channel
        refusal = authentication.refusal(record, channel.certificate) if channel else None
        if channel is None or refusal is None:
            return False
        is_reclaimed = record is None or record.phase is not records.Phase.DELEGATED
        if is_reclaimed and self.host.link.report.is_empty:
            # Not waited for: an honest agent wipes itself whether or not the link lasts.
            channel.call(messages.Release())
        self.connection.refuse(wire.Close(refusal.code), str(refusal))
        self.host.shared.streams.cut(self.host.id)
        self.host.shared.meetings.revoke_all(self.host.id)
        return True

    def _reload(self) -> None:
        with self.host.shared.database.transaction() as connection:
            fresh = Delegation.read(connection, self.host.id)
        self._is_gone_for_good = fresh is None or fresh.host.phase is records.Phase.RETIRED
        if fresh is None or fresh.host.epoch != self.lease.epoch:
            self.leave()
        else:
            self.host.delegation = fresh

    def _outlast_silence(self) -> float:
        """Serve on until Nova takes the host for down, and so sends it nothing more."""
        self.presence.check()
        left: float = NOVA.service_down_time + NOVA.report_interval - self.connection.seconds_lost
        if left <= 0 and self._service and self.host.record.phase is records.Phase.DELEGATED:
            with self._throttles.starting.passing():
                # In a crowd, the host may have come back while this waited.
                if self.connection.channel is None:
                    self.leave()
                    self._service.started().servers.show_disconnection()
        elif left <= 0 or not self._service:
            self.leave()
        return left

    def _wind_up(self) -> None:
        """Running operations finish over the link before the lease goes."""
        self.is_leaving = True
        self.presence.withdraw()
        if self.connection.channel is None:
            self.connection.refuse(wire.Close.TRY_AGAIN, "the host is changing workers")
        self._cut_if_refused(self.host.record)
        try:
            if self._service:
                self._service.stop(is_for_good=self._is_gone_for_good)
        except Exception:
            LOG.exception("Could not stop the service of %s", self.name)
        self.connection.close(wire.Close.TRY_AGAIN, "this worker no longer serves the host")
        self.host.ports.tunnels.close()
        self.host.shared.streams.cut(self.host.id)
        self.host.volumes.leave()
        LOG.info("%s is no longer served here", self.name)
