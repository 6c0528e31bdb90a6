"""What this machine lacks for VMs, and for each of their features."""

import os
from pathlib import Path

from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import commands, distribution
from nova_nested.agent.system.trials import Trial
from nova_nested.agent.vm import firmware, hypervisor, tpm
from nova_nested.protocol.features import Feature
from nova_nested.tunnel import tap

_PROGRAMS = ("qemu-img", "ip", "nft", "prlimit", "setpriv", "unshare")


def iso_program() -> str:
    """The program that makes config drives. RHEL has only xorrisofs, with the same options."""
    return next(filter(commands.find, ("genisoimage", "xorrisofs")), "genisoimage")


def problems() -> list[str]:
    if os.uname().machine != "x86_64":
        return ["VMs need an x86_64 host. Use containers on this one."]
    found = distribution.missing(hypervisor.program(), iso_program(), *_PROGRAMS)
    if not Path(tap.DEVICE).exists():
        found.append(f"There is no {tap.DEVICE}. Run 'modprobe tun'.")
    return found or hypervisor.problems()


def features() -> dict[Feature, list[str]]:
    kinds, install = firmware.kinds(), distribution.remedy(distribution.UEFI_FIRMWARE)
    no_keys = f"There is no UEFI firmware with enrolled keys. {install}"
    no_nbd = _NBD.failure(hypervisor.program())
    return {
        Feature.VM_VOLUMES: [f"{no_nbd}. Install a QEMU that has NBD."] if no_nbd else [],
        Feature.UEFI: [] if "uefi" in kinds else [f"There is no UEFI firmware. {install}"],
        Feature.SECURE_BOOT: [] if "secure-boot" in kinds else [no_keys],
        Feature.TPM: tpm.problems() or _tpm_devices(),
    }


def _tpm_devices() -> list[str]:
    has_one = any(each.startswith("tpm.") for each in hypervisor.describe().features)
    return [] if has_one else ["QEMU has no TPM device. Install a QEMU that has one."]


def _find_nbd() -> None:
    if "nbd" not in commands.run(hypervisor.program(), "-drive", "format=help").split():
        raise AgentError("QEMU has no NBD client")


_NBD = Trial(_find_nbd)
