"""The volumes of one host's servers. An export exists only while Nova has the volume attached."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

import nova.conf
from msgspec.structs import replace
from nova import context as nova_context
from nova import objects
from nova.compute import vm_states
from oslo_log import log
from oslo_serialization import jsonutils

from nova_nested.cloud import cinder, glance, rest
from nova_nested.common import workloads
from nova_nested.common.exceptions import ConfigError, Unusable
from nova_nested.compute.exceptions import Explained, HostError
from nova_nested.compute.host_context import HostContext
from nova_nested.compute.volume import block_devices
from nova_nested.compute.volume.export import Attachment, Export
from nova_nested.compute.volume.volume_streams import VolumeStreams
from nova_nested.protocol import messages
from nova_nested.sandbox import volumes

LOG = log.getLogger(__name__)

_NOTED = "nested_access_noted"


class HostVolumes:
    """Keeps Nova's mappings, the worker's exports and the host in step."""

    def __init__(self, host: HostContext) -> None:
        self._host, self._link, self._table = host, host.link, host.shared.volumes
        self._cloud, self._options = host.shared.cloud, host.shared.conf.volume
        self._long_time: int = host.shared.conf.compute.build_timeout
        self._streams = VolumeStreams(host)

    @property
    def are_known_to_agent(self) -> bool:
        facts = self._host.record.facts
        return bool(facts and messages.Capability.VOLUMES in facts.capabilities)

    @property
    def may_be_attached(self) -> bool:
        return bool(self._table.backends) and self.are_known_to_agent

    def check(self, flavor: Any, runtime: str, mappings: Sequence[Any]) -> None:
        """Raise Unusable unless the host may have these disks."""
        block_devices.check(mappings)
        attached = [each for each in mappings if each.is_volume]
        has_more = attached or block_devices.local_disks(flavor, mappings)
        if has_more and not self.are_known_to_agent:
            raise Unusable("The host's agent is too old for further disks. Have it upgraded.")
        if attached and not self._table.backends:
            raise Unusable(workloads.NO_VOLUMES)
        if attached and not self._host.has_streams:
            raise Unusable("Volumes need streams, which the host's proxy does not pass.")
        self._table.check_room(self._host.id, [each.volume_id or each.uuid for each in attached])
        for each in attached:
            if each.volume_id:
                self._judge(self._read(each.volume_id), runtime)
            else:
                volumes.check_type(each.volume_type, self._options.barred_types)

    def open(self, runtime: str, mappings: Sequence[Any]) -> tuple[messages.Volume, ...]:
        """Export a server's volumes. Return what its host is to be told."""
        with _explained():
            return tuple(
                self._open(runtime, each, jsonutils.loads(each.connection_info))
                for each in _connected(mappings)
            )

    def open_beside(self, mapping: Any, attachment_id: str, info: Any) -> messages.Volume:
        """For a VM that is to arrive live. Nova's mapping stays its source's."""
        with _explained():
            self._judge(found := self._read(mapping.volume_id), "vm")
            _mark_access(info, found)
            of = (mapping.volume_id, mapping.instance_uuid, self._host.id)
            self._table.add_beside(attachment := Attachment(attachment_id, *of, info)).probe()
        self._streams.serve()
        return messages.Volume(found.id, block_devices.slot_of(mapping), attachment.read_only)

    def attachment_of(self, volume_id: str) -> Attachment | None:
        """The one that this host has an export of."""
        return export.attachment if (export := self._exports().get(volume_id)) else None

    def attach(self, instance: Any, connection_info: Any) -> None:
        runtime, mappings = workloads.runtime_of(instance), mappings_of(instance.uuid)
        (mapping,) = (each for each in mappings if each.volume_id == connection_info["serial"])
        with self._host.locks.hold(instance.uuid):
            try:
                with _explained():
                    volume = self._open(runtime, mapping, connection_info)
                self._link.tell(messages.AttachVolume(instance.uuid, volume), self._long_time)
            except Exception:
                self.close(instance.uuid, mapping.volume_id)
                raise
        if mapping.tag:
            instance.device_metadata = block_devices.device_metadata(mappings, runtime)
            instance.save()

    def detach(self, instance: Any, volume_id: str) -> None:
        """A guest that runs has to let go. One that Nova has stopped cannot hold a volume back."""
        with self._host.locks.hold(instance.uuid):
            try:
                if self._link.report.has(instance.uuid):
                    self._link.tell(messages.DetachVolume(instance.uuid, volume_id))
            except HostError as error:
                if instance.vm_state != vm_states.STOPPED:
                    raise
                LOG.warning("Detaching without the host: %s", error, instance=instance)
            self.close(instance.uuid, volume_id)

    def extend(self, instance: Any, volume_id: str, size: int) -> None:
        with self._host.locks.hold(instance.uuid):
            if export := self._exports().get(volume_id):
                export.extend()
            self._link.tell(messages.ExtendVolume(instance.uuid, volume_id, size))

    def close(self, server_id: str, volume_id: str | None = None) -> None:
        """End one export, or all of the server's."""
        for each, export in self._exports().items():
            if export.attachment.server_id == server_id and volume_id in (None, each):
                self._table.end(export)

    def close_all(self) -> None:
        for export in self._exports().values():
            self._table.end(export)

    def cut(self) -> None:
        for export in self._exports().values():
            export.cut()

    def restore(self) -> None:
        """As the host's service starts, and so before any operation on its servers."""
        if not self.may_be_attached:
            return
        context, name, now = nova_context.get_admin_context(), self._host.name, time.monotonic()
        # In this order, since an evacuation that ends changes the server's host first.
        under_way = {"migration_type": "evacuation", "status": ["accepted", "pre-migrating"]}
        moves = objects.MigrationList.get_by_filters(context, {"source_compute": name} | under_way)
        placed = objects.InstanceList.get_by_host(context, name, expected_attrs=[])
        own = {each.uuid for each in placed} - {each.instance_uuid for each in moves}
        mappings = objects.BlockDeviceMappingList.get_by_instance_uuids(context, list(own))
        for each in _connected(mappings):
            try:
                if _NOTED not in (info := jsonutils.loads(each.connection_info)):
                    _note_access(each, info, self._read(each.volume_id))
                self._table.restore(self._attachment(each, info), now)
            except Unusable as error:
                LOG.error("Cannot export volume %s: %s", each.volume_id, error)
        for export in self._exports().values():
            self._table.check(export)
        self._streams.serve()

    def _open(self, runtime: str, mapping: Any, connection_info: Any) -> messages.Volume:
        self._judge(found := self._read(mapping.volume_id), runtime)
        _note_access(mapping, connection_info, found)
        attachment = self._attachment(mapping, connection_info)
        told = messages.Volume(found.id, block_devices.slot_of(mapping), attachment.read_only)
        if runtime == "container":
            told = self._for_container(told, found)
        self._table.add(attachment).probe()
        self._streams.serve()
        return told

    def _for_container(self, told: messages.Volume, found: cinder.Volume) -> messages.Volume:
        owner, image = self._host.delegation.zone.project_id, found.volume_image_metadata
        is_of_foreign_image = "image_id" in image and not glance.is_own_or_public(
            self._cloud, image["image_id"], owner
        )
        told = replace(told, origin=volumes.origin(found.project_id == owner, is_of_foreign_image))
        if told.slot == messages.ROOT_SLOT:
            return replace(told, archive=volumes.archive_of(image))
        return replace(told, mount=volumes.mount_point(found.id, found.metadata))

    def _judge(self, found: cinder.Volume, runtime: str) -> None:
        volumes.check_type(found.volume_type, self._options.barred_types)
        volumes.check_kind(found.encrypted, found.multiattach)
        if runtime == "container":
            volumes.mount_point(found.id, found.metadata)

    def _read(self, volume_id: str) -> cinder.Volume:
        try:
            return cinder.volume(self._cloud, volume_id)
        except rest.CloudError as error:
            LOG.error("Cannot read volume %s: %s", volume_id, error)
            raise Unusable(f"Cinder did not show volume {volume_id}. Try again.") from None

    def _attachment(self, mapping: Any, connection_info: Any) -> Attachment:
        of = (mapping.volume_id, mapping.instance_uuid, self._host.id)
        return Attachment(mapping.attachment_id, *of, connection_info)

    def _exports(self) -> dict[str, Export]:
        return self._table.of_host(self._host.id)


