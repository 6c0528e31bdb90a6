"""What Nova does on slow timers, done as soon as a host's news calls for it."""

import contextlib
from collections.abc import Callable

from nova import context as nova_context
from nova import exception, objects
from nova.compute import power_state, vm_states
from oslo_log import log

from nova_nested.cloud import rest
from nova_nested.compute import driver as drivers
from nova_nested.compute import link as links
from nova_nested.compute import manager, ports
from nova_nested.compute.internals import sharing

LOG = log.getLogger(__name__)

_EXPECTED_POWER = {vm_states.ACTIVE: power_state.RUNNING, vm_states.STOPPED: power_state.SHUTDOWN}


class HostUpkeep:
    def __init__(self, compute: manager.NestedManager) -> None:
        self._manager = compute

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
        sharing.destroy_evacuated_servers(self._manager, context)
        sharing.reap_deleted_servers(self._manager, context)
        self._manager.driver.ports.doubt(self._manager.driver.list_instance_uuids())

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
                sharing.sync_power_state(self._manager, context, server)
            else:
                settled = False
        return settled
