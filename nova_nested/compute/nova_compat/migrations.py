"""The steps of a move, made safe to repeat and to get late, and the remedies for a stuck one.

Nova marks a move as failed whichever step fails, after which nobody can tell which copy of the disk
is the good one. Here a move keeps its status once the server has been handed over, and the step is
tried again.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from nova import exception, objects, utils
from nova.compute import manager, power_state, task_states, vm_states
from oslo_concurrency import lockutils
from oslo_log import log

from nova_nested.compute.migration import migration_plan
from nova_nested.compute.nova_compat import admission, builds, evacuations, events

LOG = log.getLogger(__name__)

_CANNOT_GO_BACK = (
    "The server cannot go back: its former host is not connected, or has lost the old disk. "
    "Nothing was changed. Try again later, or confirm the move."
)

F = TypeVar("F", bound=Callable[..., None])


def _recorded(step: F) -> F:
    """Nova's decorators of a step, less those that end the move when it fails."""
    with_event = manager.wrap_instance_event(prefix="compute")(manager.wrap_instance_fault(step))
    recorded: F = manager.wrap_exception()(with_event)
    return recorded


class MigratingManager(builds.BuildingManager):
    """A manager whose steps of a move can be repeated."""

    def _is_safe_to_revert(self, context: Any, migration: Any) -> bool:
        """Whether this host's copy of the disk is not the only one."""
        raise NotImplementedError

    def _reattach_volumes(self, context: Any, instance: Any) -> None:
        """To this host, which may have begun to hand them over."""
        raise NotImplementedError

    def rebuild_instance(self, context: Any, instance: Any, **call: Any) -> None:
        if not call["recreate"]:
            super().rebuild_instance(context, instance, **call)
            return
        with turn(self, instance.uuid):
            if not evacuations.is_outdated(self, context, instance.uuid, call["migration"]):
                with evacuations.arriving(self, context, instance):
                    super().rebuild_instance(context, instance, **call)

    def prep_resize(self, context: Any, instance: Any, **call: Any) -> None:
        try:
            if _reread(context, call["migration"]).status == "pre-migrating":
                super().prep_resize(context, instance=instance, **call)
        finally:
            self._forget_pending_resize(instance.uuid)

    def resize_instance(self, context: Any, instance: Any, **call: Any) -> None:
        with turn(self, instance.uuid):
            if _reread(context, call["migration"]).status == "pre-migrating":
                super().resize_instance(context, instance=instance, **call)

    @_recorded
    def finish_resize(
        self,
        context: Any,
        disk_info: str,
        image: Any,
        instance: Any,
        migration: Any,
        request_spec: Any,
    ) -> None:
        with turn(self, instance.uuid):
            if _reread(context, migration).status != "post-migrating":
                return
            self._finish_resize_helper(context, disk_info, image, instance, migration, request_spec)
        if instance.task_state == task_states.RESIZE_REVERTING:
            self.revert_resize(context, instance, migration, request_spec)

    @_recorded
    def confirm_resize(self, context: Any, instance: Any, migration: Any) -> None:
        @utils.synchronized(instance.uuid)
        def confirm() -> None:
            move, server = _reread(context, migration), server_by_id(context, instance.uuid)
            if move.status in ("finished", "confirming"):
                self._confirm_resize(context, server, migration=move)
                self._delete_allocation_after_move(context, server, move)
                self._delete_scheduler_instance_info(context, server.uuid)
                self._delete_stashed_flavor_info(server)

        with turn(self, instance.uuid), contextlib.suppress(exception.InstanceNotFound):
            confirm()

    @_recorded
    def revert_resize(self, context: Any, instance: Any, migration: Any, request_spec: Any) -> None:
        undecorated = inspect.unwrap(manager.ComputeManager.revert_resize)
        with turn(self, instance.uuid):
            move = _reread(context, migration)
            if move.status != "reverting":
                return
            # Nova destroys this copy before the source has looked for its own.
            if not self._is_safe_to_revert(context, move):
                _stay(server_by_id(context, instance.uuid), move, request_spec)
                events.fail_step(context, instance, "revert", _CANNOT_GO_BACK)
                return
            undecorated(self, context, instance, migration, request_spec)

    @_recorded
    def finish_revert_resize(
        self, context: Any, instance: Any, migration: Any, request_spec: Any
    ) -> None:
        with turn(self, instance.uuid):
            server = server_by_id(context, instance.uuid)
            is_latest = latest_move(context, server.uuid).id == migration.id
            if is_latest and server.task_state == task_states.RESIZE_REVERTING:
                self._finish_revert_resize(context, server, migration, request_spec)
                self._delete_stashed_flavor_info(server)

    def _init_instance(self, context: Any, instance: Any) -> None:
        """Nova would clear the state by which a stuck move is known."""
        if instance.task_state not in migration_plan.TASKS:
            super()._init_instance(context, instance)


