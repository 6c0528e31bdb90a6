"""Every use of something private in Nova. A test fails when Nova changes any of it.

Nova expects one compute service a process. These classes let many share one.
"""

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any

import futurist
from nova import exception, objects, thread_pool_factory, utils
from nova.compute import manager, resource_tracker, share_management, task_states
from nova.compute import utils as compute_utils
from oslo_concurrency import lockutils
from oslo_context import context as oslo_context
from oslo_log import log

LOG = log.getLogger(__name__)

# Nova loads drivers only from nova.virt, so it is given the abstract one until ours replaces it.
PLACEHOLDER_DRIVER = "driver.ComputeDriver"


_MOVING = (
    *(task_states.RESIZE_PREP, task_states.RESIZE_MIGRATING, task_states.RESIZE_MIGRATED),
    *(task_states.RESIZE_FINISH, task_states.RESIZE_REVERTING),
)


class OwnLockTracker(resource_tracker.ResourceTracker):
    """Nova's tracker calls the conductor under one lock a process. This has one a host."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        lock = threading.Lock()
        for name, unlocked in locked_tracker_methods().items():
            setattr(self, name, _under(lock, functools.partial(unlocked, self)))


@functools.cache
def locked_tracker_methods() -> dict[str, Callable[..., Any]]:
    return {
        name: method.__wrapped__
        for name, method in vars(resource_tracker.ResourceTracker).items()
        if inspect.isfunction(method)
        and hasattr(method, "__wrapped__")
        and inspect.getclosurevars(method).nonlocals.get("name")
        == resource_tracker.COMPUTE_RESOURCE_SEMAPHORE
    }


def _under(lock: threading.Lock, function: Callable[..., Any]) -> Callable[..., Any]:
    def locked(*args: Any, **kwargs: Any) -> Any:
        with lock:
            return function(*args, **kwargs)

    return locked


class Refused(Exception):
    """The server may not come to this host. The text says why."""


class SharedProcessManager(manager.ComputeManager):
    """Every way onto the host goes through `_admit`."""

    def __init__(self, driver: Any, long_tasks: int, host: str) -> None:
        super().__init__(compute_driver=PLACEHOLDER_DRIVER, host=host)
        driver.virtapi = self.virtapi
        self.driver = driver
        self.share_manager = share_management.ShareManager(self.manila_api, driver)
        self.rt = OwnLockTracker(self.host, driver, reportclient=self.reportclient)
        self._long_tasks = futurist.ThreadPoolExecutor(long_tasks)
        # The proxy for RPC 5 would go round our overrides, and no supported Nova sends that.
        self.additional_endpoints.clear()

    def _admit(
        self, instance: Any, request_spec: Any, image: Any, source: str | None = None
    ) -> contextlib.AbstractContextManager[None]:
        """Raise Refused, or return what to hold while the server arrives.

        `source` is the host that it is on, for a server that has one.
        """
        raise NotImplementedError

    def cleanup_host(self) -> None:
        """Nova's own would shut down the executors of the whole process."""
        self.instance_events.cancel_all_events()
        self._long_tasks.shutdown(wait=False)

    def graceful_shutdown(self, timeout: float) -> None:
        """Nova would wait for arrivals, also for those whose move has failed at its source."""
        for server_id in list(self._pending_dest_resizes):
            self._end_pending_dest_resize_task(server_id)
        super().graceful_shutdown(timeout)

    def _ensure_existing_node_identity(self, service_ref: Any) -> None:
        """The node's UUID is in our records, not in a file of this process."""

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
        """Builds get threads of their own, so a host that stalls them starves no other."""
        if executor_type is not thread_pool_factory.ExecutorType.LONG_TASK:
            return super()._start_recorded_task(
                executor_type, task_name, instance, context, func, *args, **kwargs
            )
        logging_context = oslo_context.get_current() or context

        def run() -> Any:
            logging_context.update_store()
            try:
                return func(*args, **kwargs)
            except Exception:
                # Nobody reads the future.
                LOG.exception("The task %s failed", task_name, instance=instance)
                raise

        key = self._record_task_start(task_name, instance.uuid, context.request_id)
        future = self._long_tasks.submit(run)
        future.add_done_callback(functools.partial(self._record_task_end, key))
        return future

    def build_and_run_instance(self, context: Any, instance: Any, **call: Any) -> None:
        """With no other host to try, fail here: the conductor's fault would not say why."""
        if not call.get("host_list"):
            call["filter_properties"].pop("retry", None)
        super().build_and_run_instance(context, instance, **call)

    def _build_and_run_instance(self, *args: Any, **kwargs: Any) -> Any:
        inherited = super()._build_and_run_instance
        call = inspect.signature(inherited).bind(*args, **kwargs).arguments
        instance = call["instance"]
        try:
            ticket = self._admit(instance, call.get("request_spec"), call["image"])
        except Refused as refusal:
            # Nova keeps the allocation of a build that fails by policy and is not tried again.
            self.reportclient.delete_allocation_for_instance(
                call["context"], instance.uuid, force=True
            )
            raise exception.RescheduledByPolicyException(
                instance_uuid=instance.uuid, reason=str(refusal)
            ) from None
        with ticket:
            return inherited(*args, **kwargs)

    def _unshelve_instance(
        self,
        context: Any,
        instance: Any,
        image: Any,
        filter_properties: Any,
        node: str,
        request_spec: Any,
        accel_uuids: Any,
    ) -> None:
        try:
            ticket = self._admit(instance, request_spec, image)
        except Refused as refusal:
            self.reportclient.delete_allocation_for_instance(context, instance.uuid, force=True)
            raise _unacceptable(instance, str(refusal)) from None
        with ticket:
            super()._unshelve_instance(
                context, instance, image, filter_properties, node, request_spec, accel_uuids
            )

    def rebuild_instance(self, context: Any, instance: Any, **call: Any) -> None:
        """Judged out here, since Nova drops the allocation of a rebuild that fails further in."""
        ticket: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if not call["recreate"]:
            try:
                ticket = self._admit(instance, call["request_spec"], None, self.host)
            except Refused as refusal:
                self._fail_action(context, instance, str(refusal))
        with ticket:
            super().rebuild_instance(context, instance, **call)

    def _do_rebuild_instance_with_claim(self, *args: Any, **kwargs: Any) -> Any:
        inherited = super()._do_rebuild_instance_with_claim
        call = inspect.signature(inherited).bind(*args, **kwargs).arguments
        instance = call["instance"]
        if not call["evacuate"]:
            return inherited(*args, **kwargs)
        try:
            ticket = self._admit(instance, call["request_spec"], None, instance.host)
        except Refused as refusal:
            # Nova takes this error as a cue to leave the server as it was.
            raise exception.ComputeResourcesUnavailable(reason=str(refusal)) from None
        with ticket:
            return inherited(*args, **kwargs)

    def _prep_resize(self, *args: Any, **kwargs: Any) -> Any:
        inherited = super()._prep_resize
        call = inspect.signature(inherited).bind(*args, **kwargs).arguments
        instance = call["instance"]
        try:
            self._admit(instance, call["request_spec"], None, instance.host)
        except Refused as refusal:
            raise exception.InstanceFaultRollback(_unacceptable(instance, str(refusal))) from None
        return inherited(*args, **kwargs)

    def _finish_resize(
        self,
        context: Any,
        instance: Any,
        migration: Any,
        disk_info: Any,
        image_meta: Any,
        bdms: Any,
        request_spec: Any,
    ) -> Any:
        """Nova would strand a server that fails to arrive. Mark it for going back instead."""
        try:
            with self._admit(instance, request_spec, None, migration.source_compute):
                return super()._finish_resize(
                    context, instance, migration, disk_info, image_meta, bdms, request_spec
                )
        except (exception.InstanceNotFound, exception.UnexpectedDeletingTaskStateError):
            raise
        except Exception as error:
            LOG.exception("The server did not arrive, and is going back", instance=instance)
            compute_utils.add_instance_fault_from_exc(context, instance, error, sys.exc_info())
        _mark_reverting(instance, migration)
        return instance.get_network_info()

    def _init_instance(self, context: Any, instance: Any) -> None:
        """Nova leaves most moves that a crash has cut short hanging. Send those servers back."""
        task = instance.task_state
        super()._init_instance(context, instance)
        if task not in _MOVING or instance.host != self.host:
            return
        moves = objects.MigrationList.get_by_filters(context, {"instance_uuid": instance.uuid})
        try:
            if moves:
                self._abandon_move(context, instance, max(moves, key=lambda each: each.id), task)
        except Exception:
            LOG.exception("Cannot undo the server's move", instance=instance)

    def _abandon_move(self, context: Any, instance: Any, migration: Any, task: str) -> None:
        if task in (task_states.RESIZE_PREP, task_states.RESIZE_MIGRATING):
            if migration.status in ("pre-migrating", "migrating", "post-migrating"):
                migration.status = "error"
                migration.save()
                self._revert_allocation(context, instance, migration)
        elif migration.status != "reverted":
            _mark_reverting(instance, migration)
            self.revert_resize(context, instance, migration, None)
        elif instance.new_flavor:
            self.compute_rpcapi.finish_revert_resize(
                context, instance, migration, migration.source_compute, None
            )

    def resize_instance(self, context: Any, instance: Any, **call: Any) -> None:
        if _still_is(context, call["migration"], "pre-migrating"):
            super().resize_instance(context, instance=instance, **call)

    def finish_resize(self, context: Any, instance: Any, **call: Any) -> None:
        if not _still_is(context, call["migration"], "post-migrating"):
            return
        super().finish_resize(context, instance=instance, **call)
        if instance.task_state == task_states.RESIZE_REVERTING:
            self.revert_resize(context, instance, call["migration"], call["request_spec"])

    @manager.wrap_exception()
    @manager.reverts_task_state
    @manager.wrap_instance_fault
    def _fail_action(self, context: Any, instance: Any, reason: str) -> None:
        raise _unacceptable(instance, reason)


