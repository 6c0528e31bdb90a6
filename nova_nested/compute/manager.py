"""Nova's compute manager for one delegated host."""

import contextlib
from typing import Any

from nova import objects

from nova_nested import names, workloads
from nova_nested.compute import driver as drivers
from nova_nested.compute import shares
from nova_nested.compute.delegation import Delegation
from nova_nested.compute.internals import arrivals, moves
from nova_nested.db import hosts, members, records
from nova_nested.sandbox import admission


class NestedManager(moves.MovingManager):
    """Every public method of a manager is open to RPC, so ours are on HostUpkeep instead."""

    driver: drivers.NestedDriver

    def _admit(
        self, instance: Any, request_spec: Any, image: Any, source: str | None = None
    ) -> contextlib.AbstractContextManager[None]:
        image_meta = objects.ImageMeta.from_dict(image) if image else instance.image_meta
        named = request_spec is not None and "availability_zone" in request_spec
        with self.driver.shared.database.transaction() as connection:
            delegation = Delegation.read(connection, self.driver.delegation().host.id)
            source_id = names.host_id_of(source)
            left = hosts.get(connection, source_id) if source_id else None
            zone_id = self.driver.delegation().zone.id
            member = members.get(connection, zone_id, instance.project_id)
        if delegation is None:
            raise arrivals.Refused("The chosen host is no longer delegated.")
        applicant = admission.Applicant(
            server_id=instance.uuid,
            project_id=instance.project_id,
            requested_zone=request_spec.availability_zone if named else None,
            workload=workloads.Workload.of_image(image_meta),
            is_member=bool(member and member.status is records.MemberStatus.ACCEPTED),
            source_zone_id=left.zone_id if left else source and "",
            is_staying=source == self.host,
        )
        reason = admission.refusal(applicant, delegation.zone, delegation.host, delegation.parents)
        if reason:
            raise arrivals.Refused(reason)
        # On a resize only the request has the new flavor.
        flavor = request_spec.flavor if source and request_spec else instance.flavor
        database = self.driver.shared.database
        if member and (reason := shares.claim(database, member, instance.uuid, flavor)):
            raise arrivals.Refused(reason)
        return self.driver.guests.admitting(instance)
