"""The single things that the controller can do. Each is safe to repeat."""

import abc
import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from nova_nested.cloud import placement, rest, servers
from nova_nested.common import names
from nova_nested.common.exceptions import StepFailed
from nova_nested.controller import state
from nova_nested.db import engine, events, hosts, records, zones
from nova_nested.sandbox import claims


@dataclasses.dataclass(frozen=True)
class Step(abc.ABC):
    """One change to the cloud or the records."""

    # The ID of the zone or host that a failure is shown on.
    subject: str

    @abc.abstractmethod
    def run(self, cloud: rest.Cloud, database: engine.Database) -> None: ...


@dataclasses.dataclass(frozen=True)
class CreateAggregate(Step):
    """Make a zone's aggregate. Its availability zone comes with the metadata that hides it."""

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        body = {"aggregate": {"name": names.aggregate_name(self.subject)}}
        cloud.nova.send("POST", "/os-aggregates", body)


class CreateDetails(Step):
    """Make a zone's second aggregate."""

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        body = {"aggregate": {"name": names.details_name(self.subject)}}
        cloud.nova.send("POST", "/os-aggregates", body)


@dataclasses.dataclass(frozen=True)
class SetMetadata(Step):
    """Change the metadata of one of a zone's aggregates."""

    aggregate_id: int
    changes: Mapping[str, str | None]

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        _act(cloud, self.aggregate_id, "set_metadata", metadata=dict(self.changes))


@dataclasses.dataclass(frozen=True)
class Expel(Step):
    """Take a host that was added by hand out of a zone's aggregate."""

    aggregate_id: int
    nova_host: str

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        _act(cloud, self.aggregate_id, "remove_host", host=self.nova_host)


@dataclasses.dataclass(frozen=True)
class DeleteAggregate(Step):
    """Remove one of a zone's aggregates."""

    aggregate_id: int

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        cloud.nova.send("DELETE", f"/os-aggregates/{self.aggregate_id}")


class ForgetZone(Step):
    """Remove the record of a zone that has left the cloud."""

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        database.run(zones.remove, self.subject)


@dataclasses.dataclass(frozen=True)
class Enrol(Step):
    """Put a host in its zone's aggregate. Our middleware maps it to its cell on the way."""

    aggregate_id: int
    aggregate_uuid: str

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        path = names.ENROLMENT_PATH.format(id=self.aggregate_uuid, host_id=self.subject)
        try:
            cloud.nova.send("PUT", path, {})
        except rest.NotFound:
            # The middleware is missing, or leaves the case to Nova, which then says what is wrong.
            _act(cloud, self.aggregate_id, "add_host", host=names.service_name(self.subject))
        placement.add_to_aggregate(cloud, self.subject, self.aggregate_uuid)


class Mirror(Enrol):
    """Copy a membership to Placement, where that has failed before."""

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        placement.add_to_aggregate(cloud, self.subject, self.aggregate_uuid)


class Open(Enrol):
    """Let servers land on a host, once it is sure to be mapped to its cell."""

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        if not self._is_mapped(cloud):
            with contextlib.suppress(rest.Conflict):
                super().run(cloud, database)
            if not self._is_mapped(cloud):
                raise StepFailed(
                    "Nova has not mapped the host to a cell. "
                    "Ask the operator to enable nova-nested's middleware in nova-api."
                )
        placement.set_trait(cloud, self.subject, names.CLOSED_TRAIT, False)

    def _is_mapped(self, cloud: rest.Cloud) -> bool:
        """Nova lists a hypervisor only when its host is mapped. Showing it would call the host."""
        name = names.service_name(self.subject)
        try:
            found = cloud.nova.get(
                "/os-hypervisors", dict[str, Any], hypervisor_hostname_pattern=name
            )
        except rest.NotFound:
            return False
        return bool(found["hypervisors"])


