"""The destination's steps of a live migration, for which the source's worker calls."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from nova import context as nova_context
from nova import exception, objects
from oslo_serialization import jsonutils

from nova_nested.common import devices, names, workloads
from nova_nested.common.exceptions import CannotWire, Unusable
from nova_nested.compute.exceptions import Explained, HostFailed, Refused
from nova_nested.compute.host import events, nova_records
from nova_nested.compute.moves import peer_rpc, states
from nova_nested.compute.nova_compat.steps import NovaSteps
from nova_nested.compute.ports import handover
from nova_nested.compute.servers import guests, hardware, images
from nova_nested.compute.servers.arrivals import Arrivals
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.volumes import block_devices, host_volumes
from nova_nested.compute.volumes.nova_attachments import NovaAttachments
from nova_nested.protocol import messages
from nova_nested.sandbox import instance_spec, live_migration
from nova_nested.sandbox.tickets import Purpose, Terms

_NOT_HERE = (messages.Cause.NOT_RECEIVED, messages.Cause.SERVER_MISSING)


class LiveDestination:
    """The live migrations to one host."""

    def __init__(
        self, host: ServedHost, steps: NovaSteps, arrivals: Arrivals, attachments: NovaAttachments
    ) -> None:
        self._host, self._steps = host, steps
        self._arrivals, self._attachments = arrivals, attachments

    def check(self, context: Any, server: Any) -> None:
        """Check that the VM may come. The conductor hides a refusal, and tries the next host."""
        try:
            self.judge(context, server)
        except Refused as refusal:
            events.fail_step(context, server, names.LIVE_CHECK, str(refusal))
            raise exception.MigrationPreCheckError(reason=str(refusal)) from None

    def judge(self, context: Any, server: Any) -> messages.RunningVm:
        """Raise Refused unless the running server may come here. Nothing of it has left yet."""
        host = self._host
        if devices.DeviceRequest.of(server.flavor.extra_specs):
            raise Refused(devices.NOT_LIVE)
        self._arrivals.admit(server, None, source=server.host)
        source, here = host.read_record(server.host), host.read_record(host.name)
        if source is None or here is None or workloads.runtime_of(server) != "vm":
            raise Refused("Only a VM on a delegated host can be migrated live to one.")
        if reason := live_migration.refusal(source, here):
            raise Refused(reason)
        try:
            handover.check(host.shared, server, here)
            vm = peer_rpc.describe_vm(context, server.host, server.uuid)
            live_migration.check_source(vm, server.flavor, here)
            host.link.tell(messages.CheckPlatform(vm.platform))
        except (CannotWire, Unusable, exception.NovaException) as error:
            raise Refused(str(error)) from None
        return vm

    def spec(self, server: Any, files: messages.Image) -> messages.ServerSpec:
        """The VM as Nova's records alone describe it. The source's host has no say in it."""
        host, mappings = self._host, host_volumes.mappings_of(server.uuid)
        is_bfv = block_devices.boots_from_volume(mappings)
        provided = {"image": guests.ROOT_VOLUME if is_bfv else images.BLANK, "moved_files": files}
        for use in images.boot_file_ids(server):
            provided[use] = images.named(f"{files.key} {use}", images.format_for(use), keep=False)
        host.ports.tunnels.expect(handover.tunnel_services(host.shared, server.uuid))
        return instance_spec.build(
            *(server, server.image_meta, "vm", provided),
            ports=handover.prepare(host.shared, server, host.id),
            volumes=self._attach(_volumes_of(server.uuid)),
            local_disks=block_devices.local_disks(server.flavor, mappings),
            hardware=hardware.of(server, host.delegation),
        )

    def take_over(self, context: Any, instance: Any, record: Callable[[Any], None]) -> None:
        """Make a VM that runs here this host's. `record` is Nova's own step, given the server."""
        host = self._host
        with host.move_locks.hold(instance.uuid), host.guests.admitting(instance):
            server = nova_records.server(context, instance.uuid)
            move = nova_records.latest_move(context, server.uuid)
            is_due = move and (move.status, move.dest_compute) == (states.SWITCHED, host.name)
            if is_due and server.host != host.name:
                self._take_volumes(server.uuid)
                host.link.refresh()
                record(server)
                host.ports.mark_stale([server.uuid])
                self._steps.tell_scheduler_of_arrival(context, server)

    def _take_volumes(self, server_id: str) -> None:
        admin = nova_context.get_admin_context()
        for mapping in (mappings := _volumes_of(server_id)):
            # A worker that has restarted has forgotten its attachment.
            if not self._host.volumes.attachment_of(mapping.volume_id):
                self._attach([mapping])
            if own := self._host.volumes.attachment_of(mapping.volume_id):
                mapping.attachment_id = own.id
                mapping.connection_info = jsonutils.dumps(own.connection_info)
                mapping.save()
        self._attachments.keep_one(admin, mappings)

    def _attach(self, mappings: Sequence[Any]) -> tuple[messages.Volume, ...]:
        """Make a second attachment of each volume, which Cinder allows for one server."""
        host, cinder, told = self._host, self._steps.cinder, []
        admin = nova_context.get_admin_context()
        self._attachments.keep_one(admin, mappings)
        for each in mappings:
            connector = host.volumes.connector()
            made = cinder.attachment_create(
                admin, each.volume_id, each.instance_uuid, connector, each.device_name
            )
            cinder.attachment_complete(admin, made["id"])
            info = {**made["connection_info"], "serial": each.volume_id}
            told.append(host.volumes.open_beside(each, made["id"], info))
        return tuple(told)


class DestinationEndpoint:
    """The source's calls. Each checks Nova's record of the move, since it may come late."""

    target = peer_rpc.TARGET

    def __init__(self, host: ServedHost, destination: LiveDestination) -> None:
        self._host, self._destination = host, destination

    @peer_rpc.explaining
    def admit_vm(self, context: Any, move_id: int) -> None:
        """Judge the VM ahead of `expect_vm`, since a direct stream opens before that."""
        with self._step(context, move_id, "preparing") as move:
            self._destination.judge(context, nova_records.server(context, move.instance_uuid))

    @peer_rpc.explaining
    def expect_vm(self, context: Any, move_id: int, ticket: dict[str, Any], size: int) -> None:
        host = self._host
        with self._step(context, move_id, "preparing") as move:
            server = nova_records.server(context, move.instance_uuid)
            vm = self._destination.judge(context, server)
            files = images.named(f"{move.uuid} files", "blocks", keep=False)
            terms = Terms.of(host.record, Purpose.DISK_IN, server.uuid, size)
            given = msgspec.convert(ticket, messages.Ticket)
            try:
                request = messages.ReceiveImage(files, given, size, "vm", 0)
                host.link.tell_once(request, host.shared.streams.longest_seconds(terms))
                with host.locks.hold(server.uuid):
                    host.guests.cancel_delete(server.uuid)
                    expect = messages.ExpectVm(self._destination.spec(server, files), vm)
                    host.guests.change(expect, host.shared.conf.compute.build_timeout)
            except Exception:
                host.images.abort(files)
                raise

    @peer_rpc.explaining
    def receive_vm(self, context: Any, move_id: int, streams: str) -> None:
        with self._step(context, move_id, "preparing") as move:
            tickets = msgspec.json.decode(streams, type=messages.MigrationStreams)
            self._host.link.tell_once(messages.ReceiveVm(move.instance_uuid, tickets))

    @peer_rpc.explaining
    def run_vm(self, context: Any, move_id: int, paused: bool) -> tuple[str, str] | None:
        """Run the VM. If the host has no such VM to run, return the cause and its words."""
        with self._step(context, move_id, states.SWITCHED) as move:
            try:
                self._host.link.tell(messages.RunVm(move.instance_uuid, paused))
            except HostFailed as error:
                if error.cause not in _NOT_HERE:
                    raise
                return error.cause.value, error.words
        return None

    def drop_vm(self, context: Any, move_id: int) -> None:
        move = objects.Migration.get_by_id(context.elevated("yes"), move_id)
        with self._host.move_locks.hold(move.instance_uuid):
            admin = nova_context.get_admin_context()
            is_deleted = guests.is_deleted(admin, move.instance_uuid)
            if not is_deleted:
                latest = nova_records.latest_move(admin, move.instance_uuid)
                if latest.id != move_id or latest.status in (states.SWITCHED, "completed"):
                    return
            self._host.guests.destroy(move.instance_uuid)

    @contextlib.contextmanager
    def _step(self, context: Any, move_id: int, status: str) -> Iterator[Any]:
        move = nova_records.move(context, move_id)
        if (move.status, move.dest_compute) != (status, self._host.name):
            raise Explained(text="The live migration is over.")
        with self._host.move_locks.hold(move.instance_uuid):
            yield move


def _volumes_of(server_id: str) -> list[Any]:
    return [each for each in host_volumes.mappings_of(server_id) if each.is_volume]
