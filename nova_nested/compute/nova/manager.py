"""Nova's compute manager for one delegated host. Each method hands over to a feature."""

import datetime
import functools
import inspect
from typing import Any

import oslo_messaging
from nova import exception
from nova.compute import build_results, manager, vm_states
from oslo_log import log

from nova_nested.compute.devices import claims as device_claims
from nova_nested.compute.exceptions import Refused
from nova_nested.compute.moves import affinity, states
from nova_nested.compute.moves.cold import ColdMoves
from nova_nested.compute.moves.evacuations import Evacuations
from nova_nested.compute.moves.live import LiveMoves
from nova_nested.compute.moves.live_destination import LiveDestination
from nova_nested.compute.moves.live_transfer import LiveTransfer
from nova_nested.compute.nova.driver import NestedDriver
from nova_nested.compute.nova_compat.manager import MultiHostManager
from nova_nested.compute.nova_compat.steps import NovaSteps, recorded
from nova_nested.compute.ports import handover
from nova_nested.compute.ports.network_api import NetworkApi
from nova_nested.compute.servers import late_builds, update_note, updates
from nova_nested.compute.servers.arrivals import Arrivals, unacceptable
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.volumes.nova_attachments import NovaAttachments

LOG = log.getLogger(__name__)


class NestedManager(MultiHostManager):
    """One host's manager. Every public method is open to RPC, so ours are on other classes."""

    def __init__(self, host: ServedHost, transfer: LiveTransfer, since: datetime.datetime) -> None:
        super().__init__(NestedDriver(host, transfer), host.name, host.guests.builds, since)
        self.rt.find_taken = functools.partial(device_claims.taken, host, self.reportclient)
        tunnel_services = functools.partial(handover.tunnel_services, host.shared)
        self.network_api = NetworkApi(tunnel_services, host.locks)
        self.served, self.steps = host, NovaSteps(self)
        self.attachments = NovaAttachments(host, host.volumes, self.steps)
        self.arrivals = Arrivals(host, self.steps)
        self.updates = updates.Updates(host, self.steps, self.arrivals)
        self.cold_moves = ColdMoves(host, self.steps, self.arrivals, self.attachments)
        self.live_moves = LiveMoves(host, self.steps, self.attachments, transfer)
        self.live_destination = LiveDestination(host, self.steps, self.arrivals, self.attachments)
        self.evacuations = Evacuations(host, self.steps)

    def _init_instance(self, context: Any, instance: Any) -> None:
        """Start serving a server, keeping the task by which a stuck move or update is known."""
        if instance.task_state not in states.TASKS and not updates.is_under_way(instance):
            with late_builds.explaining_restart(context, instance):
                super()._init_instance(context, instance)

    def _error_out_instances_whose_build_was_interrupted(self, *args: Any, **kw: Any) -> None:
        """Spare the servers that wait for a standby, whose orders are still in its queue."""
        if self.served.record.standby is None:
            super()._error_out_instances_whose_build_was_interrupted(*args, **kw)

    def validate_console_port(self, ctxt: Any, instance: Any, port: str, console_type: str) -> bool:
        """Admit a console proxy. That of Nova 33 has no other way to make itself known."""
        is_valid: bool = super().validate_console_port(ctxt, instance, port, console_type)
        shared = self.served.shared
        consoles = shared.serial_console if console_type == "serial" else shared.vnc_console
        if is_valid and consoles:
            consoles.expect_proxy(instance.uuid)
        return is_valid

    # Builds, unshelves, rebuilds and evacuations.

    def build_and_run_instance(self, context: Any, instance: Any, **call: Any) -> None:
        """Build a server. With no other host to try, fail here, where the cause is known."""
        if not self.arrivals.late.take(instance):
            return
        if not call.get("host_list"):
            call["filter_properties"].pop("retry", None)
        super().build_and_run_instance(context, instance, **call)

    def _do_build_and_run_instance(self, context: Any, instance: Any, *more: Any, **kw: Any) -> Any:
        try:
            return super()._do_build_and_run_instance(context, instance, *more, **kw)
        except oslo_messaging.MessagingException as error:
            if instance.vm_state != vm_states.ACTIVE:
                raise
            LOG.warning("Cannot close the event of the build: %s", error, instance=instance)
            return build_results.ACTIVE

    def _build_and_run_instance(self, context: Any, instance: Any, *more: Any, **kw: Any) -> None:
        novas = functools.partial(super()._build_and_run_instance, context, instance, *more, **kw)
        call = _arguments(novas)
        wanted = ("request_spec", "image", "block_device_mapping", "requested_networks")
        with self.arrivals.building(context, instance, *(call[each] for each in wanted)):
            novas()

    def _unshelve_instance(self, context: Any, instance: Any, *more: Any, **kw: Any) -> None:
        novas = functools.partial(super()._unshelve_instance, context, instance, *more, **kw)
        call = _arguments(novas)
        with self.arrivals.unshelving(context, instance, call["request_spec"], call["image"]):
            novas()

    def rebuild_instance(self, context: Any, instance: Any, **call: Any) -> None:
        """Judge a rebuild before Nova's own code, where a failure would end in ERROR."""
        novas = functools.partial(super().rebuild_instance, context, instance, **call)
        if call["recreate"]:
            updates.abandon(instance)
            self.evacuations.receive(context, instance, call["migration"], novas)
            return
        if call["preserve_ephemeral"]:
            self.updates.begin(context, instance, call)
            return
        update_note.remove(instance)
        try:
            admitted = self.arrivals.rebuilding(context, instance, call["request_spec"])
        except Refused as refusal:
            self._fail_action(context, instance, refusal)
        with admitted:
            novas()

    @manager.wrap_exception()
    @manager.reverts_task_state
    @manager.wrap_instance_fault
    def _fail_action(self, context: Any, instance: Any, refusal: Refused) -> None:
        raise unacceptable(instance, refusal)

    def _do_rebuild_instance_with_claim(
        self, context: Any, instance: Any, *more: Any, **kw: Any
    ) -> Any:
        rebuild = super()._do_rebuild_instance_with_claim
        novas = functools.partial(rebuild, context, instance, *more, **kw)
        self.attachments.prepare_rebuild(context, instance)
        if not (call := _arguments(novas))["evacuate"]:
            return novas()
        with self.arrivals.evacuating(instance, call["request_spec"]):
            return novas()

    def _validate_instance_group_policy(
        self, context: Any, instance: Any, scheduler_hints: Any = None
    ) -> None:
        with affinity.first_may_leave(self.served, context, instance):
            super()._validate_instance_group_policy(context, instance, scheduler_hints)

    # Resizes and cold migrations.

    def prep_resize(self, context: Any, instance: Any, **call: Any) -> None:
        try:
            if self.cold_moves.is_beginning(context, call["migration"]):
                super().prep_resize(context, instance=instance, **call)
        finally:
            self.steps.forget_pending_resize(instance.uuid)

    def _prep_resize(self, *args: Any, **kw: Any) -> Any:
        call = _arguments(novas := functools.partial(super()._prep_resize, *args, **kw))
        self.arrivals.check_resize(call["instance"], call["request_spec"])
        return novas()

    def resize_instance(self, context: Any, instance: Any, **call: Any) -> None:
        with self.served.move_locks.hold(instance.uuid):
            if self.cold_moves.is_beginning(context, call["migration"]):
                super().resize_instance(context, instance=instance, **call)

    @recorded
    def finish_resize(
        self,
        context: Any,
        disk_info: str,
        image: Any,
        instance: Any,
        migration: Any,
        request_spec: Any,
    ) -> None:
        if self.cold_moves.finish(context, disk_info, image, instance, migration, request_spec):
            self.revert_resize(context, instance, migration, request_spec)

    def _finish_resize(self, context: Any, instance: Any, migration: Any, *more: Any) -> Any:
        novas = functools.partial(super()._finish_resize, context, instance, migration, *more)
        request_spec = _arguments(novas)["request_spec"]
        return self.cold_moves.arrive(context, instance, migration, request_spec, novas)

    @recorded
    def confirm_resize(self, context: Any, instance: Any, migration: Any) -> None:
        self.cold_moves.confirm(context, instance.uuid, migration.id)

    @recorded
    def revert_resize(self, context: Any, instance: Any, migration: Any, request_spec: Any) -> None:
        self.cold_moves.revert(context, instance, migration, request_spec)

    @recorded
    def finish_revert_resize(
        self, context: Any, instance: Any, migration: Any, request_spec: Any
    ) -> None:
        self.cold_moves.finish_revert(context, instance.uuid, migration, request_spec)

    # Live migrations.

    @oslo_messaging.expected_exceptions(exception.MigrationPreCheckError)
    def check_can_live_migrate_destination(self, ctxt: Any, instance: Any, **call: Any) -> Any:
        self.live_destination.check(ctxt, instance)
        return super().check_can_live_migrate_destination(ctxt, instance, **call)

    def live_migration(self, context: Any, instance: Any, migration: Any, **_: Any) -> None:
        self.live_moves.start(context, instance.uuid, migration.id)

    @manager.wrap_exception()
    @manager.wrap_instance_event(prefix="compute")
    def live_migration_abort(self, context: Any, instance: Any, migration_id: int) -> None:
        self.live_moves.abort(context, instance, migration_id)

    def post_live_migration_at_destination(self, context: Any, instance: Any, **call: Any) -> None:
        novas = functools.partial(super().post_live_migration_at_destination, context, **call)
        self.live_destination.take_over(context, instance, novas)

    # Volumes.

    def reserve_block_device_name(self, context: Any, instance: Any, **call: Any) -> Any:
        with self.attachments.checked_afterwards(instance):
            return super().reserve_block_device_name(context, instance=instance, **call)

    def attach_volume(self, context: Any, instance: Any, bdm: Any) -> None:
        with self.attachments.checked_afterwards(instance):
            super().attach_volume(context, instance=instance, bdm=bdm)

    def _attach_volume(self, context: Any, instance: Any, bdm: Any) -> None:
        with self.attachments.attaching(context, instance, bdm):
            super()._attach_volume(context, instance, bdm)

    def detach_volume(self, context: Any, instance: Any, **call: Any) -> None:
        with self.attachments.checked_afterwards(instance):
            super().detach_volume(context, instance=instance, **call)

    def _detach_volume(
        self, context: Any, bdm: Any, instance: Any, destroy_bdm: bool = True, **more: Any
    ) -> None:
        self.attachments.detach(context, bdm, instance, destroy_bdm, **more)

    def _prep_block_device(self, context: Any, instance: Any, bdms: Any) -> Any:
        with self.attachments.preparing(instance, bdms):
            return super()._prep_block_device(context, instance, bdms)

    def _terminate_volume_connections(self, context: Any, instance: Any, bdms: Any) -> None:
        self.attachments.keep_one(context, bdms)
        super()._terminate_volume_connections(context, instance, bdms)

    def _update_volume_attachments(self, context: Any, instance: Any, bdms: Any) -> None:
        self.attachments.keep_one(context, bdms)
        super()._update_volume_attachments(context, instance, bdms)


def _arguments(call: functools.partial[Any]) -> dict[str, Any]:
    """A call's arguments by their names, wherever this release of Nova has them."""
    bound = inspect.signature(call.func).bind(*call.args, **call.keywords)
    bound.apply_defaults()
    return bound.arguments