@dataclasses.dataclass(frozen=True)
class Close(Step):
    """Keep new servers off a host."""

    # Of the host's lease. A dead worker's hosts may be back before a pass has closed them all.
    epoch: int

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        with database.transaction() as connection:
            host = hosts.get(connection, self.subject)
        if host and host.epoch == self.epoch:
            placement.set_trait(cloud, self.subject, names.CLOSED_TRAIT, True)


@dataclasses.dataclass(frozen=True)
class SetTrust(Step):
    """Let a host take servers that name no zone, or stop it."""

    trusted: bool

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        placement.set_trait(cloud, self.subject, names.UNTRUSTED_TRAIT, not self.trusted)


@dataclasses.dataclass(frozen=True)
class ForceDown(Step):
    """Mark a host's compute service as forced down."""

    service_id: str

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        database.run(hosts.update, self.subject, fenced=True)
        cloud.nova.send("PUT", f"/os-services/{self.service_id}", {"forced_down": True})


@dataclasses.dataclass(frozen=True)
class LiftForcedDown(Step):
    """Undo ForceDown. Nova refuses until the host has removed its evacuated servers' disks."""

    service_id: str

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        cloud.nova.send("PUT", f"/os-services/{self.service_id}", {"forced_down": False})
        database.run(hosts.update, self.subject, fenced=False)


@dataclasses.dataclass(frozen=True)
class DisableService(Step):
    """Keep servers off a host while a scheduler lacks our filters."""

    service_id: str

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        body = {"status": "disabled", "disabled_reason": state.FILTERS_MISSING}
        cloud.nova.send("PUT", f"/os-services/{self.service_id}", body)


@dataclasses.dataclass(frozen=True)
class EnableService(Step):
    """Enable a compute service that no administrator has disabled."""

    service_id: str

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        cloud.nova.send("PUT", f"/os-services/{self.service_id}", {"status": "enabled"})


@dataclasses.dataclass(frozen=True)
class DeclareLost(Step):
    """The parent is gone: show that on its children, and let Nova delete them unaided."""

    service_id: str

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        for child in servers.on_host(cloud, self.subject):
            servers.act(cloud, child.id, "os-resetState", {"state": "error"})
        cloud.nova.send("PUT", f"/os-services/{self.service_id}", {"forced_down": True})


class Retire(Step):
    """Note that a host which is being reclaimed is to be served no more."""

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        database.run(hosts.update, self.subject, phase=records.Phase.RETIRED)


@dataclasses.dataclass(frozen=True)
class DeleteService(Step):
    """Remove a host's service, and with it the node, provider, mapping and membership."""

    service_id: str

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        # Nova fails on a service without its provider, as an earlier try that was cut short leaves.
        placement.create_if_missing(cloud, self.subject)
        cloud.nova.send("DELETE", f"/os-services/{self.service_id}")


class ForgetHost(Step):
    """Remove what is left of a reclaimed host, and then its record."""

    def run(self, cloud: rest.Cloud, database: engine.Database) -> None:
        # Nova deletes a service even when it fails to delete the provider.
        placement.delete(cloud, self.subject)
        with database.transaction() as connection:
            host = hosts.get(connection, self.subject)
        if host and host.pool_id:
            # Its owner may have given the tag to other servers, so the record counts first.
            tag = names.service_name(host.id)
            tagged = [] if host.parent_id else servers.tagged(cloud, host.project_id, tag)
            for parent_id in filter(None, (host.parent_id, *(each.id for each in tagged))):
                servers.delete(cloud, parent_id)
        database.run(self._remove, host)

    def _remove(self, connection: sa.Connection, host: records.Host | None) -> None:
        if host and not host.dormant:
            events.add(connection, host, "host.gone", "The host has left the zone.")
            events.leave_to_zone(connection, host)
        hosts.remove(connection, self.subject)
        neighbours = hosts.find(connection, zone_id=host.zone_id) if host else []
        for each in filter(claims.quotas_reached, neighbours):
            hosts.touch(connection, id=each.id)


def _act(cloud: rest.Cloud, aggregate_id: int, action: str, **arguments: Any) -> None:
    cloud.nova.send("POST", f"/os-aggregates/{aggregate_id}/action", {action: arguments})
