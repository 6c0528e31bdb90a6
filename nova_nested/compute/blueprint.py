"""Turning Nova's objects into the little that a host is told about a server."""

from typing import Any

import msgspec
from nova import exception
from nova.api.metadata import base as metadata
from nova.api.metadata import vendordata

from nova_nested.protocol import messages


class _NoVendorData(vendordata.VendorDataDriver):
    def get(self) -> dict[str, Any]:
        return {}


def server_spec(
    instance: Any,
    image_meta: Any,
    runtime: str,
    images: dict[str, messages.Image],
    ports: tuple[messages.Port, ...],
) -> messages.ServerSpec:
    flavor = instance.flavor

    spec = messages.ServerSpec(
        id=instance.uuid,
        hostname=instance.hostname,
        runtime=runtime,
        size=messages.Size(flavor.vcpus, flavor.memory_mb, flavor.root_gb),
        image=images["image"],
        kernel=images.get("kernel"),
        ramdisk=images.get("ramdisk"),
        command_line=image_meta.properties.get("os_command_line") or "",
        ports=ports,
    )
    try:
        # Fail here with a reason, since an agent drops the link on a message beyond the limits.
        return msgspec.convert(msgspec.to_builtins(spec), messages.ServerSpec)
    except msgspec.ValidationError as error:
        raise exception.InvalidInput(reason=f"The server exceeds a limit: {error}") from None


def config_drive(
    instance: Any, vifs: Any, injected_files: Any, admin_password: str | None, is_trusted: bool
) -> dict[str, bytes]:
    contents = metadata.InstanceMetadata(
        instance,
        content=injected_files,
        extra_md={"admin_pass": admin_password} if admin_password else None,
        network_info=vifs,
    )
    # The operator's vendordata often holds secrets, and the host's owner can read the drive.
    if not is_trusted:
        contents.vendordata_providers = dict.fromkeys(
            contents.vendordata_providers, _NoVendorData()
        )
    return {
        path: data.encode() if isinstance(data, str) else data
        for path, data in contents.metadata_for_config_drive()
    }
