"""Nova's compute manager for one delegated host."""

import contextlib
import datetime
import functools
from typing import Any

from nova import objects
from nova.compute import task_states

from nova_nested.cloud import cinder
from nova_nested.common import names, workloads
from nova_nested.common.exceptions import Unusable
from nova_nested.compute.delegation import Delegation
from nova_nested.compute.exceptions import Refused
from nova_nested.compute.manager import member_quota
from nova_nested.compute.migration import peer_rpc
from nova_nested.compute.nova_compat import live_migrations, network
from nova_nested.compute.served_host import ServedHost
from nova_nested.compute.vif import handover
from nova_nested.compute.virt import driver as drivers
from nova_nested.compute.virt import hardware
from nova_nested.compute.volume import host_volumes
from nova_nested.db import hosts, members, records
from nova_nested.sandbox import admission


class NestedManager(live_migrations.LiveMigratingManager):
    """One host's manager. Every public method is open to RPC, so ours are on other classes."""

    def __init__(self, served: ServedHost, since: datetime.datetime) -> None:
        super().__init__(drivers.NestedDriver(served), served.name, served.guests.builds, since)
        self.served = served
        services = functools.partial(handover.tunnel_services, served.shared)
        self.network_api = network.NetworkApi(services, served.locks)

    def _attachments(self, mapping: Any) -> dict[str, str]:
        found = cinder.attachments(self.served.shared.cloud, mapping.instance_uuid)
        return {each.id: each.status for each in found if each.volume_id == mapping.volume_id}

    def _is_safe_to_revert(self, context: Any, migration: Any) -> bool:
        server_id = migration.instance_uuid
        if not self.served.guests.has(server_id):
            return True
        return peer_rpc.has_old_disk(context, migration.source_compute, server_id)

    def _admit(
        self,
        instance: Any,
        request_spec: Any,
        image: Any,
        source: str | None = None,
        mappings: Any = None,
    ) -> contextlib.AbstractContextManager[None]:
        image_meta = objects.ImageMeta.from_dict(image) if image else instance.image_meta
        named = request_spec is not None and "availability_zone" in request_spec
        with self.served.shared.database.transaction() as connection:
            delegation = Delegation.read(connection, self.served.id)
            source_id = names.host_id_of(source)
            left = hosts.get(connection, source_id) if source_id else None
            zone_id = self.served.delegation.zone.id
            member = members.get(connection, zone_id, instance.project_id)
        if delegation is None:
            raise Refused("The chosen host is no longer delegated.")
        applicant = admission.Applicant(
            server_id=instance.uuid,
            project_id=instance.project_id,
            requested_zone=request_spec.availability_zone if named else None,
            workload=workloads.Workload.of_image(image_meta),
            is_member=bool(member and member.status is records.MemberStatus.ACCEPTED),
            source_zone_id=left.zone_id if left else source and "",
            is_staying=source == self.host,
            user_data=instance.user_data,
        )
        reason = admission.refusal(applicant, delegation.zone, delegation.host, delegation.parents)
        if reason:
            raise Refused(reason)
        # On a resize only the request has the new flavor.
        flavor = request_spec.flavor if source and request_spec else instance.flavor
        try:
            mappings = host_volumes.mappings_of(instance.uuid) if mappings is None else mappings
            self.served.volumes.check(flavor, applicant.workload.runtime, mappings, not source)
            if source == self.host and instance.task_state == task_states.REBUILDING:
                self.served.volumes.check_root_image(instance, mappings)
            if applicant.workload.runtime == "vm" and source in (None, self.host):
                hardware.for_new(flavor, image_meta, delegation)
            elif applicant.workload.runtime == "vm":
                hardware.of(instance, delegation, flavor)
        except Unusable as error:
            raise Refused(str(error)) from None
        database = self.served.shared.database
        if member and (reason := member_quota.claim(database, member, instance.uuid, flavor)):
            raise Refused(reason)
        return self.served.guests.admitting(instance)
