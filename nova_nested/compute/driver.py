"""The virt driver: Nova's operations as requests to one host."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from nova import context as nova_context
from nova import exception, objects
from nova.compute import power_state, task_states, vm_states
from nova.image import glance
from nova.virt import driver, hardware

from nova_nested import names, workloads
from nova_nested.cloud import parcels
from nova_nested.compute import diagnostics, disks, events, guests, inventory
from nova_nested.compute import link as links
from nova_nested.compute.delegation import Delegation
from nova_nested.compute.ports import HostPorts
from nova_nested.compute.shared import Shared
from nova_nested.db import hosts, records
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

    def is_given_up(self, other: str, *tasks: records.Task) -> bool:
        host = self._record_of(other)
        return host is not None and host.is_given_up(*tasks)

    def _record_of(self, other: str) -> records.Host | None:
        with self.shared.database.transaction() as connection:
            return hosts.get(connection, names.host_id_of(other) or "")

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
        return list(claims.servers(report, {instance.uuid for instance in placed}))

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

    def resume(self, context: Any, instance: Any, network_info: Any, *_: Any, **__: Any) -> None:
        with _as_it_was():
            self.guests.start(instance, network_info)

    def reboot(
        self, context: Any, instance: Any, network_info: Any, reboot_type: str, *_: Any, **__: Any
    ) -> None:
        grace = _SOFT_REBOOT_GRACE if reboot_type == "SOFT" else 0
        with _shown(context, instance, "reboot"):
            stop = messages.StopServer(instance.uuid, grace)
            self.guests.restart(instance, network_info, stop, grace)

    def pause(self, instance: Any) -> None:
        self.guests.change(messages.PauseServer(instance.uuid))

    def unpause(self, instance: Any) -> None:
        self.guests.start(instance, instance.get_network_info())

    def suspend(self, context: Any, instance: Any) -> None:
        with _as_it_was():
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
        with _shown(context, instance, "snapshot"), self._disks.copy_of(instance) as copy:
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
        """Return where the disk waits, which Nova hands to the destination."""
        runtime = workloads.Workload.of_image(instance.image_meta).runtime
        reason = workloads.unsupported(flavor, runtime, has_volumes=False)
        if flavor.root_gb < instance.flavor.root_gb:
            reason = "A disk cannot shrink. Choose a flavor with at least as much."
        if not names.host_id_of(dest):
            reason = "A server on a delegated host moves only within its zone."
        if reason:
            raise exception.InstanceFaultRollback(exception.ResizeError(reason=reason))
        parcel_id, as_blocks = None, runtime == "container" and self._moves_blocks_to(dest)
        try:
            self.guests.stop(instance, timeout)
            with self._disks.copy_of(instance, as_blocks) as (file, disk_format):
                parcel_id = parcels.store(self.shared.cloud, instance.uuid, file, disk_format)
            self.guests.set_aside(instance)
        except Exception as error:
            if parcel_id:
                parcels.discard(self.shared.cloud, parcel_id)
            # If this fails too, Nova shows an error, and the server is brought back later.
            self.guests.bring_back(instance, network_info, instance.vm_state != vm_states.STOPPED)
            raise exception.InstanceFaultRollback(error) from error
        return str(disks.MovedDisk(parcel_id, as_blocks))

    def _moves_blocks_to(self, dest: str) -> bool:
        """The destination's kernel mounts them, so it must have the same owner as this host."""
        here, there = self.delegation().host, self._record_of(dest)
        return all(
            each is not None
            and each.zone_id == here.zone_id
            and each.facts is not None
            and messages.Capability.BLOCKS in each.facts.capabilities
            for each in (here, there)
        )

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
        moved = disks.MovedDisk.parse(disk_info)
        try:
            self.guests.create(
                context, instance, image_meta, network_info, start=power_on, moved=moved
            )
        finally:
            parcels.discard(self.shared.cloud, moved.image_id)

    def check_instance_shared_storage_remote(self, context: Any, data: Any) -> bool:
        """Nova's way for a destination to ask its source whether that has a server's disk."""
        try:
            return data["server_id"] in self.link.refresh().aside
        except (links.HostUnreachable, links.HostFailed):
            return False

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


@contextlib.contextmanager
def _as_it_was() -> Iterator[None]:
    """Out of ERROR only a hard reboot leads, and that would drop the server's memory."""
    try:
        yield
    except (links.HostUnreachable, links.HostFailed) as error:
        raise exception.InstanceFaultRollback(error) from error


@contextlib.contextmanager
def _shown(context: Any, instance: Any, step: str) -> Iterator[None]:
    """For a step whose event Nova would call a success."""
    try:
        yield
    except (exception.InstanceNotFound, exception.UnexpectedDeletingTaskStateError):
        raise
    except Exception as error:
        events.fail_step(context, instance, step, events.explanation(error))
        raise
