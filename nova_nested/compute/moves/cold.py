"""The steps of a resize or a cold migration, made safe to repeat and to come late.

Nova marks a move as failed whichever step fails, after which nobody can tell which copy of the disk
is the good one. Here a move keeps its status once the server has been handed over, and the step is
tried again.
"""

import contextlib
from collections.abc import Callable
from typing import Any

from nova import exception, utils
from nova.compute import power_state, task_states, vm_states
from oslo_log import log

from nova_nested.common import workloads
from nova_nested.compute.devices import claims as device_claims
from nova_nested.compute.exceptions import HostFailed
from nova_nested.compute.host import events, nova_records
from nova_nested.compute.moves import disk_transfer, peer_rpc, states
from nova_nested.compute.nova_compat.steps import NovaSteps
from nova_nested.compute.servers import guests
from nova_nested.compute.servers.arrivals import Arrivals
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.volumes.nova_attachments import NovaAttachments
from nova_nested.protocol import messages

LOG = log.getLogger(__name__)

_CANNOT_GO_BACK = (
    "The server cannot go back: its former host is not connected, or has lost the old disk. "
    "Nothing was changed. Try again later, or confirm the move."
)
_FORMER_DEVICE = (
    "The server cannot go back: its former device {device} is missing. Nothing was changed. Have "
    "the zone's owner bring the device back, or confirm the move."
)
_CANNOT_SHRINK = "The server keeps its new size. {why} Then try again, or confirm the resize."
_GRACE_SECONDS = 60


