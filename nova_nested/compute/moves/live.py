"""The source's steps of a live migration, which a worker can take up again after any crash.

Nova's own keep their state in memory, and give a migration up at a restart whichever side runs the
VM. Here the migration's status decides, so a VM never runs twice, or not at all.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from nova import context as nova_context
from nova import exception
from nova.compute import task_states, vm_states
from nova.compute import utils as compute_utils
from oslo_log import log

from nova_nested.common import names
from nova_nested.compute.exceptions import HostError, HostFailed
from nova_nested.compute.host import events, nova_records
from nova_nested.compute.moves import peer_rpc, states
from nova_nested.compute.moves.live_transfer import Aborted, LiveTransfer
from nova_nested.compute.nova_compat.steps import NovaSteps
from nova_nested.compute.ports import handover
from nova_nested.compute.servers import guests
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.volumes import host_volumes
from nova_nested.compute.volumes.nova_attachments import NovaAttachments
from nova_nested.protocol import messages

LOG = log.getLogger(__name__)

_CUT_SHORT = "The live migration was cut short, and the server stays on its host. Try it again."


class LiveMoves:
    """The live migrations from one host."""

    def __init__(
        self,
        host: ServedHost,
        steps: NovaSteps,
        attachments: NovaAttachments,
        transfer: LiveTransfer,
    ) -> None:
        self._host, self._steps, self._attachments = host, steps, attachments
        self.transfer = transfer
        # Servers whose migration has been undone, though the host has yet to hear of it.
        self.awaiting_host: set[str] = set()

    def start(self, context: Any, server_id: str, move_id: int) -> None:
        with self._host.move_locks.hold(server_id):
            move = nova_records.move(context, move_id)
            if move.status != "accepted":
                return
            states.advance(move, "queued")
            self.transfer.enqueue(server_id, functools.partial(self._migrate, context, move))
        self.transfer.start(server_id)

    def abort(self, context: Any, server: Any, move_id: int) -> None:
        with self._announced(context, server, "live_migration_abort"):
            if nova_records.latest_move(context, server.uuid).id == move_id:
                self.transfer.abort(server.uuid)

    def _migrate(self, context: Any, move: Any) -> None:
        """Whatever this leaves undone, the recovery takes up."""
        context.update_store()
        try:
            with self._host.move_locks.hold(move.instance_uuid):
                server = nova_records.server(context, move.instance_uuid)
                with compute_utils.EventReporter(
                    context, "compute_live_migration", self._host.name, server.uuid
                ):
                    self._copy_and_switch(context, server, move)
        except Exception:
            LOG.exception(
                "Migration %s was interrupted, and will be finished or undone later", move.uuid
            )
        finally:
            if guests.is_deleted(context, move.instance_uuid):
                _drop_copy(context, move)

    def _copy_and_switch(self, context: Any, server: Any, move: Any) -> None:
        with contextlib.ExitStack() as sent:
            try:
                sent.enter_context(self.transfer.sent(context, server, move))
            except Aborted:
                self._undo(context, server, move, None, ending="cancelled")
            except Exception as error:
                is_explained = isinstance(error, exception.NovaException)
                LOG.warning("Migration %s failed: %s", move.uuid, error, exc_info=not is_explained)
                text = f"The server stays on its host. {events.explanation(error)}"
                self._undo(context, server, move, text)
            else:
                # If this fails it may have been stored all the same, so neither side runs the VM.
                states.advance(move, states.SWITCHED)
                self.finish(context, server, move)

    # These three are also remedies.

    def finish(self, context: Any, server: Any, move: Any) -> None:
        host, steps, there = self._host, self._steps, move.dest_compute
        if host.is_lost(there):
            self._undo(context, server, move, "The destination is lost. The server is restarted.")
            return
        paused = server.vm_state == vm_states.PAUSED
        absence = peer_rpc.ask(context, there, "run_vm", move_id=move.id, paused=paused)
        if absence and host.guests.has(server.uuid):
            cause, words = absence
            text = f"The server stays on its host. The destination says: {words}"
            self._undo(context, server, move, text, has_run=cause != messages.Cause.NOT_RECEIVED)
            return
        admin = _own_context(context)
        with host.locks.hold(server.uuid):
            handover.switch(host.shared, server.uuid, names.host_id_of(there) or "")
            host.volumes.close(server.uuid)
            host.guests.destroy(server.uuid)
        with self._announced(admin, server, "live_migration_post"):
            handover.release_other(host.shared, server.uuid)
            steps.neutron.migrate_instance_start(admin, server, move)
            steps.rpc.post_live_migration_at_destination(admin, server, True, there)
            self.complete(admin, server, move)
        steps.revoke_console_tokens(admin, server)
        steps.publish_resources(admin)
        LOG.info("Migrated the server live to %s", there, instance=server)

    def complete(self, context: Any, server: Any, move: Any) -> None:
        """Take the source's last step, once Nova has the server on its destination."""
        states.advance(move, "completed")
        self._steps.free_move_allocation(context, move)
        self._steps.tell_scheduler_of_departure(context, server.uuid)

    def undo(self, context: Any, server: Any, move: Any) -> None:
        self._undo(context, server, move, _CUT_SHORT)

    def _undo(
        self,
        context: Any,
        server: Any,
        move: Any,
        text: str | None,
        ending: str = "failed",
        has_run: bool = False,
    ) -> None:
        """Undo a migration. The server's task lasts until its host has taken it back."""
        host, admin, unreached = self._host, _own_context(context), None
        is_ours = move is not None and move.source_compute == host.name
        if is_ours and move.status == states.SWITCHED:
            states.advance(move, "running")
        has_run = has_run or (is_ours and host.is_lost(move.dest_compute))
        try:
            keep = messages.KeepVm(server.uuid, has_run)
            host.guests.change(keep, host.shared.conf.compute.build_timeout)
        except HostError as error:
            is_gone = isinstance(error, HostFailed) and error.cause is messages.Cause.SERVER_MISSING
            unreached = None if is_gone else error
        if is_ours and move.status in states.LIVE_OPEN:
            if text:
                events.fail_step(context, server, "live_migration", text)
            with self._announced(admin, server, "live_migration_rollback"):
                _drop_copy(admin, move)
                self._release_destination(admin, server, move)
                states.advance(move, ending)
        if unreached:
            self.awaiting_host.add(server.uuid)
            raise unreached
        self.awaiting_host.discard(server.uuid)
        server.task_state, server.progress = None, 0
        server.power_state = self._steps.power_state(server)
        server.save(expected_task_state=[task_states.MIGRATING])

    def _release_destination(self, context: Any, server: Any, move: Any) -> None:
        """Take back from Neutron, Cinder and Placement what was the destination's."""
        handover.release_other(self._host.shared, server.uuid)
        self._attachments.keep_one(context, host_volumes.mappings_of(server.uuid))
        if there := move.dest_compute:
            self._steps.neutron.setup_networks_on_host(context, server, there, teardown=True)
        if not guests.is_deleted(context, server.uuid):
            self._steps.revert_allocation(context, server, move)

    @contextlib.contextmanager
    def _announced(self, context: Any, server: Any, action: str) -> Iterator[None]:
        notify = functools.partial(
            compute_utils.notify_about_instance_action, context, server, self._host.name, action
        )
        notify(phase="start", best_effort=True)
        yield
        notify(phase="end", best_effort=True)


def _own_context(context: Any) -> Any:
    """A context for the same request, since the administrator's token may have expired by now."""
    admin = nova_context.get_admin_context()
    admin.request_id = context.request_id
    return admin


def _drop_copy(context: Any, move: Any) -> None:
    """Have the destination drop its copy. If it misses this, the copy is a leftover."""
    try:
        if move.dest_compute and peer_rpc.is_up(context, move.dest_compute):
            peer_rpc.call(context, move.dest_compute, "drop_vm", move_id=move.id)
    except Exception as error:
        LOG.warning("Cannot drop the copy on %s: %s", move.dest_compute, error)
