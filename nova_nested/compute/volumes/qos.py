"""Cinder's front-end QoS, as the limits of a QEMU throttle group. No I/O."""

import re
from collections.abc import Mapping
from typing import Any

from nova_nested.common.exceptions import Unusable

# The specs that Nova's libvirt driver honours. Cinder has resolved those per GB, and any other is
# for its back end.
_QEMU_NAMES = {"size_iops_sec": "iops-size"} | {
    f"{direction}_{unit}_sec{burst}": f"{rate}-{direction}{burst.replace('_', '-')}"
    for direction in ("total", "read", "write")
    for unit, rate in (("bytes", "bps"), ("iops", "iops"))
    for burst in ("", "_max")
}


def limits_of(connection_info: Mapping[str, Any]) -> dict[str, int]:
    """Return the limits by QEMU's names. Raise Unusable for any that QEMU would not take."""
    specs = connection_info["data"].get("qos_specs") or {}
    limits = {}
    for spec in sorted(_QEMU_NAMES.keys() & specs.keys()):
        if not re.fullmatch(r"[0-9]{1,15}", value := str(specs[spec]).strip()):
            raise _unenforceable(f"{spec} is not a whole number of at most 15 digits")
        if int(value):
            limits[spec] = int(value)
    for spec, limit in limits.items():
        steady, total = spec.removesuffix("_max"), re.sub("^(read|write)", "total", spec)
        if total != spec and total in limits:
            raise _unenforceable(f"it has both {spec} and {total}")
        if not 0 < limits.get(steady, 0) <= limit:
            raise _unenforceable(f"{spec} needs a {steady} that is no higher")
    return {_QEMU_NAMES[spec]: limit for spec, limit in limits.items()}


def limits_written_bytes(limits: Mapping[str, int]) -> bool:
    return "bps-total" in limits or "bps-write" in limits


def _unenforceable(why: str) -> Unusable:
    return Unusable(
        f"The QoS of the volume's type cannot be enforced: {why}. Ask the operator to correct it."
    )
