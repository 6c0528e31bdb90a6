"""The files of a server's config drive, as Nova makes them."""

import contextvars
from collections.abc import Sequence
from typing import Any

from nova.api.metadata import base as metadata
from nova.api.metadata import vendordata
from nova.network import security_group_api

_GROUPS = contextvars.ContextVar[Sequence[str] | None]("security groups", default=None)


class _NoVendorData(vendordata.VendorDataDriver):
    def get(self) -> dict[str, Any]:
        return {}


class _KnownGroups:
    """The names of security groups that we have just read, in place of two calls to Neutron."""

    @staticmethod
    def get_instance_security_groups(context: Any, instance: Any) -> Any:
        if (known := _GROUPS.get()) is None:
            return security_group_api.get_instance_security_groups(context, instance)
        return [{"name": each} for each in known]


metadata.security_group_api = _KnownGroups


def load_ahead(instance: Any) -> None:
    """Load the server's lazy fields from the conductor while Neutron is making the ports."""
    for name in ("ec2_ids", "keypairs", "device_metadata", "numa_topology"):
        getattr(instance, name)


def files(
    instance: Any,
    vifs: Any,
    injected_files: Any,
    admin_password: str | None,
    with_vendordata: bool,
    group_names: Sequence[str] | None,
) -> dict[str, bytes]:
    """The config drive's files. `group_names` are the server's security groups, if known."""
    _GROUPS.set(group_names)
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