def check_credentials() -> None:
    """Nova's manager has no user's token when it undoes a stuck move."""
    if not nova.conf.CONF.cinder.auth_type:
        raise ConfigError(
            "Volumes need an administrator's credentials in the section [cinder] of Nova's file. "
            "Add them, or empty [volume] backends."
        )


def mappings_of(server_id: str) -> list[Any]:
    context = nova_context.get_admin_context()
    return list(objects.BlockDeviceMappingList.get_by_instance_uuid(context, server_id))


def _note_access(mapping: Any, connection_info: Any, found: cinder.Volume) -> None:
    """Cinder's attachments say "rw" whatever the volume's flag. `restore` may find Cinder down."""
    if _NOTED not in connection_info:
        _mark_access(connection_info, found)
        mapping.connection_info = jsonutils.dumps(connection_info)
        mapping.save()


def _mark_access(connection_info: Any, found: cinder.Volume) -> None:
    connection_info[_NOTED] = True
    if found.metadata.get("readonly") == "True":
        connection_info["data"]["access_mode"] = "ro"


def _connected(mappings: Sequence[Any]) -> list[Any]:
    """Nova has a mapping from the request on, and its connection only once it is attached."""
    return [m for m in mappings if m.is_volume and jsonutils.loads(m.connection_info or "{}")]


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Unusable as error:
        raise Explained(text=str(error)) from None
