"""The machine's IOMMU, without which a guest's device could write to all of the host's memory."""

from collections.abc import Iterable

from nova_nested.agent.devices.pci import sysfs
from nova_nested.agent.devices.pci.sysfs import Function

_SWITCHED_OFF = ("iommu=off", "intel_iommu=off", "amd_iommu=off")
_NO_REMAPPING = (
    "The IOMMU does not remap interrupts, so a guest could forge the host's. Turn interrupt "
    "remapping on in the firmware's setup, remove intremap=off from the kernel's command line, "
    "and reboot."
)


def problem() -> str | None:
    """Why the machine can pass no PCI device to a VM, and what to do."""
    if any(sysfs.SYS.glob("class/iommu/*")):
        return None if _remaps_interrupts() else _NO_REMAPPING
    options, tables = sysfs.read(sysfs.PROC / "cmdline").split(), sysfs.SYS / "firmware/acpi/tables"
    if off := next((each for each in _SWITCHED_OFF if each in options), None):
        return f"The IOMMU is off. Remove {off} from the kernel's command line, and reboot."
    if (tables / "DMAR").exists() and "intel_iommu=on" not in options:
        return "The IOMMU is off. Add intel_iommu=on to the kernel's command line, and reboot."
    if (tables / "DMAR").exists() or (tables / "IVRS").exists():
        return "The kernel does not use the IOMMU. See why with 'dmesg | grep -e DMAR -e AMD-Vi'."
    if "hypervisor" in sysfs.read(sysfs.PROC / "cpuinfo").split():
        return (
            "This machine is a VM without an IOMMU. Have its hypervisor give it one, "
            "or offer the devices to containers."
        )
    return "There is no IOMMU. Turn on VT-d or AMD-Vi in the firmware's setup, and reboot."


def address_bits(functions: Iterable[Function]) -> int | None:
    """The width of the addresses that their IOMMUs translate, if those say. Intel's do."""
    capabilities = (sysfs.read(each.folder / "iommu/intel-iommu/cap") for each in functions)
    return min(((int(each, 16) >> 16 & 0x3F) + 1 for each in capabilities if each), default=None)


def _remaps_interrupts() -> bool:
    """Whether it does, or the machine's owner has told the kernel to do without."""
    waived = sysfs.read(sysfs.SYS / "module/vfio_iommu_type1/parameters/allow_unsafe_interrupts")
    chips = (sysfs.read(each) for each in sysfs.SYS.glob("kernel/irq/*/chip_name"))
    return waived == "Y" or any(each.startswith("IR-") for each in chips)
