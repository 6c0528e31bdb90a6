"""Admitting a server to a host, by each way that Nova has of bringing one there."""

import contextlib
from collections.abc import Iterator
from typing import Any

import oslo_messaging
import tenacity
from nova import exception, objects
from nova.compute import task_states, vm_states
from oslo_log import log

from nova_nested.common import names, workloads
from nova_nested.common.devices import DeviceRequest
from nova_nested.common.exceptions import Unusable
from nova_nested.compute.devices import claims as device_claims
from nova_nested.compute.exceptions import Refused
from nova_nested.compute.host import events
from nova_nested.compute.host.delegation import Delegation
from nova_nested.compute.nova_compat.steps import NovaSteps
from nova_nested.compute.servers import hardware, member_quota
from nova_nested.compute.servers.late_builds import LateBuilds
from nova_nested.compute.servers.port_claims import PortClaims
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.volumes import host_volumes
from nova_nested.db import hosts, members, records
from nova_nested.sandbox import admission, devices, text

LOG = log.getLogger(__name__)

Admission = contextlib.AbstractContextManager[None]


class Arrivals:
    """The servers that come to one host. Each way refuses in the manner that Nova then undoes."""

    def __init__(self, host: ServedHost, steps: NovaSteps) -> None:
        self._host, self._steps = host, steps
        self._port_claims, self.late = PortClaims(host), LateBuilds(host)

    def admit(
        self,
        server: Any,
        request_spec: Any,
        image: Any = None,
        source: str | None = None,
        mappings: Any = None,
    ) -> Admission:
        """Raise Refused, or return what must be held while the server arrives.

        `source` is the host that it is on, for a server that has one. `mappings` are its block
        devices, if they are at hand.
        """
        host = self._host
        image_meta = objects.ImageMeta.from_dict(image) if image else server.image_meta
        named = request_spec is not None and "availability_zone" in request_spec
        with host.shared.database.transaction() as connection:
            delegation = Delegation.read(connection, host.id)
            source_id = names.host_id_of(source)
            left = hosts.get(connection, source_id) if source_id else None
            zone_id = host.delegation.zone.id
            member = members.get(connection, zone_id, server.project_id)
        if delegation is None:
            raise Refused("The chosen host is no longer delegated.")
        # On a resize only the request has the new flavor.
        flavor = request_spec.flavor if source and request_spec else server.flavor
        applicant = admission.Applicant(
            server_id=server.uuid,
            project_id=server.project_id,
            requested_zone=request_spec.availability_zone if named else None,
            workload=workloads.Workload.of_image(image_meta),
            is_member=bool(member and member.status is records.MemberStatus.ACCEPTED),
            source_zone_id=left.zone_id if left else source and "",
            is_staying=source == host.name,
            user_data=server.user_data,
            devices=DeviceRequest.of(flavor.extra_specs),
        )
        is_rebuilt = source == host.name and server.task_state == task_states.REBUILDING
        if is_rebuilt:
            self._require_devices(server)
        reason = admission.refusal(applicant, delegation.zone, delegation.host, delegation.parents)
        if reason:
            raise Refused(reason)
        try:
            mappings = host_volumes.mappings_of(server.uuid) if mappings is None else mappings
            host.volumes.check(flavor, applicant.workload.runtime, mappings, not source)
            if is_rebuilt:
                host.volumes.check_root_image(server, mappings)
            if applicant.workload.runtime == "vm" and source in (None, host.name):
                hardware.for_new(flavor, image_meta, delegation)
            elif applicant.workload.runtime == "vm":
                hardware.of(server, delegation, flavor)
        except Unusable as error:
            raise Refused(str(error)) from None
        database = host.shared.database
        if member and (reason := member_quota.claim(database, member, server.uuid, flavor)):
            raise Refused(reason)
        self._port_claims.claim(server)
        return self._arriving(server)

    @contextlib.contextmanager
    def building(
        self, context: Any, server: Any, request_spec: Any, image: Any, mappings: Any, networks: Any
    ) -> Iterator[None]:
        with self._kept_once_started(context, server), _reason_first():
            try:
                _refuse_tagged_ports(networks)
                if reason := self.late.refusal(server, request_spec):
                    raise Refused(reason)
                admitted = self.admit(server, request_spec, image, mappings=mappings)
            except Refused as refusal:
                # Nova keeps the allocation of a build that fails by policy and is not tried again.
                self._free_allocation(context, server)
                raise exception.RescheduledByPolicyException(
                    instance_uuid=server.uuid, reason=str(refusal)
                ) from None
            with admitted:
                yield

    def unshelving(self, context: Any, server: Any, request_spec: Any, image: Any) -> Admission:
        try:
            return self.admit(server, request_spec, image)
        except Refused as refusal:
            self._free_allocation(context, server)
            events.fail_step(context, server, "admit", str(refusal))
            raise unacceptable(server, refusal) from None

    def rebuilding(self, context: Any, server: Any, request_spec: Any) -> Admission:
        """Admit a server for a rebuild, or raise Refused."""
        try:
            return self.admit(server, request_spec, source=self._host.name)
        except Refused as refusal:
            events.fail_step(context, server, "admit", str(refusal))
            raise

    def evacuating(self, server: Any, request_spec: Any) -> Admission:
        try:
            return self.admit(server, request_spec, source=server.host)
        except Refused as refusal:
            # Nova takes this error as a cue to leave the server as it was.
            raise exception.ComputeResourcesUnavailable(reason=str(refusal)) from None

    def check_resize(self, server: Any, request_spec: Any) -> None:
        try:
            self.admit(server, request_spec, source=server.host)
        except Refused as refusal:
            raise exception.InstanceFaultRollback(unacceptable(server, refusal)) from None
        self._port_claims.keep_for_move(server.uuid)

    def _require_devices(self, server: Any) -> None:
        """Refuse a rebuild that would drop the old disk, and then find a device missing."""
        try:
            claimed = device_claims.of_server(server, self._host.id)
        except Unusable as error:
            raise Refused(str(error)) from None
        if missing := devices.first_missing(claimed, self._host.record):
            raise Refused(device_claims.MISSING.format(device=missing))

    @contextlib.contextmanager
    def _arriving(self, server: Any) -> Iterator[None]:
        with self._port_claims.held(server.uuid), self._host.guests.admitting(server):
            yield

    def _free_allocation(self, context: Any, server: Any) -> None:
        self._steps.placement.delete_allocation_for_instance(context, server.uuid, force=True)

    @contextlib.contextmanager
    def _kept_once_started(self, context: Any, server: Any) -> Iterator[None]:
        """Keep a started server though the conductor's answer is lost, which Nova would free.

        But the user may have seen the server ACTIVE for as long as the answer was awaited.
        """
        try:
            yield
        except oslo_messaging.MessagingException as error:
            if server.vm_state != vm_states.ACTIVE:
                raise
            LOG.warning("The server has started, and is kept despite: %s", error, instance=server)
            try:
                _save_again(server)
            except tenacity.RetryError:
                LOG.exception("Cannot record that the server has started", instance=server)
            self._steps.tell_scheduler_of_arrival(context, server)


