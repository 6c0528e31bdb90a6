"""The thread that looks after one host for as long as this worker holds its lease."""

import dataclasses
import threading
import time
from collections.abc import Callable

import msgspec
import nova.conf
from oslo_config import cfg
from oslo_log import log

from nova_nested import names, pki
from nova_nested.compute import channel as channels
from nova_nested.compute import driver, service
from nova_nested.compute import link as links
from nova_nested.compute.delegation import Delegation
from nova_nested.db import engine, leases, records
from nova_nested.protocol import messages, wire
from nova_nested.sandbox import claims, text

LOG = log.getLogger(__name__)
NOVA = nova.conf.CONF

# However much a host has to say, it is listened to no more often than this.
_REST = 0.5
_RECHECK = 2
_RETRY = 5


@dataclasses.dataclass(frozen=True)
class Shared:
    """What all the stewards of a worker use."""

    conf: cfg.ConfigOpts
    database: engine.Database
    authority: pki.Authority
    wake_controller: Callable[[], None]


class Steward(threading.Thread):
    def __init__(self, shared: Shared, lease: leases.Lease, delegation: Delegation) -> None:
        super().__init__(name=names.service_name(lease.host_id), daemon=True)
        self.lease = lease
        self.link = links.Link(shared.conf.compute.call_timeout)
        self.delegation = delegation
        self.is_leaving = False
        self._shared = shared
        self._woken = threading.Event()
        self._service: service.HostService | None = None
        self._greeted: channels.Channel | None = None
        self._published: object = None
        self._lost_at = time.monotonic()
        self._renew_at = 0.0

    def wake(self) -> None:
        self._woken.set()

    def leave(self) -> None:
        self.is_leaving = True
        self.wake()

    def run(self) -> None:
        try:
            while not self.is_leaving:
                self._woken.clear()
                try:
                    pause = self._tend()
                except (links.HostUnreachable, links.HostFailed) as error:
                    LOG.warning("%s: %s", self.name, error)
                    self.link.close(wire.Close.TRY_AGAIN, "the host did not answer as it should")
                    pause = 0
                except Exception as error:
                    LOG.exception("Cannot serve %s", self.name)
                    self._greeted = None
                    self._note(problem=text.clean(type(error).__name__), connected=False)
                    pause = _RETRY
                time.sleep(_REST)
                self._woken.wait(pause)
        finally:
            self._wind_up()

    def _tend(self) -> float:
        """Do what is due. Return how long nothing will be."""
        self._reload()
        host, channel = self.delegation.host, self.link.channel
        if self.is_leaving or host.contested or not host.may_be_served:
            self.leave()
            return 0
        if channel and pki.key_fingerprint(channel.certificate.key) != host.key_fingerprint:
            channel.close(wire.Close.NOT_DELEGATED, "another key has joined as this host")
            channel = None
        if channel is None:
            return self._outlast_silence()

        self._believe(self.link.refresh())
        running = self._service or self._start_service()
        host = self.delegation.host
        offer = (claims.offers(host), host.facts, self.delegation.zone.prepaid)
        if self._published != offer:
            running.upkeep.publish_resources()
            self._published = offer
        if channel is not self._greeted:
            self._greet(channel, running)
        if time.time() >= self._renew_at:
            self._renew_certificate(channel)
        settled = running.upkeep.sync_power_states()
        return self._renew_at - time.time() if settled else _RECHECK

    def _reload(self) -> None:
        with self._shared.database.transaction() as connection:
            fresh = Delegation.read(connection, self.lease.host_id)
        if fresh is None or fresh.host.epoch != self.lease.epoch:
            self.leave()
        else:
            self.delegation = fresh

    def _believe(self, report: messages.Report) -> None:
        quota = self._shared.conf.quota
        largest = messages.Size(quota.host_vcpus, quota.host_memory_mb, quota.host_disk_gb)
        facts = claims.facts(report, largest)
        if facts != self.delegation.host.facts:
            self._note(facts=facts)
            host = msgspec.structs.replace(self.delegation.host, facts=facts)
            self.delegation = dataclasses.replace(self.delegation, host=host)

    def _start_service(self) -> service.HostService:
        options = self._shared.conf.compute
        virt = driver.NestedDriver(self.link, lambda: self.delegation, options.build_timeout)
        started = service.HostService(self.name, virt, options.builds_per_host)
        try:
            started.start()
        except Exception:
            started.stop()
            raise
        self._service = started
        return started

    def _greet(self, channel: channels.Channel, running: service.HostService) -> None:
        LOG.info("%s is connected", self.name)
        running.speak_up()
        running.upkeep.remove_deleted_servers()
        lifetime = self._shared.conf.pki.certificate_lifetime
        self._renew_at = channel.certificate.expires_at - lifetime / 2
        self._greeted = channel
        self._note(connected=True, problem=None)

    def _renew_certificate(self, channel: channels.Channel) -> None:
        lifetime = self._shared.conf.pki.certificate_lifetime
        credentials = self._shared.authority.certify_host(
            self.lease.host_id, channel.certificate.key, lifetime
        )
        self.link.tell(credentials)
        self._renew_at = credentials.expires_at - lifetime / 2

    def _outlast_silence(self) -> float:
        """Serve on until Nova takes the host for down, and so sends it nothing more."""
        if self._greeted:
            LOG.info("%s is disconnected", self.name)
            self._greeted = None
            self._lost_at = time.monotonic()
            self._note(connected=False)
        if self._service:
            self._service.fall_silent()
        patience = NOVA.service_down_time + NOVA.report_interval
        left: float = self._lost_at + patience - time.monotonic()
        if left <= 0 or not self._service:
            self.leave()
        return left

    def _note(self, **values: object) -> None:
        with self._shared.database.transaction() as connection:
            leases.write(connection, self.lease, **values)
        self._shared.wake_controller()

    def _wind_up(self) -> None:
        """Running operations finish over the link before the lease goes."""
        self.is_leaving = True
        try:
            self._note(connected=False)
            if self.delegation.host.phase is records.Phase.RETIRED and self.link.channel:
                self.link.tell(messages.Release())
        except Exception as error:
            LOG.warning("Could not take leave of %s: %s", self.name, error)
        if not self.delegation.host.may_be_served:
            self.link.close(wire.Close.NOT_DELEGATED, "this host is no longer delegated")
        if self._service:
            self._service.stop()
        self.link.close(wire.Close.TRY_AGAIN, "this worker no longer serves the host")
        LOG.info("%s is no longer served here", self.name)
