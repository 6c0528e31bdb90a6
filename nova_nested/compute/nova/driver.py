"""The virt driver: Nova's operations as requests to one host."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from nova import context as nova_context
from nova import exception, objects
from nova.compute import task_states
from nova.image import glance
from nova.virt import driver, hardware

from nova_nested.cloud import placement
from nova_nested.common import devices, workloads
from nova_nested.common.exceptions import Unusable
from nova_nested.compute.exceptions import Explained, HostError, HostFailed, HostUnreachable
from nova_nested.compute.host import events
from nova_nested.compute.moves.disk_transfer import DiskTransfer
from nova_nested.compute.moves.live_transfer import LiveTransfer
from nova_nested.compute.nova import diagnostics, inventory
from nova_nested.compute.servers import guest_agent, guests
from nova_nested.compute.servers import hardware as vm_hardware
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.volumes import block_devices, host_volumes
from nova_nested.compute.volumes.exceptions import SkipRollback, Undecided
from nova_nested.protocol import messages
from nova_nested.sandbox import hypervisors

_SOFT_REBOOT_GRACE = 60


class NestedDriver(driver.ComputeDriver):
    """Nova's driver for one host. It answers from the last report, so a slow host holds no lock."""

    capabilities = {  # noqa: RUF012
        **driver.ComputeDriver.capabilities,
        "supports_attach_interface": True,
        "supports_bfv_rescue": True,
        "supports_device_tagging": True,
        "supports_evacuate": True,
        "supports_extend_volume": True,
        "supports_image_type_ami": True,
        "supports_image_type_iso": True,
        "supports_image_type_qcow2": True,
        "supports_image_type_raw": True,
        "supports_tagged_attach_volume": True,
    }

    def __init__(self, host: ServedHost, live_transfer: LiveTransfer) -> None:
        super().__init__(virtapi=None)
        self._disk_transfer, self._live_transfer = DiskTransfer(host), live_transfer
        self._host, self._name, self._link, self._guests = host, host.name, host.link, host.guests

    # The host.

    def init_host(self, host: str) -> None:
        """Do nothing, since the link is already up."""

    def get_host_uptime(self) -> None:
        """Give no uptime. Nova asks often, and would log each refusal as an error."""

    def get_host_ip_addr(self) -> str:
        """Nova hands this to the source of a move, which so knows where the server is going."""
        return self._name

    def get_available_nodes(self, refresh: bool = False) -> list[str]:
        return [self._name]

    def get_nodenames_by_uuid(self, refresh: bool = False) -> dict[str, str]:
        return {self._host.id: self._name}

    def get_available_resource(self, nodename: str) -> dict[str, Any]:
        return inventory.node_resources(self._host.record)

    def update_provider_tree(
        self, provider_tree: Any, nodename: str, allocations: Any = None
    ) -> None:
        # Nova sets this one trait itself, by the capability.
        has_it = "firmware.secure-boot" in hypervisors.features(self._host.record)
        self.capabilities = {**self.capabilities, "supports_secure_boot": has_it}
        in_use = functools.partial(placement.classes_in_use, self._host.shared.cloud, self._host.id)
        inventory.update_provider(provider_tree, self._host.delegation, in_use)

    # What runs on it.

    def list_instance_uuids(self) -> list[str]:
        """Nova acts on whatever this lists, so list only servers that it has placed here."""
        context = nova_context.get_admin_context(read_deleted="yes")
        if not (named := self._link.report.unplaced(())):
            return []
        wanted = {"host": self._name, "uuid": list(named)}
        placed = objects.InstanceList.get_by_filters(context, wanted, expected_attrs=[])
        return [each.uuid for each in placed if self._link.report.has(each.uuid)]

    def get_num_instances(self) -> int:
        return len(self.list_instance_uuids())

    def get_info(self, instance: Any, use_cache: bool = True) -> Any:
        power = self._link.report.power_of(instance.uuid)
        is_ours = instance.host == self._name or instance.uuid in self._guests.admitted
        if power is None or not is_ours:
            raise exception.InstanceNotFound(instance_id=instance.uuid)
        return hardware.InstanceInfo(state=guests.POWER_STATES[power])

    # A server's life.

    def spawn(
        self,
        context: Any,
        instance: Any,
        image_meta: Any,
        injected_files: Any,
        admin_password: str | None,
        allocations: Any,
        network_info: Any = None,
        block_device_info: Any = None,
        power_on: bool = True,
        accel_info: Any = None,
    ) -> None:
        runtime = workloads.Workload.of_image(image_meta).runtime
        mappings = _mappings(instance, block_device_info)
        is_bfv = block_devices.boots_from_volume(mappings)
        if reason := workloads.unsupported(instance.flavor, runtime, is_bfv):
            raise exception.BuildAbortException(instance_uuid=instance.uuid, reason=reason)
        self._guests.create(
            context,
            instance,
            image_meta,
            network_info,
            start=power_on,
            files=injected_files,
            password=admin_password,
            mappings=mappings,
        )

    def destroy(self, context: Any, instance: Any, *_: Any, **__: Any) -> None:
        self._host.shared.streams.cut_arrival(self._host.id, instance.uuid)
        self._guests.destroy(instance.uuid)

    def power_off(self, instance: Any, timeout: int = 0, retry_interval: int = 0) -> None:
        """Stop a server. A missing one passes, since its remedy, a rebuild, begins here."""
        try:
            self._guests.stop(instance, timeout)
        except HostFailed as error:
            if error.cause is not messages.Cause.SERVER_MISSING:
                raise

    def power_on(self, context: Any, instance: Any, network_info: Any, *_: Any, **__: Any) -> None:
        self._guests.start(instance, network_info)

    def resume(self, context: Any, instance: Any, network_info: Any, *_: Any, **__: Any) -> None:
        with _as_it_was():
            self._guests.start(instance, network_info)

    def reboot(
        self, context: Any, instance: Any, network_info: Any, reboot_type: str, *_: Any, **__: Any
    ) -> None:
        grace = _SOFT_REBOOT_GRACE if reboot_type == "SOFT" else 0
        with _shown(context, instance, "reboot"):
            stop = messages.StopServer(instance.uuid, grace)
            self._guests.restart(instance, network_info, stop, grace)

    def pause(self, instance: Any) -> None:
        self._guests.change(messages.PauseServer(instance.uuid))

    def unpause(self, instance: Any) -> None:
        self._guests.start(instance, instance.get_network_info())

    def suspend(self, context: Any, instance: Any) -> None:
        if devices.DeviceRequest.of(instance.flavor.extra_specs):
            raise exception.InstanceFaultRollback(Explained(text=devices.NOT_SUSPENDED))
        with _as_it_was():
            self._guests.rest(instance, messages.PauseServer(instance.uuid, suspend=True))

    def rescue(
        self,
        context: Any,
        instance: Any,
        network_info: Any,
        image_meta: Any,
        password: str,
        *_: Any,
    ) -> None:
        own = workloads.Workload.of_image(instance.image_meta)
        if workloads.Workload.of_image(image_meta).runtime != own.runtime:
            raise exception.ImageUnacceptable(
                image_id=image_meta.id, reason=f"this server is rescued by an image for {own}."
            )
        self._guests.create(
            context, instance, image_meta, network_info, password=password, as_rescue=True
        )

    def unrescue(self, context: Any, instance: Any) -> None:
        self._guests.restart(
            instance, instance.get_network_info(), messages.EndRescue(instance.uuid)
        )

    # Its disk.

    def snapshot(self, context: Any, instance: Any, image_id: str, update_task_state: Any) -> None:
        """Upload a snapshot. The image keeps the properties that Nova's API gave it."""
        update_task_state(task_state=task_states.IMAGE_PENDING_UPLOAD)
        with _shown(context, instance, "snapshot"), self._host.exports.fetch(instance) as copy:
            file, disk_format = copy
            update_task_state(
                task_state=task_states.IMAGE_UPLOADING,
                expected_state=task_states.IMAGE_PENDING_UPLOAD,
            )
            formats = {"disk_format": disk_format, "container_format": "bare"}
            glance.API().update(context, image_id, formats, file)

    def migrate_disk_and_power_off(
        self,
        context: Any,
        instance: Any,
        dest: str,
        flavor: Any,
        network_info: Any,
        block_device_info: Any = None,
        timeout: int = 0,
        retry_interval: int = 0,
    ) -> str:
        mappings = _mappings(instance, block_device_info)
        return self._disk_transfer.leave(instance, dest, flavor, network_info, mappings, timeout)

    def finish_migration(
        self,
        context: Any,
        migration: Any,
        instance: Any,
        disk_info: str,
        network_info: Any,
        image_meta: Any,
        resize_instance: bool,
        allocations: Any,
        block_device_info: Any = None,
        power_on: bool = True,
        share_info: Any = None,
    ) -> None:
        mappings = _mappings(instance, block_device_info)
        self._disk_transfer.arrive(
            context, migration, instance, disk_info, network_info, image_meta, mappings, power_on
        )

    def confirm_migration(self, context: Any, migration: Any, instance: Any, vifs: Any) -> None:
        """Drop the source's copy. An absent host drops it when it returns."""
        with contextlib.suppress(HostError):
            self._guests.change(messages.DropAside(instance.uuid))

    def finish_revert_migration(
        self,
        context: Any,
        instance: Any,
        network_info: Any,
        migration: Any,
        block_device_info: Any = None,
        power_on: bool = True,
        share_info: Any = None,
    ) -> None:
        self._guests.bring_back(instance, network_info, power_on)

    # Live migration, whose other steps are the manager's.

    def check_can_live_migrate_destination(self, *_: Any, **__: Any) -> Any:
        unshared = {"is_shared_block_storage": False, "is_shared_instance_path": False}
        return objects.LibvirtLiveMigrateData(block_migration=True, **unshared)

    def check_can_live_migrate_source(self, context: Any, instance: Any, data: Any, *_: Any) -> Any:
        return data

    def cleanup_live_migration_destination_check(self, context: Any, data: Any) -> None:
        """Do nothing, since the check leaves nothing."""

    def post_live_migration_at_destination(self, context: Any, instance: Any, *_: Any) -> None:
        """Do nothing, since the VM already runs."""

    def live_migration_force_complete(self, instance: Any) -> None:
        self._live_transfer.force(instance.uuid)

    # Its guest agent.

    def quiesce(self, context: Any, instance: Any, image_meta: Any) -> None:
        guest_agent.quiesce(self._link, instance, frozen=True)

    def unquiesce(self, context: Any, instance: Any, image_meta: Any) -> None:
        guest_agent.quiesce(self._link, instance, frozen=False)

    def set_admin_password(self, instance: Any, new_pass: str) -> None:
        try:
            guest_agent.set_password(self._link, instance, new_pass)
        except HostError as error:
            # Nova's own answer says only that it failed.
            context = nova_context.get_admin_context()
            events.fail_step(context, instance, "set_password", str(error))
            raise

    # Its volumes.

    def get_volume_connector(self, instance: Any) -> dict[str, Any]:
        return self._host.volumes.connector()

    def default_root_device_name(self, instance: Any, image_meta: Any, root_bdm: Any) -> str:
        return block_devices.ROOT_NAME

    def default_device_names_for_instance(
        self, instance: Any, root_device_name: str, *lists: Any
    ) -> None:
        with _invalid():
            block_devices.name_all(instance, mappings := list(itertools.chain(*lists)))
        for each in mappings:
            if "device_name" in each.obj_what_changed():
                each.save()

    def get_device_name_for_instance(self, instance: Any, bdms: Any, block_device_obj: Any) -> str:
        """Nova's API waits for this before it changes anything, and shows a refusal."""
        runtime = workloads.runtime_of(instance)
        with _invalid():
            self._host.volumes.check(instance.flavor, runtime, [block_device_obj])
            return block_devices.next_name(instance, bdms)

    def attach_volume(
        self, context: Any, connection_info: Any, instance: Any, *_: Any, **__: Any
    ) -> None:
        try:
            self._host.volumes.attach(instance, connection_info)
        except Undecided as error:
            raise SkipRollback(str(error)) from error

    def detach_volume(
        self, context: Any, connection_info: Any, instance: Any, *_: Any, **__: Any
    ) -> None:
        if connection_info:
            self._host.volumes.detach(instance, connection_info["serial"])

    def extend_volume(
        self, context: Any, connection_info: Any, instance: Any, requested_size: int
    ) -> None:
        self._host.volumes.extend(instance, connection_info["serial"], requested_size)

    # Its ports.

    def manages_network_binding_host_id(self) -> bool:
        """Say yes, or Nova's healing would take a port off its trunk's or tunnel's machine."""
        return True

    def attach_interface(self, context: Any, instance: Any, image_meta: Any, vif: Any) -> None:
        self._host.ports.attach(instance, vif)

    def detach_interface(self, context: Any, instance: Any, vif: Any) -> None:
        self._host.ports.detach(instance.uuid, vif["id"])

    # Looking at it.

    def get_console_output(self, context: Any, instance: Any) -> bytes:
        try:
            request = messages.ReadConsole(instance.uuid)
            return self._link.ask_briefly(request, messages.ConsoleOutput).data
        except HostError as error:
            raise exception.ConsoleNotAvailable(error.format_message()) from None

    def get_serial_console(self, context: Any, instance: Any) -> Any:
        self._check_console(instance)
        if self._host.shared.serial_console is None:
            raise exception.ConsoleTypeUnavailable(console_type="serial")
        return self._host.shared.serial_console(self._host, instance.uuid)

    def get_vnc_console(self, context: Any, instance: Any) -> Any:
        self._check_console(instance)
        host, is_vm = self._host, workloads.runtime_of(instance) == "vm"
        is_shown = is_vm and vm_hardware.as_made(instance).video != "none"
        if not (host.shared.vnc_console and is_shown):
            raise exception.ConsoleTypeUnavailable(console_type="vnc")
        return host.shared.vnc_console(host, instance.uuid)

    def _check_console(self, instance: Any) -> None:
        """Refuse a console without a link, since its address would close at once."""
        if self._link.connection.channel is None:
            unreachable = HostUnreachable(why="is not connected")
            raise exception.ConsoleTypeUnavailable(unreachable.format_message())
        self.get_info(instance)

    def get_diagnostics(self, instance: Any) -> dict[str, int]:
        return diagnostics.legacy(self._usage(instance))

    def get_instance_diagnostics(self, instance: Any) -> Any:
        return diagnostics.standard(instance, self._usage(instance))

    def _usage(self, instance: Any) -> messages.Usage:
        return self._link.ask_briefly(messages.Measure(instance.uuid), messages.Usage)


def _mappings(instance: Any, block_device_info: Any) -> list[Any]:
    """The server's block device mappings. One with only its image is spared the query."""
    info = block_device_info or {}
    has_more = any(info.get(kind) for kind in ("block_device_mapping", "ephemerals", "swap"))
    return host_volumes.mappings_of(instance.uuid) if has_more else []


@contextlib.contextmanager
def _invalid() -> Iterator[None]:
    try:
        yield
    except Unusable as error:
        raise exception.InvalidVolume(reason=str(error)) from None


@contextlib.contextmanager
def _as_it_was() -> Iterator[None]:
    """Out of ERROR only a hard reboot leads, and that would drop the server's memory."""
    try:
        yield
    except HostError as error:
        raise exception.InstanceFaultRollback(error) from error


@contextlib.contextmanager
def _shown(context: Any, instance: Any, step: str) -> Iterator[None]:
    """Show the failure of a step whose event Nova would call a success."""
    try:
        yield
    except (exception.InstanceNotFound, exception.UnexpectedDeletingTaskStateError):
        raise
    except Exception as error:
        events.fail_step(context, instance, step, events.explanation(error))
        raise
