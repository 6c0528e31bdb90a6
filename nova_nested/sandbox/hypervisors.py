"""What a host's QEMU is believed to have, and which VMs it may therefore be given."""

from msgspec.structs import replace

from nova_nested.common import feature_advice, names
from nova_nested.common.exceptions import Unusable
from nova_nested.db import records
from nova_nested.protocol.hardware import USUAL, Hardware, Hypervisor

# So that a host's facts fit their column.
_LONGEST_FEATURE = 48
_REMEDIES = {
    "firmware": feature_advice.REMEDY,
    "tpm": feature_advice.REMEDY,
    "cpu": "Name another CPU model for the zone.",
}


def believed(claimed: Hypervisor | None) -> Hypervisor | None:
    if claimed is None:
        return None
    short = {each for each in claimed.features if len(each) <= _LONGEST_FEATURE}
    return replace(claimed, features=tuple(sorted(short)))


def traits(hypervisor: Hypervisor | None) -> set[str]:
    """A host chooses among ours, and can invent none."""
    claimed = hypervisor.features if hypervisor else ()
    return {trait for each in claimed for trait in names.HARDWARE_TRAITS.get(each, ())}


def features(host: records.Host) -> tuple[str, ...]:
    return host.facts.hypervisor.features if host.facts and host.facts.hypervisor else ()


def cpu_models(host: records.Host) -> set[str]:
    return {each.removeprefix("cpu.") for each in features(host) if each.startswith("cpu.")}


def granted(asked: Hardware, host: records.Host) -> Hardware:
    """What the host is to be told. Raises Unusable."""
    if asked == USUAL:
        return USUAL
    if lacking := asked.features.difference(features(host)):
        kind, _, name = min(lacking).partition(".")
        remedy = _REMEDIES.get(kind, "Use another image or host.")
        raise Unusable(f"The host has no {kind} {name}, which the VM needs. {remedy}")
    return asked
