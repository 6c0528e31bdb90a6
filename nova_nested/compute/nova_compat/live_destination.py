"""A host's part in a live migration as its destination, for which the source's worker calls."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from nova import context as nova_context
from nova import exception, objects
from oslo_serialization import jsonutils

from nova_nested.common import workloads
from nova_nested.common.exceptions import CannotWire, Unusable
from nova_nested.compute.exceptions import Explained, HostFailed, Refused
from nova_nested.compute.migration import peer_rpc
from nova_nested.compute.nova_compat import migrations, volumes
from nova_nested.compute.served_host import ServedHost
from nova_nested.compute.vif import handover
from nova_nested.compute.virt import guests, hardware, images
from nova_nested.compute.volume import block_devices, host_volumes
from nova_nested.protocol import messages
from nova_nested.sandbox import instance_spec, live_migration
from nova_nested.sandbox.tickets import Purpose, Terms

_NOT_HERE = (messages.Cause.NOT_RECEIVED, messages.Cause.SERVER_MISSING)


def judge(
    compute: volumes.AttachingManager, host: ServedHost, context: Any, server: Any
) -> messages.RunningVm:
    """Raise Refused unless the running server may come here. Nothing of it has left yet."""
    compute._admit(server, None, None, server.host)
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


def take_volumes(compute: volumes.AttachingManager, host: ServedHost, server_id: str) -> None:
    """Make Nova's mappings this host's, once the VM runs here."""
    admin = nova_context.get_admin_context()
    for mapping in (mappings := _volumes_of(server_id)):
        # A worker that has restarted has forgotten its attachment.
        if not host.volumes.attachment_of(mapping.volume_id):
            _attach(compute, host, [mapping])
        if own := host.volumes.attachment_of(mapping.volume_id):
            mapping.attachment_id = own.id
            mapping.connection_info = jsonutils.dumps(own.connection_info)
            mapping.save()
    compute._keep_one_attachment(admin, mappings)


class DestinationEndpoint:
    """Served beside Nova's manager. Each call checks Nova's record, since it may come late."""

    target = peer_rpc.TARGET

    def __init__(self, compute: volumes.AttachingManager, host: ServedHost) -> None:
        self._compute, self._host = compute, host

    @peer_rpc.explaining
    def expect_vm(self, context: Any, move_id: int, ticket: dict[str, Any], size: int) -> None:
        host = self._host
        with self._step(context, move_id, "preparing") as move:
            server = migrations.server_by_id(context, move.instance_uuid)
            vm = judge(self._compute, host, context, server)
            files = images.named(f"{move.uuid} files", "blocks", keep=False)
            terms = Terms.of(host.record, Purpose.DISK_IN, server.uuid, size)
            given = msgspec.convert(ticket, messages.Ticket)
            try:
                request = messages.ReceiveImage(files, given, size, "vm", 0)
                host.link.tell_once(request, host.shared.streams.longest_seconds(terms))
                with host.locks.hold(server.uuid):
                    host.guests.cancel_delete(server.uuid)
                    expect = messages.ExpectVm(self._spec(server, files), vm)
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
        """If the host says that it has no such VM to run: the cause, and its words."""
        with self._step(context, move_id, "post-migrating") as move:
            try:
                self._host.link.tell(messages.RunVm(move.instance_uuid, paused))
            except HostFailed as error:
                if error.cause not in _NOT_HERE:
                    raise
                return error.cause.value, error.words
        return None

    def drop_vm(self, context: Any, move_id: int) -> None:
        move = objects.Migration.get_by_id(context.elevated("yes"), move_id)
        with migrations.turn(self._compute, move.instance_uuid):
            admin = nova_context.get_admin_context()
            is_deleted = guests.is_deleted(admin, move.instance_uuid)
            if not is_deleted:
                latest = migrations.latest_move(admin, move.instance_uuid)
                if latest.id != move_id or latest.status in ("post-migrating", "completed"):
                    return
            self._host.guests.destroy(move.instance_uuid)

    @contextlib.contextmanager
    def _step(self, context: Any, move_id: int, status: str) -> Iterator[Any]:
        move = objects.Migration.get_by_id(context.elevated(), move_id)
        if (move.status, move.dest_compute) != (status, self._host.name):
            raise Explained(text="The live migration is over.")
        with migrations.turn(self._compute, move.instance_uuid):
            yield move

    def _spec(self, server: Any, files: messages.Image) -> messages.ServerSpec:
        """From Nova's records alone. The source's host has no say in it."""
        host, mappings = self._host, host_volumes.mappings_of(server.uuid)
        is_bfv = block_devices.boots_from_volume(mappings)
        provided = {"image": guests.ROOT_VOLUME if is_bfv else images.BLANK, "moved_files": files}
        for use in images.boot_file_ids(server):
            provided[use] = images.named(f"{files.key} {use}", images.format_for(use), keep=False)
        host.ports.tunnels.expect(handover.tunnel_services(host.shared, server.uuid))
        return instance_spec.build(
            *(server, server.image_meta, "vm", provided),
            ports=handover.prepare(host.shared, server, host.id),
            volumes=_attach(self._compute, host, _volumes_of(server.uuid)),
            local_disks=block_devices.local_disks(server.flavor, mappings),
            hardware=hardware.of(server, host.delegation),
        )


def _attach(
    compute: volumes.AttachingManager, host: ServedHost, mappings: Sequence[Any]
) -> tuple[messages.Volume, ...]:
    """A second attachment of each, which Cinder allows for one server."""
    admin, cinder, told = nova_context.get_admin_context(), compute.volume_api, []
    compute._keep_one_attachment(admin, mappings)
    for each in mappings:
        connector = host.shared.volumes.backends.connector(host.name)
        made = cinder.attachment_create(
            admin, each.volume_id, each.instance_uuid, connector, each.device_name
        )
        cinder.attachment_complete(admin, made["id"])
        info = {**made["connection_info"], "serial": each.volume_id}
        told.append(host.volumes.open_beside(each, made["id"], info))
    return tuple(told)


def _volumes_of(server_id: str) -> list[Any]:
    return [each for each in host_volumes.mappings_of(server_id) if each.is_volume]
