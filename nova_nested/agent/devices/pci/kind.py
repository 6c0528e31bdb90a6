"""The devices that agent.conf names by their PCI addresses."""

import threading
import time
from collections.abc import Sequence, Set

from nova_nested.agent.config import Config
from nova_nested.agent.device_config import DeviceConfig
from nova_nested.agent.devices import base
from nova_nested.agent.devices.pci import binding, iommu, isolation, sysfs, vfio
from nova_nested.agent.devices.pci.history import History
from nova_nested.agent.devices.pci.host_use import HostUse
from nova_nested.agent.devices.pci.sysfs import Function
from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import background

# By the start of a class code. Other classes are small parts of the chipset, and are not listed.
_TYPES = {
    **{"03": "gpu", "12": "accelerator", "0b40": "accelerator", "10": "accelerator"},
    **{"02": "nic", "0d": "nic", "01": "storage", "0c04": "storage", "0c03": "usb"},
    **{"04": "multimedia", "0700": "serial", "0680": "switch", "00": "other", "ff": "other"},
}
# An uplink or a disk looks unused while the host boots, or restarts its network.
_UNUSED_SECONDS = 120


class Needed(AgentError):
    """The host depends on a device."""


class PciDevices(base.Kind):
    """Keeps the offered PCI devices bound to vfio, and no others."""

    name, runtime = "pci", "vm"

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._bindings, self._history = binding.Bindings(config), History(config)
        self._lock = threading.Lock()
        # By device ID: why the last try did not take it, and when the host last needed it.
        self._failures: dict[str, Exception] = {}
        self._needed_at: dict[str, float] = {}
        self._has_reserved = False

    def discover(self) -> list[base.Candidate]:
        if lack := iommu.problem():
            return [base.Candidate((), "pci", problem=f"PCI devices for VMs: {lack}")]
        use = HostUse()
        together: dict[str, list[Function]] = {}
        for each in sysfs.functions():
            if not each.group or each in isolation.inseparable(each):
                together.setdefault(each.group or each.card, []).append(each)
        found = []
        for functions in together.values():
            if main := next(filter(_type_of, functions), None):
                problem = _need(use, functions) or _unfit(use, functions, must_reset=True)
                names = tuple(each.address for each in functions)
                found.append(base.Candidate(names, _type_of(main), main.model, problem))
        return found

    def parts(self, device: DeviceConfig) -> frozenset[str]:
        self._check(device, self._find(device))
        if failure := self._failures.get(device.id):
            raise AgentError(str(failure))
        return frozenset(device.names)

    def reserve(self, offered: Sequence[DeviceConfig], in_use: Set[str]) -> None:
        with self._lock:
            kept = {*in_use, *(name for each in offered for name in each.names)}
            for each in self._bindings.taken():
                if each.address not in kept:
                    with background.logged(f"give {each.address} back"):
                        self._bindings.give_back(each)
            with background.logged("forget the PCI devices that are no longer offered"):
                self._history.keep_only(offered)
            for device in offered:
                self._try_to_take(device)
            self._has_reserved = True

    def _try_to_take(self, device: DeviceConfig) -> None:
        if isinstance(self._failures.get(device.id), binding.Refused):
            return
        try:
            self._take(device)
            self._failures.pop(device.id, None)
        except (AgentError, OSError) as error:
            self._failures[device.id] = error

    def _take(self, device: DeviceConfig) -> None:
        functions, now = self._find(device), time.monotonic()
        self._history.note(device, ids={each.address: each.ids for each in functions})
        try:
            self._check(device, functions)
        except Needed:
            self._needed_at[device.id] = now
            self._history.note(device, was_needed=True)
            raise
        if not all(each.is_with_vfio for each in functions):
            was_needed = self._history.of(device).was_needed
            if was_needed and now - self._needed_at.setdefault(device.id, now) < _UNUSED_SECONDS:
                raise AgentError(
                    "The host has been using the device. Wait until the device has been unused "
                    f"for {_UNUSED_SECONDS} seconds, when the agent takes it."
                )
            self._bindings.take(functions)
        self._history.note(device, was_needed=False, was_taken=True)
        if not self._has_reserved:
            # An agent that died as a VM started has left the group to that VM's user.
            for each in functions:
                vfio.close_off(each)

    def _find(self, device: DeviceConfig) -> list[Function]:
        """The device's functions. Raises unless they are still those that the owner has offered."""
        functions, first_ids = list(map(Function, device.names)), self._history.of(device).ids
        for each in functions:
            self._bindings.check_not_stuck(each)
            if not each.exists:
                raise AgentError(
                    f"There is no PCI device {each.address}. Put it back, make its virtual "
                    "functions again, or correct agent.conf."
                )
            if (first := first_ids.get(each.address, each.ids)) != each.ids:
                raise AgentError(
                    f"{each.address} was a {first} when it was offered, and is now a {each.ids}. "
                    "Correct its address in agent.conf, or give the new card a new ID there."
                )
        return functions

    def _check(self, device: DeviceConfig, functions: Sequence[Function]) -> None:
        use = HostUse()
        # After a reboot, a network manager brings up every interface that it finds.
        if need := _need(use, functions, may_be_up=self._history.of(device).was_taken):
            raise Needed(need)
        if problem := iommu.problem() or _unfit(use, functions, device.reset):
            raise AgentError(problem)


def _type_of(function: Function) -> str:
    return next((name for code, name in _TYPES.items() if function.class_code.startswith(code)), "")


def _need(use: HostUse, functions: Sequence[Function], may_be_up: bool = False) -> str | None:
    needs = (use.need(each, may_be_up) for each in functions if not each.is_with_vfio)
    return next(filter(None, needs), None)


def _unfit(use: HostUse, functions: Sequence[Function], must_reset: bool) -> str | None:
    users = (use.user(each) for each in functions if not each.is_with_vfio)
    return (
        isolation.problem(functions)
        or (isolation.carry_over(functions) if must_reset else None)
        or next(filter(None, users), None)
    )