def network_cache_held(server_id: str) -> contextlib.AbstractContextManager[object]:
    """Keep Nova from refreshing its list of a server's ports, which would drop one in transit."""
    return lockutils.lock(f"refresh_cache-{server_id}")


def sync_power_state(compute: SharedProcessManager, context: Any, instance: Any) -> None:
    utils.synchronized(instance.uuid)(compute._query_driver_power_state_and_sync)(context, instance)


def reap_deleted_servers(compute: SharedProcessManager, context: Any) -> None:
    compute._cleanup_running_deleted_instances(context)


def destroy_evacuated_servers(compute: SharedProcessManager, context: Any) -> None:
    nodes = objects.ComputeNodeList.get_all_by_host(context, compute.host)
    compute._destroy_evacuated_instances(context, {node.uuid: node for node in nodes})


def _still_is(context: Any, migration: Any, status: str) -> bool:
    """A message may have waited in the broker while its move was given up."""
    return bool(objects.Migration.get_by_id(context, migration.id).status == status)


def _mark_reverting(instance: Any, migration: Any) -> None:
    migration.status = "reverting"
    migration.save()
    instance.task_state = task_states.RESIZE_REVERTING
    instance.save()


def _unacceptable(instance: Any, reason: str) -> Exception:
    error: Exception = exception.InstanceUnacceptable(instance_id=instance.uuid, reason=reason)
    return error
