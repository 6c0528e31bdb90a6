"""The volumes of one host's servers. An export exists only while Nova has the volume attached."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

import nova.conf
from msgspec.structs import replace
from nova import context as nova_context
from nova import objects, utils
from nova.compute import vm_states
from oslo_log import log
from oslo_serialization import jsonutils

from nova_nested.cloud import cinder, glance, rest
from nova_nested.common import executor, feature_advice, workloads
from nova_nested.common.exceptions import ConfigError, Unusable
from nova_nested.compute.exceptions import Explained, HostError, HostFailed
from nova_nested.compute.host import events
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.volumes import block_devices
from nova_nested.compute.volumes.admission import VolumeAdmission
from nova_nested.compute.volumes.attachment import Attachment
from nova_nested.compute.volumes.exceptions import Undecided
from nova_nested.compute.volumes.export_table import ExportTable
from nova_nested.compute.volumes.volume_streams import VolumeStreams
from nova_nested.db import volume_exports
from nova_nested.protocol import messages
from nova_nested.protocol.features import VOLUMES
from nova_nested.sandbox import features, tickets, volumes

LOG = log.getLogger(__name__)

_NOTED = "nested_access_noted"
_REPAIRS_AT_ONCE = 4


class HostVolumes:
    """Keeps Nova's mappings, the worker's exports and the host in step."""

    def __init__(self, host: HostContext, table: ExportTable) -> None:
        self._host, self._link, self._table = host, host.link, table
        self._cloud = host.shared.cloud
        self._admission = VolumeAdmission(host.shared.conf, host.shared.cloud)
        self._long_time: int = host.shared.conf.compute.build_timeout
        self._streams = VolumeStreams(host, table)
        # The servers whose volumes Nova, Cinder and the host may have come to disagree about.
        self.to_check: set[str] = set()
        self.repairs = executor.Executor(_REPAIRS_AT_ONCE)

    @property
    def may_be_attached(self) -> bool:
        return bool(self._table.backends)

    def connector(self) -> dict[str, Any]:
        """What Cinder is told of whoever attaches this host's volumes."""
        return self._table.backends.connector(self._host.name)

    def check(
        self, flavor: Any, runtime: str, mappings: Sequence[Any], is_new_to_zone: bool = False
    ) -> None:
        """Raise Unusable unless the host may have these disks."""
        block_devices.check(mappings)
        block_devices.local_disks(flavor, mappings)
        attached = [each for each in mappings if each.is_volume]
        if attached and self._host.record.needs_upgrade:
            raise Unusable(tickets.UPGRADE)
        if attached and not self._table.backends:
            raise Unusable(workloads.NO_VOLUMES)
        if attached and VOLUMES[runtime] in features.lacking(self._host.record.facts):
            raise Unusable(feature_advice.refusal("The host lacks", [VOLUMES[runtime]]))
        self._table.check_room(self._host.id, [each.volume_id or each.uuid for each in attached])
        for each in attached:
            self._admission.check(each, runtime, is_new_to_zone)

    def check_root_image(self, instance: Any, mappings: Sequence[Any]) -> None:
        """Raise Unusable if a rebuild would write a barred image to the server's root volume."""
        if block_devices.boots_from_volume(mappings):
            image = utils.get_image_from_system_metadata(instance.system_metadata)
            self._admission.check_images([image["properties"]])

    def inherit_places(self, instance: Any, new: Sequence[Any]) -> None:
        """Settle where a container finds the volumes of these mappings, which it has not had."""
        if new and workloads.runtime_of(instance) == "container":
            with _explained():
                self._admission.inherit_places(new, mappings_of(instance.uuid))

    def open(self, runtime: str, mappings: Sequence[Any]) -> tuple[messages.Volume, ...]:
        """Export a server's volumes. Return what its host is to be told."""
        with _explained():
            return tuple(
                self._open(runtime, each, jsonutils.loads(each.connection_info))
                for each in _connected(mappings)
            )

    def open_beside(self, mapping: Any, attachment_id: str, info: Any) -> messages.Volume:
        """Open a volume for a VM that is to arrive live. Nova's mapping stays its source's."""
        with _explained():
            found = self._admission.judge(mapping.volume_id, "vm")
            _mark_access(info, found)
            of = (mapping.volume_id, mapping.instance_uuid, self._host.id)
            self._table.add_beside(attachment := Attachment(attachment_id, *of, info))
            self._streams.probe(attachment)
        self._streams.serve()
        return messages.Volume(found.id, block_devices.slot_of(mapping), attachment.read_only)

    def attachment_of(self, volume_id: str) -> Attachment | None:
        """The one that this host has an export of."""
        return self._exports().get(volume_id)

    def on_host(self, server_id: str) -> set[str] | None:
        """The volumes that the host says the server has. None if its agent cannot say."""
        if not self._host.record.has(messages.Capability.VOLUME_INVENTORY):
            return None
        answer = self._link.ask(messages.DescribeVolumes(server_id), messages.VolumesAttached)
        return set(answer.volume_ids)

    def check_soon(self, server_id: str) -> None:
        self.to_check.add(server_id)
        self._host.woken.set()

    def attach(self, instance: Any, connection_info: Any) -> None:
        """Raise Undecided after a failure, unless the host is known to lack the volume."""
        runtime, mappings = workloads.runtime_of(instance), mappings_of(instance.uuid)
        (mapping,) = (each for each in mappings if each.volume_id == connection_info["serial"])
        with self._host.locks.hold(instance.uuid):
            try:
                with _explained():
                    if not block_devices.is_connected(mapping):
                        self._admission.check(mapping, runtime, is_new_to_zone=True)
                        self.inherit_places(instance, [mapping])
                    volume = self._open(runtime, mapping, connection_info)
                self._link.tell(messages.AttachVolume(instance.uuid, volume), self._long_time)
            except Exception as failure:
                try:
                    self._take_from_host(instance, mapping.volume_id)
                except HostError:
                    raise Undecided(text=events.explanation(failure)) from failure
                self._release(instance.uuid, mapping.volume_id)
                raise
        self._note_tag(instance, mapping, mappings)

    def adopt(self, instance: Any, mapping: Any, connection_info: Any) -> None:
        """Export a volume that the host has already been given."""
        with _explained():
            self._open(workloads.runtime_of(instance), mapping, connection_info)
        self._note_tag(instance, mapping, mappings_of(instance.uuid))

    def detach(self, instance: Any, volume_id: str) -> None:
        """Raise HostFailed if the host refuses, and Undecided if it may have let go."""
        with self._host.locks.hold(instance.uuid):
            try:
                self._take_from_host(instance, volume_id)
            except HostFailed:
                raise
            except HostError as error:
                raise Undecided(text=str(error)) from error
            self._release(instance.uuid, volume_id)

    def extend(self, instance: Any, volume_id: str, size: int) -> None:
        with self._host.locks.hold(instance.uuid):
            if attachment := self._exports().get(volume_id):
                self._streams.connect(attachment, has_grown=True)
            self._link.tell(messages.ExtendVolume(instance.uuid, volume_id, size))

    def close(self, server_id: str, volume_id: str | None = None) -> None:
        """End one export, or all of the server's, also those that an earlier worker has made."""
        if not self.may_be_attached:
            return
        own = {"host_id": self._host.id, "server_id": server_id}
        rows = self._host.shared.database.run(volume_exports.find, **own)
        known = (each for each in self._exports().values() if each.server_id == server_id)
        for each in {*(row.volume_id for row in rows), *(one.volume_id for one in known)}:
            if volume_id in (None, each):
                self._table.end(each, self._host.id)

    def leave(self) -> None:
        """Leave the host to its next worker. Its exports go on."""
        self._streams.close()
        self._table.forget(self._host.id)

    def restore(self) -> None:
        """Restore the exports as the host's service starts, before any operation on servers."""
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
                    _note_access(each, info, self._admission.read(each.volume_id))
                self._table.restore(self._attachment(each, info), now)
            except Unusable as error:
                LOG.error("Cannot export volume %s: %s", each.volume_id, error)
        for attachment in self._exports().values():
            # One that cannot be ended now is checked again, and keeps no other server waiting.
            with contextlib.suppress(Explained):
                self._table.check(attachment)
        self._streams.serve()

    def _open(self, runtime: str, mapping: Any, connection_info: Any) -> messages.Volume:
        found = self._admission.judge(mapping.volume_id, runtime)
        if mapping.volume_id not in self._exports() and self._is_freed(mapping):
            raise Unusable(freed(found.id, mapping.is_root))
        _note_access(mapping, connection_info, found)
        attachment = self._attachment(mapping, connection_info)
        told = messages.Volume(found.id, block_devices.slot_of(mapping), attachment.read_only)
        if runtime == "container":
            told = self._for_container(told, found)
        self._table.add(attachment)
        self._streams.probe(attachment)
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

    def _note_tag(self, instance: Any, mapping: Any, mappings: Sequence[Any]) -> None:
        if mapping.tag:
            runtime = workloads.runtime_of(instance)
            instance.device_metadata = block_devices.device_metadata(mappings, runtime)
            instance.save()

    def _take_from_host(self, instance: Any, volume_id: str) -> None:
        """Take a volume from its guest. One that Nova has stopped cannot hold it back."""
        try:
            if self._link.report.has(instance.uuid):
                self._link.tell(messages.DetachVolume(instance.uuid, volume_id))
        except HostError as error:
            if instance.vm_state != vm_states.STOPPED:
                raise
            LOG.warning("Detaching without the host: %s", error, instance=instance)

    def _release(self, server_id: str, volume_id: str) -> None:
        """End the export first: Cinder may reuse the LUN once the attachment is gone."""
        try:
            self.close(server_id, volume_id)
        except Explained as error:
            raise Undecided(text=str(error)) from error
        if not self._table.held.is_disconnected(volume_id):
            raise Undecided(text="The cloud cannot disconnect the volume. See the operator's log.")

    def _is_freed(self, mapping: Any) -> bool:
        with contextlib.suppress(rest.CloudError):
            return cinder.is_detached(self._cloud, mapping.attachment_id)
        return False

    def _attachment(self, mapping: Any, connection_info: Any) -> Attachment:
        of = (mapping.volume_id, mapping.instance_uuid, self._host.id)
        return Attachment(mapping.attachment_id, *of, connection_info)

    def _exports(self) -> dict[str, Attachment]:
        return self._table.of_host(self._host.id)


