"""Nova's compute manager for one delegated host."""

import contextlib
from collections.abc import Callable
from typing import Any

from nova import context as nova_context
from nova import exception, objects
from nova.compute import power_state, vm_states
from oslo_log import log

from nova_nested import names, workloads
from nova_nested.cloud import rest
from nova_nested.compute import driver as drivers
from nova_nested.compute import internals, ports, shares
from nova_nested.compute import link as links
from nova_nested.compute.delegation import Delegation
from nova_nested.db import hosts, members, records
from nova_nested.protocol import messages
from nova_nested.sandbox import admission

LOG = log.getLogger(__name__)

_EXPECTED_POWER = {vm_states.ACTIVE: power_state.RUNNING, vm_states.STOPPED: power_state.SHUTDOWN}


class NestedManager(internals.SharedProcessManager):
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
            raise internals.Refused("The chosen host is no longer delegated.")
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
            raise internals.Refused(reason)
        # On a resize only the request has the new flavor.
        flavor = request_spec.flavor if source and request_spec else instance.flavor
        database = self.driver.shared.database
        if member and (reason := shares.claim(database, member, instance.uuid, flavor)):
            raise internals.Refused(reason)
        return self.driver.guests.admitting(instance)


class HostUpkeep:
    """What Nova does on slow timers, done as soon as a host's news calls for it."""

    def __init__(self, manager: NestedManager) -> None:
        self._manager = manager

    def publish_resources(self) -> None:
        """Placement answers 500, which Nova does not try again, when the controller writes too."""
        for is_last_try in (False, False, True):
            try:
                context = nova_context.get_admin_context()
                self._manager.rt.update_available_resource(context, self._manager.host)
                return
            except exception.ResourceProviderSyncFailed:
                if is_last_try:
                    raise

    def remove_deleted_servers(self) -> None:
        context = nova_context.get_admin_context()
        self._manager.driver.guests.destroy_owed()
        internals.destroy_evacuated_servers(self._manager, context)
        internals.reap_deleted_servers(self._manager, context)
        self._drop_copies_left_by_moves(context)
        self._manager.driver.ports.doubt(self._manager.driver.list_instance_uuids())

    def _drop_copies_left_by_moves(self, context: Any) -> None:
        driver = self._manager.driver
        if not driver.link.report or not driver.link.report.aside:
            return
        moves = objects.MigrationList.get_by_filters(
            context, {"source_compute": self._manager.host}
        )
        wanted = {each.instance_uuid for each in moves if each.status != "confirmed"}
        for server_id in set(driver.link.report.aside) - wanted:
            driver.link.tell(messages.DropAside(server_id))

    def sync_ports(self) -> bool:
        """False if some need looking at again."""
        driver = self._manager.driver
        while driver.ports.readdressed:
            context = nova_context.get_admin_context()
            with contextlib.suppress(exception.NotFound):
                server = objects.Instance.get_by_uuid(context, driver.ports.readdressed.pop())
                self._manager.network_api.get_instance_nw_info(context, server, force_refresh=True)
        try:
            return not driver.ports.stale or driver.ports.sync_stale(driver.list_instance_uuids())
        except (rest.CloudError, ports.NetworkUnusable, links.HostFailed) as error:
            LOG.warning("Cannot bring the ports of %s up to date: %s", self._manager.host, error)
            return False

    def sync_power_states(self, may_stop_again: Callable[[], bool]) -> bool:
        """False if a server that differs is busy, and needs looking at again.

        Nova stops a stopped server again whenever its host says that it runs.
        """
        context = nova_context.get_admin_context()
        report = self._manager.driver.link.report
        reported = report.servers if report else {}
        settled = True
        for server in objects.InstanceList.get_by_host(
            context, self._manager.host, expected_attrs=[]
        ):
            power = power_state.NOSTATE
            if server.uuid in reported:
                power = drivers.POWER_STATES[reported[server.uuid]]
            expected = _EXPECTED_POWER.get(server.vm_state, power)
            if power == server.power_state and power in (expected, power_state.NOSTATE):
                continue
            is_defiant = expected == power_state.SHUTDOWN and power != expected
            if server.task_state is None and (not is_defiant or may_stop_again()):
                internals.sync_power_state(self._manager, context, server)
            else:
                settled = False
        return settled
