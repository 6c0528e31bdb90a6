"""The virt driver: Nova's operations as requests to one host."""

import contextlib
from collections.abc import Callable
from typing import Any

from nova import context as nova_context
from nova import exception, objects
from nova.compute import power_state, task_states, vm_states
from nova.image import glance
from nova.virt import driver, hardware

from nova_nested import names, workloads
from nova_nested.cloud import parcels
from nova_nested.compute import diagnostics, disks, guests, inventory
from nova_nested.compute import link as links
from nova_nested.compute.delegation import Delegation
from nova_nested.compute.ports import HostPorts
from nova_nested.compute.shared import Shared
from nova_nested.protocol import messages
from nova_nested.sandbox import claims

POWER_STATES = {
    messages.Power.RUNNING: power_state.RUNNING,
    messages.Power.STOPPED: power_state.SHUTDOWN,
    messages.Power.PAUSED: power_state.PAUSED,
    messages.Power.SUSPENDED: power_state.SUSPENDED,
}
_SOFT_REBOOT_GRACE = 60


class NestedDriver(driver.ComputeDriver):
    """Questions are answered from the host's last report, so a slow host holds no lock."""

    capabilities = {  # noqa: RUF012
        **driver.ComputeDriver.capabilities,
        "supports_attach_interface": True,
        "supports_evacuate": True,
        "supports_image_type_ami": True,
        "supports_image_type_qcow2": True,
        "supports_image_type_raw": True,
    }

    def __init__(
        self,
        shared: Shared,
        link: links.Link,
        ports: HostPorts,
        delegation: Callable[[], Delegation],
    ) -> None:
        super().__init__(virtapi=None)
        options = shared.conf.compute
        self.link = link
        self.ports = ports
        self.delegation = delegation
        self.guests = guests.Guests(shared, link, ports, delegation)
        self.shared = shared
        self._disks = disks.DiskReceiver(link, options, delegation().host.project_id)
        self._name = names.service_name(delegation().host.id)

    # The host.

    def init_host(self, host: str) -> None:
        """The link is already up."""

    def get_host_uptime(self) -> None:
        """Nova asks whenever a hypervisor is shown, and would log each refusal as an error."""

    def get_host_ip_addr(self) -> str:
        """Nova hands this to the source of a move, which so knows where the server is going."""
        return self._name

    def get_available_nodes(self, refresh: bool = False) -> list[str]:
        return [self._name]

    def get_nodenames_by_uuid(self, refresh: bool = False) -> dict[str, str]:
        return {self.delegation().host.id: self._name}

    def get_available_resource(self, nodename: str) -> dict[str, Any]:
        return inventory.node_resources(self.delegation().host)

    def update_provider_tree(
        self, provider_tree: Any, nodename: str, allocations: Any = None
    ) -> None:
        inventory.update_provider(provider_tree, self.delegation())

    # What runs on it.

    def list_instance_uuids(self) -> list[str]:
        """Nova acts on whatever this lists, so list only servers that it has placed here."""
        report = self.link.report
        if not report or not report.servers:
            return []
        placed = objects.InstanceList.get_by_filters(
            nova_context.get_admin_context(read_deleted="yes"),
            {"host": self._name, "uuid": list(report.servers)},
            expected_attrs=[],
        )
        known = {instance.uuid for instance in placed}
        if report.servers.keys() - known:
            evacuations = objects.MigrationList.get_by_filters(
                nova_context.get_admin_context(read_deleted="yes"),
                {"source_compute": self._name, "migration_type": "evacuation", "status": "done"},
            )
            known |= {each.instance_uuid for each in evacuations}
        return list(claims.servers(report, known))

    def get_num_instances(self) -> int:
        return len(self.list_instance_uuids())

    def get_info(self, instance: Any, use_cache: bool = True) -> Any:
        report = self.link.report
        is_ours = instance.host == self._name or instance.uuid in self.guests.admitted
        if not report or not is_ours or instance.uuid not in report.servers:
            raise exception.InstanceNotFound(instance_id=instance.uuid)
        return hardware.InstanceInfo(state=POWER_STATES[report.servers[instance.uuid]])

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
        has_volumes = bool(driver.block_device_info_get_mapping(block_device_info))
        if reason := workloads.unsupported(instance.flavor, runtime, has_volumes):
            raise exception.BuildAbortException(instance_uuid=instance.uuid, reason=reason)
        self.guests.create(
            context,
            instance,
            image_meta,
            network_info,
            start=power_on,
            files=injected_files,
            password=admin_password,
        )

    def destroy(self, context: Any, instance: Any, *_: Any, **__: Any) -> None:
        self.guests.destroy(instance.uuid)

    def power_off(self, instance: Any, timeout: int = 0, retry_interval: int = 0) -> None:
        self.guests.stop(instance, timeout)

    def power_on(self, context: Any, instance: Any, network_info: Any, *_: Any, **__: Any) -> None:
        self.guests.start(instance, network_info)

    resume = power_on

    def reboot(
        self, context: Any, instance: Any, network_info: Any, reboot_type: str, *_: Any, **__: Any
    ) -> None:
        grace = _SOFT_REBOOT_GRACE if reboot_type == "SOFT" else 0
        self.guests.restart(
            instance, network_info, messages.StopServer(instance.uuid, grace), grace
        )

    def pause(self, instance: Any) -> None:
        self.guests.change(messages.PauseServer(instance.uuid))

    def unpause(self, instance: Any) -> None:
        self.guests.start(instance, instance.get_network_info())

    def suspend(self, context: Any, instance: Any) -> None:
        self.guests.rest(instance, messages.PauseServer(instance.uuid, suspend=True))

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
        self.guests.create(
            context, instance, image_meta, network_info, password=password, as_rescue=True
        )

    def unrescue(self, context: Any, instance: Any) -> None:
        self.guests.restart(
            instance, instance.get_network_info(), messages.EndRescue(instance.uuid)
        )

    # Its disk.

    def snapshot(self, context: Any, instance: Any, image_id: str, update_task_state: Any) -> None:
        """The image keeps the properties that Nova's API gave it."""
        update_task_state(task_state=task_states.IMAGE_PENDING_UPLOAD)
        with self._disks.copy_of(instance) as (file, disk_format):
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
        """Return the ID of the parcel, which Nova hands to the destination."""
        runtime = workloads.Workload.of_image(instance.image_meta).runtime
        reason = workloads.unsupported(flavor, runtime, has_volumes=False)
        if flavor.root_gb < instance.flavor.root_gb:
            reason = "A disk cannot shrink. Choose a flavor with at least as much."
        if not names.host_id_of(dest):
            reason = "A server on a delegated host moves only within its zone."
        if reason:
            raise exception.InstanceFaultRollback(exception.ResizeError(reason=reason))
        parcel_id = None
        try:
            self.guests.stop(instance, timeout)
            with self._disks.copy_of(instance) as (file, disk_format):
                parcel_id = parcels.store(self.shared.cloud, instance.uuid, file, disk_format)
            self.guests.set_aside(instance)
        except Exception as error:
            if parcel_id:
                parcels.discard(self.shared.cloud, parcel_id)
            # If this fails too, Nova shows an error, and the server is brought back later.
            self.guests.bring_back(instance, network_info, instance.vm_state != vm_states.STOPPED)
            raise exception.InstanceFaultRollback(error) from error
        return parcel_id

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
        try:
            self.guests.create(
                context, instance, image_meta, network_info, start=power_on, parcel_id=disk_info
            )
        finally:
            parcels.discard(self.shared.cloud, disk_info)

    def confirm_migration(self, context: Any, migration: Any, instance: Any, vifs: Any) -> None:
        """An absent host drops its copy when it returns."""
        with contextlib.suppress(links.HostUnreachable, links.HostFailed):
            self.guests.change(messages.DropAside(instance.uuid))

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
        self.guests.bring_back(instance, network_info, power_on)

    # Its ports.

    def attach_interface(self, context: Any, instance: Any, image_meta: Any, vif: Any) -> None:
        self.ports.attach(instance, vif)

    def detach_interface(self, context: Any, instance: Any, vif: Any) -> None:
        self.ports.detach(instance.uuid, vif["id"])

    # Looking at it.

    def get_console_output(self, context: Any, instance: Any) -> bytes:
        try:
            request = messages.ReadConsole(instance.uuid)
            return self.link.ask_briefly(request, messages.ConsoleOutput).data
        except (links.HostUnreachable, links.HostFailed) as error:
            raise exception.ConsoleNotAvailable(error.format_message()) from None

    def get_serial_console(self, context: Any, instance: Any) -> Any:
        self.get_info(instance)
        if self.shared.consoles is None:
            raise exception.ConsoleTypeUnavailable(console_type="serial")
        return self.shared.consoles.console(self.link, instance.uuid)

    def get_diagnostics(self, instance: Any) -> dict[str, int]:
        return diagnostics.legacy(self._usage(instance))

    def get_instance_diagnostics(self, instance: Any) -> Any:
        return diagnostics.standard(instance, self._usage(instance))

    def _usage(self, instance: Any) -> messages.Usage:
        return self.link.ask_briefly(messages.Measure(instance.uuid), messages.Usage)
