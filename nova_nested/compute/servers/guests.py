"""Making, starting, stopping and destroying one host's servers, together with their ports."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tenacity
from msgspec.structs import replace
from nova import exception, objects
from nova.compute import power_state, task_states, vm_states
from oslo_log import log

from nova_nested.common import executor, workloads
from nova_nested.common.exceptions import Unusable
from nova_nested.compute.devices import claims as device_claims
from nova_nested.compute.exceptions import HostError, HostFailed, ImageUnusable
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.nova_compat import config_drive
from nova_nested.compute.ports import addressing
from nova_nested.compute.ports.host_ports import HostPorts
from nova_nested.compute.servers import hardware, restored_disks
from nova_nested.compute.servers.images import BLANK, ImageSender, boot_file_ids
from nova_nested.compute.volumes import block_devices, host_volumes
from nova_nested.db import pending_deletes
from nova_nested.protocol import messages
from nova_nested.protocol.hardware import USUAL, Hardware
from nova_nested.protocol.requests import Request
from nova_nested.sandbox import image_access, instance_spec
from nova_nested.server_settings import stray_settings
from nova_nested.wiring import snapshot

LOG = log.getLogger(__name__)

POWER_STATES = {
    messages.Power.RUNNING: power_state.RUNNING,
    messages.Power.STOPPED: power_state.SHUTDOWN,
    messages.Power.PAUSED: power_state.PAUSED,
    messages.Power.SUSPENDED: power_state.SUSPENDED,
}

ROOT_VOLUME = messages.Image("volume", "volume", keep=False)
_RESTING = (messages.Power.PAUSED, messages.Power.SUSPENDED)


class Guests:
    """The servers on one host."""

    def __init__(
        self,
        host: HostContext,
        ports: HostPorts,
        volumes: host_volumes.HostVolumes,
        images: ImageSender,
    ) -> None:
        self.admitted: set[str] = set()
        self.builds = executor.Executor(host.shared.conf.compute.builds_per_host)
        # A destroy has been left for later since the cleaner last looked.
        self.has_pending_deletes = False
        self._host, self._ports, self._volumes, self._images = host, ports, volumes, images
        self._database, self._link, self._locks = host.shared.database, host.link, host.locks
        self._long_time: int = host.shared.conf.compute.build_timeout

    @contextlib.contextmanager
    def admitting(self, instance: Any) -> Iterator[None]:
        """Creating works only inside this, so a path that skips admission is closed."""
        self.admitted.add(instance.uuid)
        try:
            yield
        finally:
            self.admitted.discard(instance.uuid)

    def create(
        self,
        context: Any,
        instance: Any,
        image_meta: Any,
        vifs: Any,
        *,
        start: bool = True,
        files: Any = (),
        password: str | None = None,
        mappings: Sequence[Any] = (),
        bring_disks: Callable[[], Mapping[int, messages.Image]] | None = None,
        as_rescue: bool = False,
        in_place: bool = False,
    ) -> None:
        """Create a server. `bring_disks` fetches a moving one's disks, and gives them by slot.

        With `in_place` the host takes the disks and images of the server that it has set aside.
        """
        if instance.uuid not in self.admitted and not as_rescue:
            raise exception.BuildAbortException(
                instance_uuid=instance.uuid,
                reason="This way of bringing a server to a delegated host is not supported.",
            )
        runtime = workloads.Workload.of_image(image_meta).runtime
        config_drive.load_ahead(instance)
        if bring_disks:
            # Otherwise the image goes first, while Neutron is still making the ports.
            self._ports.bindings.check_reach(vifs)

        local = () if as_rescue else block_devices.local_disks(instance.flavor, mappings)
        is_new = not bring_disks and not as_rescue
        wanted = self._hardware(instance, image_meta, is_new) if runtime == "vm" else USUAL
        needs_system = runtime == "container" and is_new and self._needs_system(instance)
        devices = () if as_rescue else self._devices(instance)

        def attempt() -> None:
            restored = restored_disks.send(self._host, self._images, context, instance, local)
            moved = bring_disks() if bring_disks else restored
            if block_devices.boots_from_volume(mappings):
                provided = {"image": ROOT_VOLUME}
            elif bring_disks:
                provided = {"image": moved[messages.ROOT_SLOT]}
            else:
                provided = {"image": self._images.root(context, instance, image_meta, runtime)}
            if runtime == "vm" and not in_place:
                rescue_image_id = image_meta.id if as_rescue else None
                provided |= self._images.boot_files(context, instance, rescue_image_id)
            if messages.FILES_SLOT in moved:
                provided["moved_files"] = moved[messages.FILES_SLOT]
            with self._locks.hold(instance.uuid):
                # Nova has a delete wait for a build, but for no other arrival.
                if instance.vm_state != vm_states.BUILDING and is_deleted(context, instance.uuid):
                    for image in (e for e in {provided["image"], *moved.values()} if e.is_file):
                        self._images.abort(image)
                    raise exception.InstanceNotFound(instance_id=instance.uuid)
                self.cancel_delete(instance.uuid)
                seen = self._ports.connect_and_read(instance, vifs, start)
                told = tuple(each.told for each in seen)
                disks = (
                    self._volumes.open(runtime, mappings),
                    tuple(replace(each, moved=moved.get(each.slot)) for each in local),
                )
                spec = _spec(
                    instance,
                    image_meta,
                    runtime,
                    provided,
                    told,
                    as_rescue,
                    *disks,
                    wanted,
                    devices,
                )
                spec = replace(spec, needs_system=needs_system)
                if any(each.tag for each in mappings):
                    instance.device_metadata = block_devices.device_metadata(mappings, runtime)
                drive = self._drive(instance, vifs, seen, files, password)
                LOG.debug("Creating it with %d port(s)", len(told), instance=instance)
                if as_rescue:
                    self.change(messages.RescueServer(spec, drive), self._long_time)
                elif in_place:
                    self.change(messages.ResizeServer(spec, drive, start), self._long_time)
                else:
                    self.change(messages.CreateServer(spec, drive, start), self._long_time)
                self._ports.settle_soon(instance.uuid, self.builds)

        try:
            twice_if_evicted(attempt)
        except Exception:
            if not as_rescue:
                self.destroy(instance.uuid)
            raise
        instance.config_drive = True
        if not as_rescue:
            self._note_images(instance, runtime, is_moved=bool(bring_disks))
        if is_new:
            hardware.note_new(instance, runtime)

    def version(
        self, instance: Any, image_meta: Any, root: messages.Image | None, files: Any, password: str
    ) -> tuple[messages.ServerSpec, dict[str, bytes]]:
        """The spec and the config drive for an update. With no `root`, the disk stays."""
        spec = _spec(instance, image_meta, "container", {"image": root or BLANK}, ())
        seen = self._ports.bindings.read(instance.uuid)
        drive = self._drive(instance, instance.get_network_info(), seen, files, password)
        return replace(spec, needs_system=self._needs_system(instance)), drive

    def _drive(
        self,
        instance: Any,
        vifs: Any,
        seen: Sequence[snapshot.Seen],
        files: Any,
        password: str | None,
    ) -> dict[str, bytes]:
        static = addressing.for_config_drive(vifs, tuple(each.told for each in seen))
        zone, host = self._host.delegation.zone, self._host.record
        with_vendordata = instance_spec.may_have_vendordata(zone, host)
        return config_drive.files(
            instance, static, files, password, with_vendordata, snapshot.group_names(seen)
        )

    def _hardware(self, instance: Any, image_meta: Any, is_new: bool) -> Hardware:
        try:
            if is_new:
                return hardware.for_new(instance.flavor, image_meta, self._host.delegation)
            return hardware.of(instance, self._host.delegation, image=image_meta)
        except Unusable as error:
            raise exception.InvalidInput(reason=str(error)) from None

    def _devices(self, instance: Any) -> tuple[str, ...]:
        try:
            return device_claims.of_server(instance, self._host.id)
        except Unusable as error:
            raise exception.InvalidInput(reason=str(error)) from None

    def _needs_system(self, instance: Any) -> bool:
        """Whether an application would ignore a container's user data.

        Raises if that merely lacks its header. An unshelve or an evacuation is not judged.
        """
        is_rebuilt = instance.task_state == task_states.REBUILD_SPAWNING
        is_rebuilt = is_rebuilt and instance.host == self._host.name
        if instance.vm_state != vm_states.BUILDING and not is_rebuilt:
            return False
        try:
            stray_settings.check_header(instance.user_data)
        except Unusable as error:
            raise exception.InvalidInput(reason=str(error)) from None
        can_tell = self._host.record.has(messages.Capability.NEEDS_SYSTEM)
        return can_tell and stray_settings.are_in(instance.user_data)

    def _note_images(self, instance: Any, runtime: str, is_moved: bool) -> None:
        zone_id = self._host.record.zone_id
        sent = {*boot_file_ids(instance).values()} if runtime == "vm" else set()
        # A moved or a shelved server came with its own disk.
        if is_moved or "shelved_image_id" in instance.system_metadata:
            sent.update(image_access.delivered(instance, zone_id))
        else:
            sent.add(instance.image_ref)
        image_access.note_delivery(instance, zone_id, sorted(filter(None, sent)))

    def start(self, instance: Any, vifs: Any) -> None:
        with self._locks.hold(instance.uuid):
            self.restore_record(instance)
            told = self._ports.connect(instance, vifs, running=True)
            volumes = None
            is_resting = self._link.report.power_of(instance.uuid) in _RESTING
            if self._volumes.may_be_attached and not is_resting:
                mappings = host_volumes.mappings_of(instance.uuid)
                volumes = self._volumes.open(workloads.runtime_of(instance), mappings)
            self.change(messages.StartServer(instance.uuid, told, volumes), self._long_time)
            self._ports.settle(instance.uuid)

    def stop(self, instance: Any, grace: int) -> None:
        self.rest(instance, messages.StopServer(instance.uuid, grace), grace)

    def rest(self, instance: Any, request: Request, extra_time: float = 0) -> None:
        with self._locks.hold(instance.uuid):
            self.change(request, extra_time or self._long_time)
            self._ports.settle(instance.uuid)

    def restart(self, instance: Any, vifs: Any, first: Request, grace: int = 0) -> None:
        """Restart a server without taking its ports down in between."""
        with self._locks.hold(instance.uuid):
            self.restore_record(instance)
            self._link.tell(first, grace)
            self.start(instance, vifs)

    def set_aside(self, instance: Any) -> None:
        with self._locks.hold(instance.uuid):
            self.change(messages.SetAside(instance.uuid))
            self._volumes.close(instance.uuid)
            self._ports.disconnect(instance.uuid)

    def bring_back(self, instance: Any, vifs: Any, start: bool) -> None:
        with self._locks.hold(instance.uuid):
            # If the server never left, what is aside is from an earlier move, and out of date.
            self._link.refresh()
            if not self.has(instance.uuid):
                self.change(messages.BringBack(instance.uuid), self._long_time)
            self.cancel_delete(instance.uuid)
            # A failure would keep the server in its move, and only another move can mend it.
            if missing := device_claims.first_missing(instance.resources, self._host.record):
                text = device_claims.MISSING.format(device=missing)
                self._host.incidents.show(instance, "device-missing", text)
            if start and not missing:
                self.start(instance, vifs)
            else:
                self._ports.connect(instance, vifs, running=False)

    def restore_record(self, instance: Any) -> None:
        """Tell the host again what the server is, if it has the disk but not the record."""
        if not self._link.report.has_lost_record(instance.uuid):
            return
        runtime, mappings = workloads.runtime_of(instance), host_volumes.mappings_of(instance.uuid)
        unnamed = messages.Image("restored", "rootfs", keep=False)
        root = {"image": ROOT_VOLUME if block_devices.boots_from_volume(mappings) else unnamed}
        disks = (
            self._volumes.open(runtime, mappings),
            block_devices.local_disks(instance.flavor, mappings),
        )
        made = hardware.as_made(instance) if runtime == "vm" else USUAL
        devices = self._devices(instance)
        spec = _spec(instance, instance.image_meta, runtime, root, (), False, *disks, made, devices)
        self.change(messages.RestoreRecord(spec))
        self._ports.mark_stale([instance.uuid])
        text = "The host lost its record of the server. The disk was kept, and the record restored."
        self._host.incidents.show(instance, "record-restored", text)

    def has(self, server_id: str) -> bool:
        """Whether the host last had the server, and has not been asked to destroy it since."""
        return self._link.report.has(server_id) and server_id not in self.pending_deletes()

    def destroy(self, server_id: str) -> bool:
        """Destroy a server. An absent or unwilling host cannot keep it in Nova, on a quota.

        False if it is left for later.
        """
        with self._locks.hold(server_id):
            self._database.run(pending_deletes.add, self._host.id, server_id)
            try:
                self.change(messages.DestroyServer(server_id))
            except HostError as error:
                LOG.warning("Server %s is to be destroyed later: %s", server_id, error)
                self.has_pending_deletes, is_gone = True, False
            else:
                self.cancel_delete(server_id)
                is_gone = True
            finally:
                self._volumes.close(server_id)
            self._ports.disconnect(server_id)
        return is_gone

    def change(self, request: Request, extra_time: float = 0) -> None:
        try:
            self._link.tell(request, extra_time)
        except HostFailed:
            # It may have got half way, and Nova goes by the power state to judge the failure.
            self._link.refresh()
            raise
        self._link.refresh()

    def pending_deletes(self) -> list[str]:
        with self._database.transaction() as connection:
            return pending_deletes.of_host(connection, self._host.id)

    def cancel_delete(self, server_id: str) -> None:
        self._database.run(pending_deletes.remove, self._host.id, server_id)


def is_deleted(context: Any, server_id: str) -> bool:
    """Whether the server is deleted, or is being deleted."""
    try:
        server = objects.Instance.get_by_uuid(context, server_id, expected_attrs=[])
    except exception.InstanceNotFound:
        return True
    return bool(server.deleted or server.task_state == task_states.DELETING)


def _spec(instance: Any, image_meta: Any, *more: Any) -> messages.ServerSpec:
    try:
        return instance_spec.build(instance, image_meta, *more)
    except Unusable as error:
        raise exception.InvalidInput(reason=str(error)) from None


def twice_if_evicted(attempt: Callable[[], None]) -> None:
    """Try twice, since the host may evict an image between saying it has it and using it."""

    def is_evicted(error: BaseException) -> bool:
        return isinstance(error, HostFailed) and error.cause is messages.Cause.IMAGE_MISSING

    again = tenacity.retry_if_exception(is_evicted)
    try:
        tenacity.Retrying(retry=again, stop=tenacity.stop_after_attempt(2), reraise=True)(attempt)
    except HostFailed as error:
        if error.cause is messages.Cause.IMAGE_UNUSABLE:
            raise ImageUnusable(reason=error.words) from None
        raise