@contextlib.contextmanager
def turn(compute: MigratingManager, server_id: str) -> Iterator[None]:
    """Held by whatever works on this host's side of a server's move."""
    with lockutils.internal_lock(f"move-{compute.host}-{server_id}"):
        yield


def is_busy(compute: MigratingManager, server_id: str) -> bool:
    lock = lockutils.internal_lock(f"move-{compute.host}-{server_id}")
    if is_free := lock.acquire(blocking=False):
        lock.release()
    return not is_free


def server_by_id(context: Any, server_id: str) -> Any:
    attributes = ["metadata", "system_metadata", "flavor", "info_cache"]
    return objects.Instance.get_by_uuid(context, server_id, expected_attrs=attributes)


def latest_move(context: Any, server_id: str) -> Any:
    found = objects.MigrationList.get_by_filters(context, {"instance_uuid": server_id})
    return max(found, key=lambda each: each.id, default=None)


def apply(
    compute: MigratingManager, context: Any, server: Any, move: Any, remedy: migration_plan.Remedy
) -> None:
    """Within `turn`. What another step can do is sent to it as a message."""
    rpc, remedies = compute.compute_rpcapi, migration_plan.Remedy
    if remedy is remedies.GIVE_UP:
        _give_up(compute, context, server, move)
    elif remedy is remedies.GO_BACK:
        admission.mark_reverting(server, move)
        rpc.revert_resize(context, server, move, move.dest_compute, None)
    elif remedy is remedies.COME_BACK:
        server.task_state = task_states.RESIZE_REVERTING
        server.save(expected_task_state=[None, task_states.RESIZE_REVERTING])
        rpc.finish_revert_resize(context, server, move, move.source_compute, None)
    elif remedy is remedies.CONFIRM_ALONE:
        compute.reportclient.delete_allocation_for_instance(
            context, move.uuid, consumer_type="migration", force=True
        )
        move.status = "confirmed"
        move.save()
        apply(compute, context, server, move, remedies.TIDY)
    elif remedy is remedies.CONFIRM:
        rpc.confirm_resize(context, server, move, move.source_compute)
    else:
        if server.vm_state == vm_states.RESIZED:
            is_off = server.power_state == power_state.SHUTDOWN
            server.vm_state = vm_states.STOPPED if is_off else vm_states.ACTIVE
        server.drop_migration_context()
        compute._delete_stashed_flavor_info(server)


def take_back(compute: MigratingManager, context: Any, server: Any, move: Any) -> None:
    """As the source, do the part of a revert that a lost destination cannot."""
    server.task_state = task_states.RESIZE_REVERTING
    server.revert_migration_context()
    server.save(expected_task_state=[None, *migration_plan.TASKS])
    move.status = "reverted"
    move.save()
    compute.compute_rpcapi.finish_revert_resize(context, server, move, move.source_compute, None)


def _stay(server: Any, move: Any, request_spec: Any) -> None:
    """Undo what Nova's API did to begin a revert."""
    move.status = "finished"
    move.save()
    server.vm_state, server.task_state = vm_states.RESIZED, None
    server.save(expected_task_state=[None, task_states.RESIZE_REVERTING])
    if request_spec:
        request_spec.flavor = server.flavor
        try:
            request_spec.save()
        except Exception as error:
            # A cell's conductor need not reach the API's database.
            LOG.warning("The request spec keeps the old flavor: %s", error, instance=server)


def _give_up(compute: MigratingManager, context: Any, server: Any, move: Any) -> None:
    if move and move.status in migration_plan.LEAVING:
        move.status = "error"
        move.save()
    has_failed = move and move.status == "error"
    if has_failed and compute.reportclient.get_allocations_for_consumer(context, move.uuid):
        compute._revert_allocation(context, server, move)
    if server.task_state != task_states.RESIZE_PREP or server.vm_state == vm_states.ERROR:
        is_off = server.system_metadata.get("old_vm_state") == vm_states.STOPPED
        vifs = server.get_network_info()
        compute._reattach_volumes(context, server)
        compute.driver.finish_revert_migration(context, server, vifs, move, power_on=not is_off)
        server.vm_state = vm_states.STOPPED if is_off else vm_states.ACTIVE
        server.power_state = compute._get_power_state(server)
    task, server.task_state = server.task_state, None
    server.drop_migration_context()
    server.save(expected_task_state=[task])
    compute._delete_stashed_flavor_info(server)


def _reread(context: Any, migration: Any) -> Any:
    """A message may have waited in the broker while its move went on without it."""
    return objects.Migration.get_by_id(context.elevated(), migration.id)
