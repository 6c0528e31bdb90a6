"""Nova's compute manager, made to share its process with those of other hosts."""

import datetime
import functools
from collections.abc import Callable, Collection
from typing import Any

from nova import objects
from nova.compute import manager, vm_states
from nova.scheduler.client import report
from oslo_log import log

from nova_nested.common import executor
from nova_nested.compute import nova_compat
from nova_nested.compute.nova_compat import releases, tracker
from nova_nested.compute.nova_compat.steps import NovaSteps

LOG = log.getLogger(__name__)


@functools.cache
def _share_placement_session() -> None:
    """Give all managers one session, or each would log in and keep its own connections."""
    client = report.SchedulerReportClient
    client.__init__ = functools.partialmethod(client.__init__, adapter=client()._client)


class MultiHostManager(manager.ComputeManager):
    """Nova's manager, with no state or thread that belongs to the whole process."""

    share_manager: Any

    def __init__(
        self, driver: Any, host: str, builds: executor.Executor, since: datetime.datetime
    ) -> None:
        """What was asked of a server after `since` is on its way here, and was not cut short."""
        _share_placement_session()
        super().__init__(compute_driver=nova_compat.PLACEHOLDER_DRIVER, host=host)
        driver.virtapi = self.virtapi
        self.driver = driver
        # Builds get threads of their own, so a host that stalls them starves no other.
        self._long_task_executor = releases.LongTasks(builds)
        if not releases.IS_NOVA_33:
            self.share_manager = type(self.share_manager)(self.manila_api, driver)
        self.rt = tracker.OwnLockTracker(self.host, driver, reportclient=self.reportclient)
        self._since = since
        # The proxy for RPC 5 would go round our overrides, and no supported Nova sends that.
        self.additional_endpoints.clear()

    def cleanup_host(self) -> None:
        """Clean up this host alone. Nova's would shut down the whole process's executors."""
        self.instance_events.cancel_all_events()

    def _start_recorded_task(
        self,
        executor_type: Any,
        task_name: str,
        instance: Any,
        context: Any,
        func: Callable[..., Any],
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Start a task for Nova 34 without a record: a stopping service waits for threads."""
        if executor_type is type(executor_type).LONG_TASK:
            return self._long_task_executor.submit(functools.partial(func, *args, **kwargs))
        return super()._start_recorded_task(
            executor_type, task_name, instance, context, func, *args, **kwargs
        )

    def _ensure_existing_node_identity(self, service_ref: Any) -> None:
        """Do nothing: the node's UUID is in our records, not in a file of this process."""

    def _init_instance(self, context: Any, instance: Any) -> None:
        """Start serving a server. A failure must not keep the whole service from starting."""
        try:
            if (instance.updated_at or instance.created_at) < self._since:
                super()._init_instance(context, instance)
        except Exception:
            LOG.exception("Cannot resume the server's interrupted task", instance=instance)

    def _destroy_evacuated_instances(self, context: Any, node_cache: object) -> set[str]:
        """Destroy nothing: Nova would drop a disk before its server is safe elsewhere.

        Return the servers that are being evacuated, which Nova then leaves alone.
        """
        wanted = {"source_compute": self.host, "migration_type": "evacuation"}
        under_way = {"status": ["accepted", "pre-migrating"]}
        found = objects.MigrationList.get_by_filters(context, wanted | under_way)
        return {each.instance_uuid for each in found}

    def _error_out_instances_whose_build_was_interrupted(
        self, context: Any, already_handled: Collection[str], nodes: object
    ) -> None:
        if unknown := NovaSteps(self).consumers(context).difference(already_handled):
            wanted = {"vm_state": vm_states.BUILDING, "uuid": unknown}
            for instance in objects.InstanceList.get_by_filters(context, wanted, expected_attrs=[]):
                if instance.created_at < self._since:
                    self._set_instance_obj_error_state(instance, clean_task_state=True)