def unacceptable(server: Any, refusal: Refused) -> Exception:
    error: Exception = exception.InstanceUnacceptable(instance_id=server.uuid, reason=str(refusal))
    return error


@contextlib.contextmanager
def _reason_first() -> Iterator[None]:
    """Nova's preamble repeats the server's ID, and pushes the remedy out of the fault."""
    try:
        yield
    except (exception.BuildAbortException, exception.RescheduledException) as error:
        reason = str(error.kwargs.get("reason", error))
        error.args = (text.shortened(reason, events.FAULT_CHARACTERS),)
        raise


def _refuse_tagged_ports(requested: Any) -> None:
    """Refuse tags on ports. Nova has one capability for those of disks and of ports."""
    if any("tag" in each and each.tag is not None for each in requested or ()):
        raise Refused("On a delegated host only disks can have tags. Leave out the port's tag.")


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(oslo_messaging.MessagingException),
    stop=tenacity.stop_after_delay(600),
    wait=tenacity.wait_exponential(max=30),
)
def _save_again(server: Any) -> None:
    try:
        server.save(expected_task_state=task_states.SPAWNING)
    except exception.UnexpectedDeletingTaskStateError:
        raise
    except exception.UnexpectedTaskStateError:
        # An earlier try was carried out after all.
        server.obj_reset_changes()
