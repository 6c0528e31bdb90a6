"""Nova's live migration, in steps that a worker can take up again after any crash.

Nova's own keep their state in memory, and give a migration up at a restart whichever side runs the
VM. Here the migration's status decides: from "post-migrating" on the VM is the destination's, and
before that it is the source's.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import oslo_messaging
from nova import context as nova_context
from nova import exception, objects
from nova.compute import manager, task_states, vm_states
from nova.compute import utils as compute_utils
from oslo_log import log

from nova_nested.common import names
from nova_nested.compute.exceptions import HostError, HostFailed, Refused
from nova_nested.compute.migration import live_source, migration_plan, peer_rpc
from nova_nested.compute.nova_compat import (
    events,
    live_destination,
    migrations,
    multi_host,
    volumes,
)
from nova_nested.compute.served_host import ServedHost
from nova_nested.compute.vif import handover
from nova_nested.compute.virt import guests
from nova_nested.compute.volume import host_volumes
from nova_nested.db.records import Task
from nova_nested.protocol import messages

LOG = log.getLogger(__name__)

_SWITCHED = migration_plan.SWITCHED


class LiveMigratingManager(volumes.AttachingManager):
    """A manager whose live migrations never leave a VM running twice, or not at all."""

    served: ServedHost

    @oslo_messaging.expected_exceptions(exception.MigrationPreCheckError)
    def check_can_live_migrate_destination(self, ctxt: Any, instance: Any, **call: Any) -> Any:
        try:
            live_destination.judge(self, self.served, ctxt, instance)
        except Refused as refusal:
            # The conductor goes on to the next host, and at last says only that none was found.
            events.fail_step(ctxt, instance, names.LIVE_CHECK, str(refusal))
            raise exception.MigrationPreCheckError(reason=str(refusal)) from None
        return super().check_can_live_migrate_destination(ctxt, instance, **call)

    def live_migration(self, context: Any, instance: Any, migration: Any, **_: Any) -> None:
        with migrations.turn(self, instance.uuid):
            move = objects.Migration.get_by_id(context.elevated(), migration.id)
            if move.status == "accepted":
                live_source.set_status(move, "queued")
                work = functools.partial(_migrate, self, context, move)
                self.served.live_source.submit(instance.uuid, work)

    @manager.wrap_exception()
    @manager.wrap_instance_event(prefix="compute")
    def live_migration_abort(self, context: Any, instance: Any, migration_id: int) -> None:
        with _announced(self, context, instance, "live_migration_abort"):
            if migrations.latest_move(context, instance.uuid).id == migration_id:
                self.served.live_source.abort(instance.uuid)

    def post_live_migration_at_destination(self, context: Any, instance: Any, **call: Any) -> None:
        host = self.served
        with migrations.turn(self, instance.uuid), host.guests.admitting(instance):
            server = migrations.server_by_id(context, instance.uuid)
            move = migrations.latest_move(context, server.uuid)
            is_due = move and (move.status, move.dest_compute) == (_SWITCHED, self.host)
            if is_due and server.host != self.host:
                live_destination.take_volumes(self, host, server.uuid)
                host.link.refresh()
                super().post_live_migration_at_destination(context, server, **call)
                host.ports.doubt([server.uuid])
                self._update_scheduler_instance_info(context, server)

    def _init_instance(self, context: Any, instance: Any) -> None:
        if instance.task_state != task_states.MIGRATING:
            super()._init_instance(context, instance)


def see_through(compute: LiveMigratingManager, context: Any, server: Any, move: Any) -> None:
    """Within `turn`: finish or undo one that nothing is working on."""
    if move and move.status == _SWITCHED:
        _finish(compute, context, server, move)
        return
    is_open = move and move.status in migration_plan.LIVE
    text = "It was cut short, and the server stays on its host. Try it again."
    _undo(compute, context, server, move, text if is_open else None)


def complete(compute: LiveMigratingManager, context: Any, move: Any) -> None:
    """The source's last step, once Nova has the server on its destination."""
    live_source.set_status(move, "completed")
    compute.reportclient.delete_allocation_for_instance(
        context, move.uuid, consumer_type="migration", force=True
    )
    compute._delete_scheduler_instance_info(context, move.instance_uuid)


def _migrate(compute: LiveMigratingManager, context: Any, move: Any) -> None:
    """Whatever this leaves undone, the watch over migrations takes up."""
    context.update_store()
    try:
        with migrations.turn(compute, move.instance_uuid):
            server = migrations.server_by_id(context, move.instance_uuid)
            with compute_utils.EventReporter(
                context, "compute_live_migration", compute.host, server.uuid
            ):
                _copy_and_switch(compute, context, server, move)
    except Exception:
        LOG.exception("Migration %s is left to be seen through", move.uuid)
    finally:
        if guests.is_deleted(context, move.instance_uuid):
            _drop(compute, context, move)


