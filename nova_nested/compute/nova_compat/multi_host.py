"""Nova's compute manager, made to share its process with those of other hosts."""

import contextlib
import datetime
import functools
from collections.abc import Collection
from typing import Any

from nova import exception, objects, utils
from nova.compute import vm_states
from nova.scheduler.client import report
from oslo_log import log

from nova_nested.compute import executor, nova_compat
from nova_nested.compute.nova_compat import releases, tracker

LOG = log.getLogger(__name__)


@functools.cache
def _share_placement_session() -> None:
    """Each manager would log in to Keystone, and keep connections of its own."""
    client = report.SchedulerReportClient
    client.__init__ = functools.partialmethod(client.__init__, adapter=client()._client)


class MultiHostManager(releases.AnyReleaseManager):
    """Nova's manager, with no state or thread that belongs to the whole process."""

    def __init__(
        self, driver: Any, host: str, builds: executor.Executor, since: datetime.datetime
    ) -> None:
        """What was asked of a server after `since` is on its way here, and was not cut short."""
        _share_placement_session()
        super().__init__(compute_driver=nova_compat.PLACEHOLDER_DRIVER, host=host)
        driver.virtapi = self.virtapi
        self._take_over(driver, builds)
        self.rt = tracker.OwnLockTracker(self.host, driver, reportclient=self.reportclient)
        self._since = since
        # The proxy for RPC 5 would go round our overrides, and no supported Nova sends that.
        self.additional_endpoints.clear()

    def cleanup_host(self) -> None:
        """Nova's own would shut down the executors of the whole process."""
        self.instance_events.cancel_all_events()

    def _ensure_existing_node_identity(self, service_ref: Any) -> None:
        """The node's UUID is in our records, not in a file of this process."""

    def _init_instance(self, context: Any, instance: Any) -> None:
        """Nova would not start the service, and so serve no other server, if this failed."""
        try:
            if (instance.updated_at or instance.created_at) < self._since:
                super()._init_instance(context, instance)
        except Exception:
            LOG.exception("Cannot take up what was under way", instance=instance)

    def _destroy_evacuated_instances(self, context: Any, node_cache: object) -> set[str]:
        """Nova would destroy a disk before its server is safe elsewhere. The cleaner waits.

        Return the servers that are being evacuated, which Nova then leaves alone.
        """
        wanted = {"source_compute": self.host, "migration_type": "evacuation"}
        under_way = {"status": ["accepted", "pre-migrating"]}
        found = objects.MigrationList.get_by_filters(context, wanted | under_way)
        return {each.instance_uuid for each in found}

    def _error_out_instances_whose_build_was_interrupted(
        self, context: Any, already_handled: Collection[str], nodes: object
    ) -> None:
        if unknown := consumers(self, context).difference(already_handled):
            wanted = {"vm_state": vm_states.BUILDING, "uuid": unknown}
            for instance in objects.InstanceList.get_by_filters(context, wanted, expected_attrs=[]):
                if instance.created_at < self._since:
                    self._set_instance_obj_error_state(instance, clean_task_state=True)


def consumers(compute: MultiHostManager, context: Any) -> set[str]:
    """The servers and moves that hold resources on the host."""
    (node,) = compute.driver.get_nodenames_by_uuid()
    # A new host has no provider yet.
    with contextlib.suppress(exception.ResourceProviderAllocationRetrievalFailed):
        held = compute.reportclient.get_allocations_for_resource_provider(context, node)
        return set(held.allocations)
    return set()


def sync_power_state(compute: MultiHostManager, context: Any, instance: Any) -> None:
    utils.synchronized(instance.uuid)(compute._query_driver_power_state_and_sync)(context, instance)


def publish_resources(compute: MultiHostManager, context: Any) -> None:
    compute.rt.update_available_resource(context, compute.host)
