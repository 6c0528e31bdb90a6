"""Reading from Nova, Neutron and Cinder what a backup has to cover and to remember."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import nova.conf
from nova import block_device, utils
from nova import context as nova_context
from nova.compute import task_states, vm_states
from nova.compute import utils as compute_utils
from oslo_utils import units

from nova_nested.cloud import cinder, neutron, rest
from nova_nested.common import workloads
from nova_nested.common.exceptions import Unusable
from nova_nested.compute.host import nova_records
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.servers import hardware
from nova_nested.compute.volumes import block_devices, host_volumes
from nova_nested.db import backup_manifest, restores
from nova_nested.db.backups import Kind, Part
from nova_nested.protocol import messages
from nova_nested.sandbox import volumes

_STEADY = (
    *(vm_states.ACTIVE, vm_states.STOPPED, vm_states.PAUSED),
    *(vm_states.SUSPENDED, vm_states.RESIZED),
)
# Cinder's own notes, and ours, which would be untrue of a restored volume.
_NOT_KEPT = ("attached_mode", "src_backup_id", restores.VOLUME_PROPERTY)


@dataclasses.dataclass(frozen=True)
class Source:
    """A server, as a backup is about to take it."""

    instance: Any
    parts: tuple[Part, ...]
    manifest: backup_manifest.Manifest


def read(host: HostContext, server_id: str) -> Source:
    """Raise Unusable if the server is changing, or a backup could not cover all of it."""
    instance = nova_records.server(nova_context.get_admin_context(), server_id)
    if instance.host != host.name or instance.task_state or instance.vm_state not in _STEADY:
        state = instance.task_state or ("moved" if instance.host != host.name else None)
        raise Unusable(f"The server was {state or instance.vm_state} when its backup began.")
    mappings, cloud = host_volumes.mappings_of(server_id), host.shared.cloud
    parts, kept = _local_parts(instance, mappings), {}
    for mapping in (each for each in mappings if each.is_volume):
        volume = _volume_of(cloud, instance, mapping)
        parts.append(part := _volume_part(instance, mapping, volume))
        kept[str(part.slot)] = _kept_of(mapping, volume, part)
    ephemeral = (m for m in mappings if block_device.new_format_is_ephemeral(m) and m.volume_size)
    swaps = (each.volume_size for each in mappings if block_device.new_format_is_swap(each))
    manifest = backup_manifest.Manifest(
        hostname=instance.hostname,
        description=instance.display_description,
        flavor_id=instance.flavor.flavorid,
        zone_id=host.record.zone_id,
        key_name=instance.key_name,
        user_data=instance.user_data,
        metadata=dict(instance.metadata),
        tags=tuple(e.tag for e in instance.tags if not e.tag.startswith(restores.TAG_PREFIX)),
        ports=_ports(cloud, instance),
        volumes=kept,
        ephemeral=tuple(
            backup_manifest.Ephemeral(size_gb=m.volume_size, guest_format=m.guest_format, tag=m.tag)
            for m in sorted(ephemeral, key=lambda each: each.id)
        ),
        swap_mb=next((size for size in swaps if size != instance.flavor.swap), None),
    )
    return Source(instance, tuple(sorted(parts, key=lambda each: each.slot)), manifest)


def check_unchanged(before: Any) -> None:
    """Raise Unusable if the disks that were taken may not be those of the server that was read."""
    now = nova_records.server(nova_context.get_admin_context(), before.uuid)
    fields = ("host", "image_ref", "user_data", "launched_at", "instance_type_id")
    has_changed = any(getattr(now, each) != getattr(before, each) for each in fields)
    if has_changed or now.task_state in task_states.rebuild_states:
        raise Unusable("The server was updated, rebuilt or moved as its backup began.")


def image_fields(instance: Any) -> dict[str, object]:
    """What the image of the root disk inherits. Nova's snapshots would also get its other notes."""
    noted, prefix = instance.system_metadata, utils.SM_IMAGE_PROP_PREFIX
    image = utils.get_image_from_system_metadata(
        {name: value for name, value in noted.items() if name.startswith(prefix)}
    )
    dropped = {
        *nova.conf.CONF.non_inheritable_image_properties,
        *compute_utils.NON_INHERITABLE_IMAGE_PROPERTIES,
    }
    reserved = tuple(compute_utils.NON_INHERITABLE_IMAGE_NAMESPACES)
    inherited = {
        name: value
        for name, value in image["properties"].items()
        if value and name not in dropped and not name.startswith(reserved)
    }
    return inherited | {name: int(image.get(name) or 0) for name in ("min_ram", "min_disk")}


