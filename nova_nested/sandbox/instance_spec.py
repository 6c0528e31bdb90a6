"""The little that a host is told about a server."""

import dataclasses
from typing import Any

import msgspec

from nova_nested.common import workloads
from nova_nested.common.exceptions import Unusable
from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.protocol.hardware import USUAL, Hardware
from nova_nested.server_settings import container_config


def build(
    instance: Any,
    image_meta: Any,
    runtime: str,
    images: dict[str, messages.Image],
    ports: tuple[messages.Port, ...],
    as_rescue: bool = False,
    volumes: tuple[messages.Volume, ...] = (),
    local_disks: tuple[messages.LocalDisk, ...] = (),
    hardware: Hardware = USUAL,
    devices: tuple[str, ...] = (),
) -> messages.ServerSpec:
    """Build from Nova's objects what the host is told about a server."""
    flavor = instance.flavor
    is_configurable = runtime == "container" and not as_rescue
    settings = container_config.of_user_data(instance.user_data) if is_configurable else None
    spec = messages.ServerSpec(
        id=instance.uuid,
        hostname=instance.hostname,
        runtime=runtime,
        size=messages.Size(flavor.vcpus, flavor.memory_mb, workloads.root_gb(flavor, runtime)),
        image=images["image"],
        kernel=images.get("kernel"),
        ramdisk=images.get("ramdisk"),
        command_line=image_meta.properties.get("os_command_line") or "",
        ports=ports,
        volumes=volumes,
        local_disks=local_disks,
        hardware=USUAL if hardware == USUAL else hardware,
        devices=devices,
        cdrom=images.get("cdrom"),
        moved_files=images.get("moved_files"),
        container=_container_config(settings) if settings else msgspec.UNSET,
        project_id=instance.project_id if settings and settings.ports else None,
    )
    try:
        # Fail here with a reason, since an agent drops the link on a message beyond the limits.
        return msgspec.convert(msgspec.to_builtins(spec), messages.ServerSpec)
    except msgspec.ValidationError as error:
        raise Unusable(f"The server exceeds a limit: {error}") from None


def _container_config(settings: container_config.Settings) -> messages.ContainerConfig:
    return msgspec.convert(dataclasses.asdict(settings), messages.ContainerConfig)


def may_have_vendordata(zone: records.Zone, host: records.Host) -> bool:
    """The operator's vendordata often holds secrets, and a host's owner can read the drive."""
    return zone.trusted and host.is_approved
