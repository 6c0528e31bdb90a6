"""Taking PCI functions from their drivers for vfio, and giving them back.

The notes of what to give back are in the run folder, since a reboot undoes every binding.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from nova_nested.agent.config import Config
from nova_nested.agent.devices.pci import sysfs, vfio
from nova_nested.agent.devices.pci.sysfs import Function
from nova_nested.agent.errors import AgentError
from nova_nested.agent.state import stored
from nova_nested.agent.system import commands
from nova_nested.common.process import Process

LOG = logging.getLogger(__name__)

DRIVER = "vfio-pci"
_UNBIND_SECONDS = 30


class Refused(AgentError):
    """vfio does not take a function. Each further try would interrupt its driver again."""


class Former(stored.Stored, frozen=True, kw_only=True):
    """How a function was bound before the agent took it."""

    driver: str | None
    override: str


class Bindings:
    """The functions that the agent has bound to vfio. Those that the owner has stay as they are."""

    def __init__(self, config: Config) -> None:
        self._folder = config.run_dir / "pci"

    def taken(self) -> list[Function]:
        return sorted(Function(each.stem) for each in self._folder.glob("*.json"))

    def check_not_stuck(self, function: Function) -> None:
        """Raise while its driver has not let go. Most of its files in sysfs block until then."""
        if Process.recall(self._unbinding(function)):
            raise AgentError(
                f"The driver of {function.address} does not let go of the device. Stop what uses "
                "the device, or keep that driver from loading and reboot."
            )

    def take(self, functions: Sequence[Function]) -> None:
        """Bind all of them to vfio. If it refuses one, all are given back."""
        _load_driver()
        self._folder.mkdir(0o700, exist_ok=True)
        for each in functions:
            try:
                if not each.is_with_vfio:
                    self._take(each)
            except OSError as error:
                for taken in set(functions).intersection(self.taken()):
                    self.give_back(taken)
                raise Refused(
                    f"{DRIVER} does not take {each.address}: {error.strerror or error}. "
                    "See why in the kernel's log, and then restart the agent."
                ) from None

    def give_back(self, function: Function) -> None:
        """Restore a function's driver, unless a VM still has it: the kernel would wait for that."""
        self.check_not_stuck(function)
        if vfio.is_open(function) or not (former := stored.read(self._note(function), Former)):
            return
        if _override(function) == DRIVER:
            sysfs.write(function.folder / "driver_override", former.override)
        if function.driver == DRIVER:
            self._unbind(function)
        # A driver that fails now would fail each time.
        self._note(function).unlink()
        if former.driver and function.exists and not function.driver:
            sysfs.write(sysfs.bus() / "drivers" / former.driver / "bind", function.address)
        LOG.info("Gave %s back to %s", function.address, former.driver or "the host")

    def _take(self, function: Function) -> None:
        # An agent that died halfway has left the truer note.
        if (override := _override(function)) != DRIVER or not self._note(function).exists():
            stored.write(self._note(function), Former(driver=function.driver, override=override))
        sysfs.write(function.folder / "driver_override", DRIVER)
        if function.driver:
            self._unbind(function)
        sysfs.write(sysfs.bus() / "drivers" / DRIVER / "bind", function.address)
        LOG.info("Bound %s to %s", function.address, DRIVER)

    def _unbind(self, function: Function) -> None:
        writer = sysfs.start_writing(function.folder / "driver/unbind", function.address)
        writer.remember(self._unbinding(function))
        writer.wait(_UNBIND_SECONDS)
        self.check_not_stuck(function)
        self._unbinding(function).unlink()

    def _note(self, function: Function) -> Path:
        return self._folder / f"{function.address}.json"

    def _unbinding(self, function: Function) -> Path:
        return self._folder / f"{function.address}.unbinding"


def _override(function: Function) -> str:
    return sysfs.read(function.folder / "driver_override").replace("(null)", "")


def _load_driver() -> None:
    if not (sysfs.bus() / "drivers" / DRIVER).exists():
        try:
            commands.run("modprobe", DRIVER)
        except AgentError as error:
            raise AgentError(
                f"The kernel has no {DRIVER} ({error}). Install its modules, or another kernel."
            ) from None