def _local_parts(instance: Any, mappings: Sequence[Any]) -> list[Part]:
    is_container, parts = workloads.runtime_of(instance) == "container", []
    if not block_devices.boots_from_volume(mappings):
        parts.append(Part(slot=messages.ROOT_SLOT, kind=Kind.ROOT, size_gb=instance.flavor.root_gb))
    for disk in block_devices.local_disks(instance.flavor, mappings):
        if disk.format != "swap":
            mount, size_gb = (
                f"/mnt/{disk.label}" if is_container else None,
                disk.size_mb // units.Ki,
            )
            parts.append(Part(slot=disk.slot, kind=Kind.EPHEMERAL, size_gb=size_gb, mount=mount))
    if not is_container and hardware.as_made(instance).has_state:
        parts.append(Part(slot=messages.FILES_SLOT, kind=Kind.FIRMWARE, size_gb=0))
    return parts


def _volume_of(cloud: rest.Cloud, instance: Any, mapping: Any) -> cinder.Volume:
    if not block_devices.is_connected(mapping):
        raise Unusable("A volume was being attached when the backup began.")
    volume = cinder.volume(cloud, mapping.volume_id)
    if volume.project_id != instance.project_id:
        raise Unusable(
            f"Volume {volume.id} is another project's. Detach it, or have it transferred."
        )
    return volume


def _volume_part(instance: Any, mapping: Any, volume: cinder.Volume) -> Part:
    is_mounted = workloads.runtime_of(instance) == "container" and not mapping.is_root
    return Part(
        slot=block_devices.slot_of(mapping),
        kind=Kind.VOLUME,
        size_gb=volume.size,
        volume_id=volume.id,
        mount=volumes.mount_point(volume.id, volume.metadata) if is_mounted else None,
    )


def _kept_of(mapping: Any, volume: cinder.Volume, part: Part) -> backup_manifest.Volume:
    metadata = {name: value for name, value in volume.metadata.items() if name not in _NOT_KEPT}
    return backup_manifest.Volume(
        name=volume.name,
        description=volume.description,
        volume_type=volume.volume_type,
        # The default place has the volume's ID in it, and a restored volume has another.
        metadata=metadata | ({volumes.MOUNT_PROPERTY: part.mount} if part.mount else {}),
        delete_on_termination=bool(mapping.delete_on_termination),
        tag=mapping.tag,
    )


def _ports(cloud: rest.Cloud, instance: Any) -> tuple[backup_manifest.Port, ...]:
    """The server's ports, in the order of its interfaces."""
    order = {vif["id"]: index for index, vif in enumerate(instance.get_network_info())}
    found = neutron.among(cloud, neutron.Port, [instance.uuid], "device_id")
    found |= neutron.existing_ports(cloud, order.keys() - found.keys())
    own = (each for each in found.values() if each.device_id == instance.uuid)
    return tuple(
        backup_manifest.Port(
            network_id=each.network_id,
            security_groups=each.security_groups,
            extras=dict(_extras(cloud, each)),
        )
        for each in sorted(own, key=lambda port: order.get(port.id, len(order)))
    )


def _extras(cloud: rest.Cloud, port: neutron.Port) -> Mapping[str, object]:
    network = cloud.neutron.get(f"/v2.0/networks/{port.network_id}", dict[str, Any])["network"]
    extras: dict[str, object] = {}
    if port.port_security_enabled != network.get("port_security_enabled", True):
        extras["port_security_enabled"] = port.port_security_enabled
    if port.port_security_enabled and not port.security_groups:
        # Nova would give it the project's default group.
        extras["security_groups"] = []
    if port.qos_policy_id:
        extras["qos_policy_id"] = port.qos_policy_id
    if port.allowed_address_pairs:
        # Neutron has filled in the port's own MAC where its user gave none.
        extras["allowed_address_pairs"] = [
            {"ip_address": each.ip_address}
            | (
                {}
                if each.mac_address in ("", port.mac_address)
                else {"mac_address": each.mac_address}
            )
            for each in port.allowed_address_pairs
        ]
    return extras
