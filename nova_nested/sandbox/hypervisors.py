"""What a host's QEMU is believed to have, and which VMs it may therefore be given."""

from msgspec.structs import replace

from nova_nested.common import names
from nova_nested.common.exceptions import Unusable
from nova_nested.db import records
from nova_nested.protocol.hardware import USUAL, Hardware, Hypervisor
from nova_nested.protocol.messages import Capability

# So that a host's facts fit their column.
_LONGEST_FEATURE = 48
_REMEDIES = {
    "firmware": "Install the package ovmf on it.",
    "tpm": "Install the package swtpm on it.",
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


def knows_hardware(host: records.Host) -> bool:
    return bool(host.facts and Capability.VM_HARDWARE in host.facts.capabilities)


def features(host: records.Host) -> tuple[str, ...]:
    return host.facts.hypervisor.features if host.facts and host.facts.hypervisor else ()


def cpu_models(host: records.Host) -> set[str]:
    return {each.removeprefix("cpu.") for each in features(host) if each.startswith("cpu.")}


def granted(asked: Hardware, host: records.Host, may_dispense: bool) -> Hardware:
    """What the host is to be told. Raises Unusable.

    With `may_dispense`, an older agent takes a VM that would boot without what it asks for.
    """
    if asked == USUAL:
        return USUAL
    if not knows_hardware(host):
        if may_dispense and _is_dispensable(asked):
            return USUAL
        raise Unusable("The host's agent is too old for the VM's hardware. Have it upgraded.")
    if lacking := asked.features.difference(features(host)):
        kind, _, name = min(lacking).partition(".")
        remedy = _REMEDIES.get(kind, "Use another image or host.")
        raise Unusable(f"The host has no {kind} {name}, which the VM needs. {remedy}")
    return asked


def _is_dispensable(asked: Hardware) -> bool:
    is_usual = (asked.nic, asked.limits, asked.cpu_model) == (USUAL.nic, USUAL.limits, None)
    is_plain = not asked.has_state and not asked.must_quiesce
    return is_usual and is_plain and asked.disk_bus in ("virtio", "scsi")
