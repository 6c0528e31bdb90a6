"""The virt driver: Nova's operations as requests to one host."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from nova import context as nova_context
from nova import exception, objects
from nova.compute import power_state
from nova.virt import driver, hardware
from oslo_log import log

from nova_nested import names, workloads
from nova_nested.compute import addressing, blueprint, images, inventory
from nova_nested.compute import link as links
from nova_nested.compute.delegation import Delegation
from nova_nested.compute.ports import HostPorts
from nova_nested.compute.shared import Shared
from nova_nested.protocol import messages
from nova_nested.sandbox import claims

LOG = log.getLogger(__name__)

POWER_STATES = {
    messages.Power.RUNNING: power_state.RUNNING,
    messages.Power.STOPPED: power_state.SHUTDOWN,
}
_SOFT_REBOOT_GRACE = 60


class NestedDriver(driver.ComputeDriver):
    """Questions are answered from the host's last report, so a slow host holds no lock."""

    capabilities = {  # noqa: RUF012
        **driver.ComputeDriver.capabilities,
        "supports_attach_interface": True,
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
        self._build_timeout = options.build_timeout
        self._images = images.ImageSender(link, options, delegation().host.project_id)
        self._name = names.service_name(delegation().host.id)
        self._admitted: set[str] = set()
        self._owed_destroys: set[str] = set()

    # The host.

    def init_host(self, host: str) -> None:
        """The link is already up."""

    def get_host_uptime(self) -> None:
        """Nova asks whenever a hypervisor is shown, and would log each refusal as an error."""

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
        """Nova acts on whatever this lists, so list only servers that it placed here."""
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
        if not report or instance.host != self._name or instance.uuid not in report.servers:
            raise exception.InstanceNotFound(instance_id=instance.uuid)
        return hardware.InstanceInfo(state=POWER_STATES[report.servers[instance.uuid]])

    # A server's life.

    @contextlib.contextmanager
    def admitting(self, instance: Any) -> Iterator[None]:
        """Spawning works only inside this, so a path that skips admission is closed."""
        self._admitted.add(instance.uuid)
        try:
            yield
        finally:
            self._admitted.discard(instance.uuid)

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
        reason = blueprint.unsupported(instance, runtime, has_volumes)
        if instance.uuid not in self._admitted:
            reason = "This way of bringing a server to a delegated host is not supported."
        if reason:
            raise exception.BuildAbortException(instance_uuid=instance.uuid, reason=reason)

        self.ports.check_reach(network_info)
        self._owed_destroys.discard(instance.uuid)
        for is_last_try in (False, True):
            try:
                provided = self._images.provide(context, instance, image_meta, runtime)
                with self.ports.lock(instance.uuid):
                    told = self.ports.connect(instance, network_info, power_on)
                    vifs = addressing.for_config_drive(network_info, told)
                    request = messages.CreateServer(
                        blueprint.server_spec(instance, image_meta, runtime, provided, told),
                        blueprint.config_drive(instance, vifs, injected_files, admin_password),
                        start=power_on,
                    )
                    self._change(request, self._build_timeout)
                    self.ports.settle(instance.uuid)
                break
            except links.HostFailed as error:
                if error.cause is messages.Cause.IMAGE_UNUSABLE:
                    raise exception.ImageUnacceptable(
                        image_id=image_meta.id, reason=error.words
                    ) from None
                # The host may evict an image between saying that it has it and using it.
                if error.cause is not messages.Cause.IMAGE_MISSING or is_last_try:
                    raise
        instance.config_drive = True

    def destroy(
        self,
        context: Any,
        instance: Any,
        network_info: Any,
        block_device_info: Any = None,
        destroy_disks: bool = True,
        destroy_secrets: bool = True,
    ) -> None:
        """An absent or unwilling host cannot keep a server in Nova and on its project's quota."""
        self._owed_destroys.add(instance.uuid)
        with self.ports.lock(instance.uuid):
            self.ports.disconnect(instance.uuid)
        try:
            self.settle_destroys()
        except (links.HostUnreachable, links.HostFailed) as error:
            LOG.warning("Destroying it when the host next connects: %s", error, instance=instance)

    def settle_destroys(self) -> None:
        for server_id in list(self._owed_destroys):
            self._change(messages.DestroyServer(server_id))
            self._owed_destroys.discard(server_id)

    def power_off(self, instance: Any, timeout: int = 0, retry_interval: int = 0) -> None:
        with self.ports.lock(instance.uuid):
            self._change(messages.StopServer(instance.uuid, timeout), timeout)
            self.ports.settle(instance.uuid)

    def power_on(
        self,
        context: Any,
        instance: Any,
        network_info: Any,
        block_device_info: Any = None,
        accel_info: Any = None,
        share_info: Any = None,
    ) -> None:
        with self.ports.lock(instance.uuid):
            told = self.ports.connect(instance, network_info, running=True)
            self._change(messages.StartServer(instance.uuid, told))
            self.ports.settle(instance.uuid)

    def reboot(
        self,
        context: Any,
        instance: Any,
        network_info: Any,
        reboot_type: str,
        block_device_info: Any = None,
        bad_volumes_callback: Any = None,
        accel_info: Any = None,
        share_info: Any = None,
    ) -> None:
        self.power_off(instance, _SOFT_REBOOT_GRACE if reboot_type == "SOFT" else 0)
        self.power_on(context, instance, network_info)

    def attach_interface(self, context: Any, instance: Any, image_meta: Any, vif: Any) -> None:
        with self.ports.lock(instance.uuid):
            self.ports.add(instance, vif)
            try:
                self.ports.sync(instance.uuid)
            except Exception:
                self.ports.disconnect(instance.uuid, vif["id"])
                raise

    def detach_interface(self, context: Any, instance: Any, vif: Any) -> None:
        with self.ports.lock(instance.uuid):
            self.ports.sync(instance.uuid, without=vif["id"])
            self.ports.disconnect(instance.uuid, vif["id"])

    def get_console_output(self, context: Any, instance: Any) -> bytes:
        try:
            request = messages.ReadConsole(instance.uuid)
            return self.link.ask_briefly(request, messages.ConsoleOutput).data
        except (links.HostUnreachable, links.HostFailed) as error:
            raise exception.ConsoleNotAvailable(error.format_message()) from None

    def _change(self, request: messages.Request, extra_time: float = 0) -> None:
        self.link.tell(request, extra_time)
        self.link.refresh()
