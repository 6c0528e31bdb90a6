"""What a restore asks of Cinder, Neutron and Nova. No I/O."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from nova_nested.db import restores
from nova_nested.db.backup_manifest import Manifest, Port
from nova_nested.db.backups import Backup, Kind, Part
from nova_nested.db.restores import Restore
from nova_nested.protocol.messages import ROOT_SLOT

# The first that takes any hostname that a server may have had.
NOVA_VERSION = "2.94"
_MOST_TAGS = 50


def mark(restore: Restore, number: int) -> str:
    """What a volume or a port is found by, should the controller die as it makes one."""
    return f"{restore.id}/{number}"


def volume(restore: Restore, manifest: Manifest, part: Part) -> dict[str, object]:
    kept = manifest.volumes[str(part.slot)]
    return {
        "name": kept.name,
        "description": kept.description,
        "volume_type": kept.volume_type,
        "size": part.size_gb,
        "imageRef": part.image_id,
        "metadata": kept.metadata | {restores.VOLUME_PROPERTY: mark(restore, part.slot)},
    }


def own_ports(restore: Restore, manifest: Manifest) -> list[dict[str, object]]:
    """The ports to make first. None if Nova can, since it then deletes them with the server."""
    ports = _ports(restore, manifest)
    # Nova gives all the ports that it makes the same security groups.
    if len({frozenset(e.security_groups) for e in ports}) < 2 and not any(e.extras for e in ports):
        return []
    return [
        {
            "network_id": each.network_id,
            "description": mark(restore, index),
            **({"security_groups": each.security_groups} if each.security_groups else {}),
            **each.extras,
        }
        for index, each in enumerate(ports)
    ]


def server(
    restore: Restore,
    backup: Backup,
    manifest: Manifest,
    volume_ids: Mapping[int, str],
    port_ids: Sequence[str],
) -> dict[str, object]:
    ports = [] if port_ids else _ports(restore, manifest)
    networks = [*({"port": each} for each in port_ids), *({"uuid": e.network_id} for e in ports)]
    groups = ports[0].security_groups if ports else ()
    image_id = next((each.image_id for each in backup.parts if each.kind is Kind.ROOT), None)
    mappings = _mappings(manifest, volume_ids)
    if image_id and mappings:
        root = {"source_type": "image", "destination_type": "local", "delete_on_termination": True}
        mappings.insert(0, {**root, "uuid": image_id, "boot_index": 0})
    optional = {
        "imageRef": image_id,
        "hostname": manifest.hostname if restore.name == backup.server_name else None,
        "description": manifest.description,
        "key_name": restore.target.key_name,
        "user_data": manifest.user_data,
        "metadata": manifest.metadata,
        "security_groups": [{"name": each} for each in groups],
        "block_device_mapping_v2": mappings,
    }
    return {
        "name": restore.name,
        "flavorRef": restore.target.flavor_id,
        "availability_zone": restore.target.availability_zone,
        "networks": networks or "none",
        "tags": [restore.tag, *manifest.tags][:_MOST_TAGS],
        **{name: value for name, value in optional.items() if value},
    }


def _ports(restore: Restore, manifest: Manifest) -> list[Port]:
    if not (network_id := restore.target.network_id):
        return list(manifest.ports)
    first = manifest.ports[0] if manifest.ports else Port(network_id="", security_groups=())
    # The addresses of its pairs are those of the old network.
    extras = {name: each for name, each in first.extras.items() if name != "allowed_address_pairs"}
    return [replace(first, network_id=network_id, extras=extras)]


def _mappings(manifest: Manifest, volume_ids: Mapping[int, str]) -> list[dict[str, object]]:
    local = {"source_type": "blank", "destination_type": "local", "delete_on_termination": True}
    found: list[dict[str, object]] = [
        local | {"volume_size": each.size_gb, "guest_format": each.guest_format, "tag": each.tag}
        for each in manifest.ephemeral
    ]
    if manifest.swap_mb is not None:
        found.append(local | {"volume_size": manifest.swap_mb, "guest_format": "swap"})
    for slot, volume_id in sorted(volume_ids.items()):
        kept = manifest.volumes[str(slot)]
        volume = {"source_type": "volume", "destination_type": "volume", "uuid": volume_id}
        own = {"delete_on_termination": kept.delete_on_termination, "tag": kept.tag}
        found.append({**volume, **own, "boot_index": 0 if slot == ROOT_SLOT else -1})
    return [
        {"boot_index": -1, **{name: value for name, value in each.items() if value is not None}}
        for each in found
    ]