class ColdMoves:
    """One host's part in resizes and cold migrations, as their source or their destination."""

    def __init__(
        self, host: ServedHost, steps: NovaSteps, arrivals: Arrivals, attachments: NovaAttachments
    ) -> None:
        self._host, self._steps, self._locks = host, steps, host.move_locks
        self._arrivals, self._attachments = arrivals, attachments

    # The steps, in their order.

    def is_beginning(self, context: Any, move: Any) -> bool:
        return bool(nova_records.move(context, move.id).status == "pre-migrating")

    def finish(
        self, context: Any, disk_info: str, image: Any, server: Any, move: Any, request_spec: Any
    ) -> bool:
        """Take the server in. Return whether it did not arrive, and has to go back."""
        with self._locks.hold(server.uuid):
            if nova_records.move(context, move.id).status != "post-migrating":
                return False
            self._steps.finish_resize(context, disk_info, image, server, move, request_spec)
        return bool(server.task_state == task_states.RESIZE_REVERTING)

    def arrive(
        self, context: Any, server: Any, move: Any, request_spec: Any, spawn: Callable[[], Any]
    ) -> Any:
        """Spawn a moved server, within `finish`. If that fails, send it back to its source."""
        try:
            with self._arrivals.admit(server, request_spec, source=move.source_compute):
                return spawn()
        except Exception as error:
            if guests.is_deleted(context, server.uuid):
                self._steps.driver.destroy(context, server)
                raise exception.InstanceNotFound(instance_id=server.uuid) from error
            if isinstance(error, exception.UnexpectedDeletingTaskStateError):
                raise
            LOG.exception("The server did not arrive, and is going back", instance=server)
            words = f"The server did not arrive, and goes back. {events.explanation(error)}"
            events.fail_step(context, server, "arrive", words)
        _mark_reverting(server, move)
        return server.get_network_info()

    def confirm(self, context: Any, server_id: str, move_id: int) -> None:
        @utils.synchronized(server_id)
        def under_novas_lock() -> None:
            move = nova_records.move(context, move_id)
            server = nova_records.server(context, server_id)
            if move.status in ("finished", "confirming"):
                self._steps.confirm_resize(context, server, move)

        with self._locks.hold(server_id), contextlib.suppress(exception.InstanceNotFound):
            under_novas_lock()

    def revert(self, context: Any, server: Any, move: Any, request_spec: Any) -> None:
        with self._locks.hold(server.uuid):
            fresh = nova_records.move(context, move.id)
            if fresh.status != "reverting":
                return
            if refusal := self._prepare_revert(context, server, move):
                _stay(nova_records.server(context, server.uuid), fresh, request_spec)
                events.fail_step(context, server, "revert", refusal)
            else:
                self._steps.revert_resize(context, server, move, request_spec)

    def _prepare_revert(self, context: Any, server: Any, move: Any) -> str | None:
        """Return why the server cannot go back, before Nova destroys this copy of it."""
        host = self._host
        if not host.guests.has(server.uuid):
            return None
        if not peer_rpc.has_old_disk(context, move.source_compute, server.uuid):
            return _CANNOT_GO_BACK
        source, claims = host.read_record(move.source_compute), server.migration_context
        if (
            source
            and claims
            and (missing := device_claims.first_missing(claims.old_resources, source))
        ):
            return _FORMER_DEVICE.format(device=missing)
        is_container = workloads.runtime_of(server) == "container"
        if not is_container or not disk_transfer.resizes_in_place(host, move.source_compute):
            return None
        # A container keeps what it has written since the resize, if that fits its old disk.
        was_running = host.link.report.is_running(server.uuid)
        with host.locks.hold(server.uuid):
            try:
                host.guests.restore_record(server)
                host.guests.stop(server, _GRACE_SECONDS)
                undo = messages.UndoResize(server.uuid)
                host.guests.change(undo, host.shared.conf.compute.build_timeout)
            except HostFailed as error:
                if not host.guests.has(server.uuid):
                    return None
                if was_running:
                    host.guests.start(server, server.get_network_info())
                return _CANNOT_SHRINK.format(why=error.words)
        return None

    def finish_revert(self, context: Any, server_id: str, move: Any, request_spec: Any) -> None:
        with self._locks.hold(server_id):
            server = nova_records.server(context, server_id)
            is_latest = nova_records.latest_move(context, server_id).id == move.id
            if is_latest and server.task_state == task_states.RESIZE_REVERTING:
                self._steps.finish_revert_resize(context, server, move, request_spec)

    # The remedies, under the move's lock. What a step can do is sent to it as a message.

    def give_up(self, context: Any, server: Any, move: Any) -> None:
        steps = self._steps
        if move and move.status in states.LEAVING:
            states.advance(move, "error")
        if move and move.status == "error":
            steps.revert_allocation(context, server, move)
        if server.task_state != task_states.RESIZE_PREP or server.vm_state == vm_states.ERROR:
            is_off = server.system_metadata.get("old_vm_state") == vm_states.STOPPED
            vifs = server.get_network_info()
            self._attachments.reattach(context, server)
            steps.driver.finish_revert_migration(context, server, vifs, move, power_on=not is_off)
            server.vm_state = vm_states.STOPPED if is_off else vm_states.ACTIVE
            server.power_state = steps.power_state(server)
        task, server.task_state = server.task_state, None
        server.drop_migration_context()
        server.save(expected_task_state=[task])
        steps.forget_flavors(server)

    def go_back(self, context: Any, server: Any, move: Any) -> None:
        _mark_reverting(server, move)
        self._steps.rpc.revert_resize(context, server, move, move.dest_compute, None)

    def come_back(self, context: Any, server: Any, move: Any) -> None:
        server.task_state = task_states.RESIZE_REVERTING
        server.save(expected_task_state=[None, task_states.RESIZE_REVERTING])
        self._steps.rpc.finish_revert_resize(context, server, move, move.source_compute, None)

    def take_back(self, context: Any, server: Any, move: Any) -> None:
        """Do, as the source, the part of a revert that a lost destination cannot."""
        server.task_state = task_states.RESIZE_REVERTING
        server.revert_migration_context()
        server.save(expected_task_state=[None, *states.COLD_TASKS])
        states.advance(move, "reverted")
        self._steps.rpc.finish_revert_resize(context, server, move, move.source_compute, None)

    def confirm_again(self, context: Any, server: Any, move: Any) -> None:
        self._steps.rpc.confirm_resize(context, server, move, move.source_compute)

    def confirm_alone(self, context: Any, server: Any, move: Any) -> None:
        self._steps.free_move_allocation(context, move)
        states.advance(move, "confirmed")
        self.tidy(context, server, move)

    def tidy(self, context: Any, server: Any, move: Any) -> None:
        if server.vm_state == vm_states.RESIZED:
            is_off = server.power_state == power_state.SHUTDOWN
            server.vm_state = vm_states.STOPPED if is_off else vm_states.ACTIVE
        server.drop_migration_context()
        self._steps.forget_flavors(server)


def _mark_reverting(server: Any, move: Any) -> None:
    states.advance(move, "reverting")
    server.task_state = task_states.RESIZE_REVERTING
    server.save()


def _stay(server: Any, move: Any, request_spec: Any) -> None:
    """Undo what Nova's API did to begin a revert."""
    states.advance(move, "finished")
    server.vm_state, server.task_state = vm_states.RESIZED, None
    server.save(expected_task_state=[None, task_states.RESIZE_REVERTING])
    if request_spec:
        request_spec.flavor = server.flavor
        try:
            request_spec.save()
        except Exception as error:
            # A cell's conductor need not reach the API's database.
            LOG.warning("The request spec keeps the old flavor: %s", error, instance=server)
