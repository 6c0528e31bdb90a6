"""Passing what a host says of its size on to the records, Nova and Placement."""

import dataclasses

import msgspec

from nova_nested.compute.host.context import HostContext
from nova_nested.compute.servers.server_sync import ServerSync
from nova_nested.db import engine, hosts, leases, quotas
from nova_nested.sandbox import claims
from nova_nested.sandbox.host_report import HostReport


class Capacity:
    """One host's inventory, written only when it has changed."""

    def __init__(self, host: HostContext, lease: leases.Lease) -> None:
        self._host, self._lease = host, lease
        # The report that was last recorded, and the revision of the host's record by then.
        self._recorded, self._revision = HostReport(), -1
        self._published: object = None

    def is_news(self, report: HostReport) -> bool:
        return report.is_news_since(self._recorded)

    @engine.retry_on_deadlock
    def record(self, report: HostReport) -> None:
        host, shared = self._host.record, self._host.shared
        if (report.machine, host.revision) == (self._recorded.machine, self._revision):
            return
        with quotas.held(shared.database, shared.conf, host.project_id) as (connection, quota):
            others = [h for h in hosts.offering(connection, host.zone_id) if h.id != host.id]
            facts = report.facts(claims.room(quota, others))
            leases.write(connection, self._lease, facts=facts)
            changed = msgspec.structs.replace(host, facts=facts)
            if claims.has_shrunk(host, changed):
                for each in filter(claims.quotas_reached, others):
                    hosts.touch(connection, id=each.id)
        self._recorded, self._revision = report, host.revision
        if facts != host.facts:
            shared.wake_controller()
            self._host.delegation = dataclasses.replace(self._host.delegation, host=changed)

    def publish(self, servers: ServerSync) -> None:
        host = self._host.record
        # The room changes with each neighbour, and counts only as far as it changes the offers.
        facts = host.facts and msgspec.structs.replace(host.facts, room=None)
        prepaid = self._host.delegation.zone.prepaid
        offer = (claims.offers(host), facts, prepaid, host.members_may_publish, host.is_standby)
        if self._published != offer:
            servers.publish_resources()
            self._published = offer
