"""The files of a server's config drive, as Nova makes them."""

from typing import Any

from nova.api.metadata import base as metadata
from nova.api.metadata import vendordata


class _NoVendorData(vendordata.VendorDataDriver):
    def get(self) -> dict[str, Any]:
        return {}


def files(
    instance: Any, vifs: Any, injected_files: Any, admin_password: str | None, with_vendordata: bool
) -> dict[str, bytes]:
    contents = metadata.InstanceMetadata(
        instance,
        content=injected_files,
        extra_md={"admin_pass": admin_password} if admin_password else None,
        network_info=vifs,
    )
    if not with_vendordata:
        contents.vendordata_providers = dict.fromkeys(
            contents.vendordata_providers, _NoVendorData()
        )
    return {
        path: data.encode() if isinstance(data, str) else data
        for path, data in contents.metadata_for_config_drive()
    }
