"""The steps of Nova's compute manager that our features call, most of which are private there."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from nova import exception, utils
from nova.compute import manager
from nova.compute import utils as compute_utils
from oslo_concurrency import lockutils

from nova_nested.compute.nova_compat import releases

F = TypeVar("F", bound=Callable[..., None])


def recorded(step: F) -> F:
    """Nova's decorators for a step of a move, less those that end the move when it fails."""
    with_event = manager.wrap_instance_event(prefix="compute")(manager.wrap_instance_fault(step))
    decorated: F = manager.wrap_exception()(with_event)
    return decorated


@contextlib.contextmanager
def server_lock_if_free(server_id: str) -> Iterator[bool]:
    """Nova's lock of a server, as in an attach or a detach. Yields False if another has it."""
    lock = lockutils.internal_lock(server_id)
    is_held = lock.acquire(blocking=False)
    try:
        yield is_held
    finally:
        if is_held:
            lock.release()


def is_server_locked(server_id: str) -> bool:
    """Whether Nova is at work on a server. A delete that first confirms a resize shows no task."""
    with server_lock_if_free(server_id) as is_free:
        return not is_free


class NovaSteps:
    """One host's manager, as the features see it."""

    def __init__(self, compute: Any) -> None:
        self._manager, self.driver = compute, compute.driver
        self.placement, self.rpc = compute.reportclient, compute.compute_rpcapi
        self.cinder, self.neutron = compute.volume_api, compute.network_api

    # The host's resources.

    def consumers(self, context: Any) -> set[str]:
        """The servers and moves that hold resources on the host."""
        (node,) = self.driver.get_nodenames_by_uuid()
        # A new host has no provider yet.
        with contextlib.suppress(exception.ResourceProviderAllocationRetrievalFailed):
            held = self.placement.get_allocations_for_resource_provider(context, node)
            return set(held.allocations)
        return set()

    def publish_resources(self, context: Any) -> None:
        self._manager.rt.update_available_resource(context, self._manager.host)

    def free_move_allocation(self, context: Any, move: Any) -> None:
        self.placement.delete_allocation_for_instance(
            context, move.uuid, consumer_type="migration", force=True
        )

    def revert_allocation(self, context: Any, server: Any, move: Any) -> None:
        """Give the server back what its move holds on the source, if the move holds anything."""
        if self.placement.get_allocations_for_consumer(context, move.uuid):
            self._manager._revert_allocation(context, server, move)

    def tell_scheduler_of_arrival(self, context: Any, server: Any) -> None:
        self._manager._update_scheduler_instance_info(context, server)

    def tell_scheduler_of_departure(self, context: Any, server_id: str) -> None:
        self._manager._delete_scheduler_instance_info(context, server_id)

    # A server.

    def power_state(self, server: Any) -> int:
        return int(self._manager._get_power_state(server))

    def sync_power_state(self, context: Any, server: Any) -> None:
        sync = self._manager._query_driver_power_state_and_sync
        utils.synchronized(server.uuid)(sync)(context, server)

    def revoke_console_tokens(self, context: Any, server: Any) -> None:
        self._manager._clean_instance_console_tokens(context, server)

    def announce_rebuild(self, context: Any, server: Any, old_metadata: dict[str, str]) -> None:
        """Send the notifications with which Nova starts a rebuild."""
        compute = self._manager
        old_image = old_metadata.get("image_base_image_ref", "")
        compute_utils.notify_usage_exists(
            *(compute.notifier, context, server, compute.host),
            current_period=True,
            system_metadata=old_metadata,
            extra_usage_info={
                "image_ref_url": compute.image_api.generate_image_url(old_image, context)
            },
        )
        self._announce_rebuild(context, server, "start", None)

    def announce_end_of_rebuild(self, context: Any, server: Any, error: Exception | None) -> None:
        self._announce_rebuild(context, server, "error" if error else "end", error)
        self.tell_scheduler_of_arrival(context, server)

    def _announce_rebuild(self, context: Any, server: Any, phase: str, error: Any) -> None:
        notifier, host = self._manager.notifier, self._manager.host
        compute_utils.notify_about_instance_usage(
            notifier, context, server, f"rebuild.{phase}", fault=error
        )
        compute_utils.notify_about_instance_rebuild(
            context, server, host, phase=phase, exception=error
        )

    # Its moves.

    def forget_pending_resize(self, server_id: str) -> None:
        """Drop the note that Nova 34 keeps of a resize until its own `finish_resize`."""
        if not releases.IS_NOVA_33:
            self._manager._end_pending_dest_resize_task(server_id)

    def finish_resize(
        self, context: Any, disk_info: str, image: Any, server: Any, move: Any, request_spec: Any
    ) -> None:
        self._manager._finish_resize_helper(context, disk_info, image, server, move, request_spec)

    def confirm_resize(self, context: Any, server: Any, move: Any) -> None:
        self._manager._confirm_resize(context, server, migration=move)
        self._manager._delete_allocation_after_move(context, server, move)
        self.tell_scheduler_of_departure(context, server.uuid)
        self.forget_flavors(server)

    def revert_resize(self, context: Any, server: Any, move: Any, request_spec: Any) -> None:
        undecorated = inspect.unwrap(manager.ComputeManager.revert_resize)
        undecorated(self._manager, context, server, move, request_spec)

    def finish_revert_resize(self, context: Any, server: Any, move: Any, request_spec: Any) -> None:
        self._manager._finish_revert_resize(context, server, move, request_spec)
        self.forget_flavors(server)

    def forget_flavors(self, server: Any) -> None:
        """Drop the old and the new flavor, which Nova keeps on a server during a move."""
        self._manager._delete_stashed_flavor_info(server)

    def finish_evacuation(self, server: Any, move: Any) -> None:
        self._manager.rt.finish_evacuation(server, move.dest_node, move)

    # Its volumes.

    def detach_volume(self, context: Any, mapping: Any, server: Any, **options: Any) -> None:
        """Do Nova's own part of a detach, which never reaches our driver."""
        manager.ComputeManager._detach_volume(self._manager, context, mapping, server, **options)

    def reconnect_volumes(self, context: Any, server: Any, mappings: Any) -> None:
        compute = self._manager
        compute._update_volume_attachments(context, server, mappings)
        compute._get_instance_block_device_info(
            context, server, refresh_conn_info=True, bdms=mappings
        )
        compute._complete_volume_attachments(context, mappings)

    def forget_disk_tag(self, server: Any, mapping: Any) -> None:
        self._manager._delete_disk_metadata(server, mapping)
