"""Which features a host is believed to have, and to lack. Of an older agent, some are unknown."""

from nova_nested.db import records
from nova_nested.protocol.features import Feature
from nova_nested.protocol.messages import Capability

# These are also parts of a host's QEMU, by which its VMs are admitted.
_AS_HARDWARE = {
    Feature.UEFI: "firmware.uefi",
    Feature.SECURE_BOOT: "firmware.secure-boot",
    Feature.TPM: "tpm.tpm-tis",
}


def present(facts: records.Facts | None) -> list[Feature]:
    return [each for each, has_it in _known(facts).items() if has_it]


def lacking(facts: records.Facts | None) -> list[Feature]:
    return [each for each, has_it in _known(facts).items() if not has_it]


def _known(facts: records.Facts | None) -> dict[Feature, bool]:
    """Whether the host has each feature of its runtimes, as far as its agent has looked."""
    if facts is None:
        return {}
    hardware = facts.hypervisor.features if facts.hypervisor else ()
    has_looked = Capability.FEATURE_CHECK in facts.capabilities
    return {
        each: _AS_HARDWARE[each] in hardware if each in _AS_HARDWARE else each in facts.features
        for each in Feature
        if each.runtime in facts.runtimes and (has_looked or each in _AS_HARDWARE)
    }
