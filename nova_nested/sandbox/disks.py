"""What the copy of a server's disk may be. Its host chooses nothing but the bytes."""

from typing import Any, Literal

from oslo_utils import units

from nova_nested.common.exceptions import Unusable
from nova_nested.db import records

Format = Literal["rootfs", "qcow2", "blocks"]
_UNSIZED_DISK_GB = 100


def snapshot_format(runtime: str) -> Format:
    return "rootfs" if runtime == "container" else "qcow2"


def move_format(runtime: str) -> Format:
    return "blocks" if runtime == "container" else "qcow2"


def glance_format(runtime: str) -> str:
    return "raw" if runtime == "container" else "qcow2"


def largest_copy_gb(flavor: Any, runtime: str) -> int:
    """A disk's largest copy. An overlay may hold three times its flavor; qcow2 has tables."""
    return int((4 if runtime == "container" else 2) * flavor.root_gb or _UNSIZED_DISK_GB)


def check_size(size: int, flavor: Any, runtime: str) -> None:
    if size > (limit_gb := largest_copy_gb(flavor, runtime)) * units.Gi:
        raise Unusable(f"it is larger than {limit_gb} GiB")


def may_pass_unread(source: records.Host, destination: records.Host) -> bool:
    """Whether a disk may pass unread. The destination may mount it, so it takes one owner."""
    return source.zone_id == destination.zone_id