def _copy_and_switch(compute: LiveMigratingManager, context: Any, server: Any, move: Any) -> None:
    with contextlib.ExitStack() as sent:
        try:
            sent.enter_context(compute.served.live_source.sent(context, server, move))
        except live_source.Aborted:
            _undo(compute, context, server, move, None, status="cancelled")
        except Exception as error:
            is_explained = isinstance(error, exception.NovaException)
            LOG.warning("Migration %s failed: %s", move.uuid, error, exc_info=not is_explained)
            text = f"The server stays on its host. {events.explanation(error)}"
            _undo(compute, context, server, move, text)
        else:
            # If this fails, it may have been stored all the same, so neither side runs the VM yet.
            live_source.set_status(move, _SWITCHED)
            _finish(compute, context, server, move)


def _finish(compute: LiveMigratingManager, context: Any, server: Any, move: Any) -> None:
    host, there = compute.served, move.dest_compute
    if _is_lost(host, there):
        _undo(compute, context, server, move, "The destination is lost. The server is restarted.")
        return
    paused = server.vm_state == vm_states.PAUSED
    absence = peer_rpc.ask(context, there, "run_vm", move_id=move.id, paused=paused)
    if absence and host.guests.has(server.uuid):
        text = f"The server stays on its host. The destination says: {absence[1]}"
        _undo(
            compute, context, server, move, text, has_run=absence[0] != messages.Cause.NOT_RECEIVED
        )
        return
    # The administrator's token may have expired by now.
    admin = nova_context.get_admin_context()
    admin.request_id = context.request_id
    with host.locks.hold(server.uuid):
        handover.switch(host.shared, server.uuid, names.host_id_of(there) or "")
        host.volumes.close(server.uuid)
        host.guests.destroy(server.uuid)
    with _announced(compute, admin, server, "live_migration_post"):
        handover.release_other(host.shared, server.uuid)
        compute.network_api.migrate_instance_start(admin, server, move)
        compute.compute_rpcapi.post_live_migration_at_destination(admin, server, True, there)
        complete(compute, admin, move)
    compute._clean_instance_console_tokens(admin, server)
    multi_host.publish_resources(compute, admin)
    LOG.info("Migrated the server live to %s", there, instance=server)


def _undo(
    compute: LiveMigratingManager,
    context: Any,
    server: Any,
    move: Any,
    text: str | None,
    status: str = "failed",
    has_run: bool = False,
) -> None:
    """The server's task lasts until its host has taken it back, so this is tried until then."""
    host, admin, unreached = compute.served, nova_context.get_admin_context(), None
    admin.request_id = context.request_id
    is_ours = move is not None and move.source_compute == compute.host
    if is_ours and move.status == _SWITCHED:
        live_source.set_status(move, "running")
    has_run = has_run or (is_ours and _is_lost(host, move.dest_compute))
    try:
        host.guests.change(
            messages.KeepVm(server.uuid, has_run), host.shared.conf.compute.build_timeout
        )
    except HostError as error:
        is_gone = isinstance(error, HostFailed) and error.cause is messages.Cause.SERVER_MISSING
        unreached = None if is_gone else error
    if is_ours and move.status in migration_plan.LIVE:
        if text:
            events.fail_step(context, server, "live_migration", text)
        with _announced(compute, admin, server, "live_migration_rollback"):
            _drop(compute, admin, move)
            _restore(compute, admin, server, move)
            live_source.set_status(move, status)
    if unreached:
        host.live_source.unreached.add(server.uuid)
        raise unreached
    host.live_source.unreached.discard(server.uuid)
    server.task_state, server.progress = None, 0
    server.power_state = compute._get_power_state(server)
    server.save(expected_task_state=[task_states.MIGRATING])


def _drop(compute: LiveMigratingManager, context: Any, move: Any) -> None:
    """A destination that misses this finds the copy among its leftovers."""
    try:
        if move.dest_compute and peer_rpc.is_up(context, move.dest_compute):
            peer_rpc.call(context, move.dest_compute, "drop_vm", move_id=move.id)
    except Exception as error:
        LOG.warning("Cannot drop the copy on %s: %s", move.dest_compute, error)


def _restore(compute: LiveMigratingManager, context: Any, server: Any, move: Any) -> None:
    """Take back from Neutron, Cinder and Placement what was the destination's."""
    handover.release_other(compute.served.shared, server.uuid)
    compute._keep_one_attachment(context, host_volumes.mappings_of(server.uuid))
    if move.dest_compute:
        compute.network_api.setup_networks_on_host(
            context, server, move.dest_compute, teardown=True
        )
    is_held = compute.reportclient.get_allocations_for_consumer(context, move.uuid)
    if is_held and not guests.is_deleted(context, server.uuid):
        compute._revert_allocation(context, server, move)


def _is_lost(host: ServedHost, name: str | None) -> bool:
    return bool(name) and host.has_given_up_on(name or "", Task.EVACUATE, Task.DELETE_SERVERS)


@contextlib.contextmanager
def _announced(
    compute: LiveMigratingManager, context: Any, server: Any, action: str
) -> Iterator[None]:
    notify = functools.partial(
        compute_utils.notify_about_instance_action, context, server, compute.host, action
    )
    notify(phase="start", best_effort=True)
    yield
    notify(phase="end", best_effort=True)
