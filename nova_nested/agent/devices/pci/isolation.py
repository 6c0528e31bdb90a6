"""Whether PCI functions can be kept apart from the host, and one server's use from the next."""

from collections.abc import Sequence

from nova_nested.agent.devices.pci import iommu
from nova_nested.agent.devices.pci.sysfs import Function

_HOST_BRIDGE, _PCI_BRIDGE, _OTHER_BRIDGE, _IOMMU = "0600", "0604", "0680", "0806"
_STORAGE = "01"
# The kernel lets a VM have a group in which these drive a bridge.
_HARMLESS_DRIVERS = (None, "pcieport", "pci-stub")
_ACCEPT = "To accept that, add 'reset = false' to its section in agent.conf."


def is_infrastructure(function: Function) -> bool:
    """Whether it connects the machine's other parts. NVSwitches call themselves other bridges."""
    code = function.class_code
    return code == _IOMMU or (code.startswith("06") and code != _OTHER_BRIDGE)


def inseparable(function: Function) -> list[Function]:
    """The members of its IOMMU group that a VM must get along with it."""
    return [
        each
        for each in function.group_members
        if each.class_code not in (_HOST_BRIDGE, _PCI_BRIDGE)
        or each.driver not in _HARMLESS_DRIVERS
    ]


def problem(functions: Sequence[Function]) -> str | None:
    """Why no VM can have just these functions, and what to do."""
    for each in functions:
        if is_infrastructure(each):
            return f"{each.address} is a part of the machine's chipset. Offer another device."
        if each.group is None:
            return iommu.problem() or f"No IOMMU covers {each.address}. Offer another device."
        if each.has_virtual_functions:
            return (
                f"{each.address} has virtual functions, which depend on it. "
                "Offer those, or write 0 to its sriov_numvfs."
            )
        if others := [other for other in inseparable(each) if other not in functions]:
            return (
                f"{each.address} shares its IOMMU group with {others[0].address}"
                f"{f' and {len(others) - 1} more' * (len(others) > 1)}, and a VM gets a whole "
                "group or nothing. Name them all, or move the card to another slot."
            )
    return None


def carry_over(functions: Sequence[Function]) -> str | None:
    """What one server could leave in these functions for the next, and what to do."""
    for each in functions:
        on_bus = set(each.bus_members)
        if not each.has_own_reset and not (on_bus and on_bus <= set(functions)):
            return (
                f"{each.address} cannot be reset, so a server could read what the last server "
                f"left in it. {_ACCEPT}"
            )
        if each.class_code.startswith(_STORAGE):
            return (
                f"No reset erases the disks of {each.address}, so a server could read the last "
                f"server's data. {_ACCEPT}"
            )
    return None