def check_credentials() -> None:
    """Require Cinder credentials: Nova has no user's token when it undoes a stuck move."""
    if not nova.conf.CONF.cinder.auth_type:
        raise ConfigError(
            "Volumes need an administrator's credentials in the section [cinder] of Nova's file. "
            "Add them, or empty [volume] backends."
        )


def freed(volume_id: str, is_root: bool) -> str:
    """Tell a server's owner that only one of Nova and Cinder has a volume's attachment."""
    remedy = "A hard reboot detaches it. Then attach it again."
    if is_root:
        remedy = "Ask the operator to run 'nova-manage volume_attachment refresh'."
    return f"Nova and Cinder disagree on whether volume {volume_id} is attached. {remedy}"


def mappings_of(server_id: str) -> list[Any]:
    context = nova_context.get_admin_context()
    return list(objects.BlockDeviceMappingList.get_by_instance_uuid(context, server_id))


def _note_access(mapping: Any, connection_info: Any, found: cinder.Volume) -> None:
    """Note whether a volume is read-only, since Cinder's attachments always say "rw"."""
    if _NOTED not in connection_info:
        _mark_access(connection_info, found)
        mapping.connection_info = jsonutils.dumps(connection_info)
        mapping.save()


def _mark_access(connection_info: Any, found: cinder.Volume) -> None:
    connection_info[_NOTED] = True
    if found.metadata.get("readonly") == "True":
        connection_info["data"]["access_mode"] = "ro"


def _connected(mappings: Sequence[Any]) -> list[Any]:
    return list(filter(block_devices.is_connected, mappings))


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Unusable as error:
        raise Explained(text=str(error)) from None
