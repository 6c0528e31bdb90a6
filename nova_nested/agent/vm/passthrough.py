"""A VM's PCI devices: handing them to its QEMU, and where the guest finds them."""

import contextlib
import re
import threading
import time
from collections.abc import Iterator, Sequence

from nova_nested.agent.config import Config
from nova_nested.agent.devices.pci import iommu, sysfs, vfio
from nova_nested.agent.devices.pci.sysfs import Function
from nova_nested.agent.errors import AgentError, MonitorFailed
from nova_nested.agent.state import space
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import commands
from nova_nested.agent.vm import monitor
from nova_nested.agent.vm.qemu_devices import CONTROLLERS_SLOT, Device
from nova_nested.common.process import Process
from nova_nested.protocol.hardware import Hardware
from nova_nested.protocol.messages import ServerSpec

# The functions that the guest finds in one slot.
Card = Sequence[Function]

# A bridge has this many slots.
_MOST_CARDS, _FUNCTIONS = 31, 8
# The ports and disks of a pc fill its first bus, but for the last function of the controllers.
_BRIDGE = {"driver": "pci-bridge", "id": "passed", "chassis_nr": 3, "shpc": False}
_FIRST_ROOT_PORT_SLOT = _FIRST_ROOT_PORT_CHASSIS = 16
# Firmware and video memory are pinned too. libvirt allows as much.
_MORE_LOCKED = space.GIB
_USUAL_WINDOW, _LARGEST_WINDOW = 32 * space.GIB, 16384 * space.GIB
_PIN_SECONDS, _PIN_SECONDS_PER_GIB = 60, 2

# Each VM is judged by the memory that is left once the one before has pinned its own.
_pinning = threading.Lock()


def cards_of(config: Config, server: ServerRecord) -> list[Card]:
    cards: dict[tuple[str, str], list[Function]] = {}
    for device_id in server.devices:
        for each in sorted(map(Function, config.devices[device_id].names)):
            cards.setdefault((device_id, each.card), []).append(each)
    if len(cards) > _MOST_CARDS:
        raise AgentError(
            f"A VM takes {_MOST_CARDS} PCI cards, and its devices have {len(cards)}. "
            "Use a flavor with fewer devices."
        )
    return list(cards.values())


def refuse(spec: ServerSpec, action: str, remedy: str) -> None:
    """Raise for an action that would need the state of the VM's devices, which nobody can read."""
    if spec.devices:
        raise AgentError(f"A VM with a host's device cannot be {action}. {remedy}")


@contextlib.contextmanager
def handing_over(config: Config, server: ServerRecord) -> Iterator[None]:
    """Reset the VM's devices, and let its user open them until its QEMU has started.

    Resetting before each start covers every way in which the last server may have ended.
    """
    with contextlib.ExitStack() as handed:
        for device_id in server.devices:
            functions = list(map(Function, config.devices[device_id].names))
            vfio.reset(functions, must_succeed=config.devices[device_id].reset)
            handed.enter_context(vfio.opened_to(server.first_id, functions))
        if server.devices:
            handed.enter_context(_pinning)
            _check_memory(server.spec.size.memory_mb)
        yield


def memory_prefix(cards: Sequence[Card], memory_mb: int) -> list[str]:
    """The start of a command line that may pin all of a guest's memory, as DMA needs."""
    return ["prlimit", f"--memlock={memory_mb * space.MIB + _MORE_LOCKED}"] if cards else []


def await_pinning(places: Places, process: Process, memory_mb: int) -> None:
    """Wait while QEMU pins a large memory, during which its monitor is silent."""
    seconds = min(_PIN_SECONDS + _PIN_SECONDS_PER_GIB * memory_mb / 1024, commands.LONG_SECONDS)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(MonitorFailed):
            monitor.execute(places, "query-status")
            return
        if process.wait(1):
            return


def devices(cards: Sequence[Card], hardware: Hardware) -> list[Device]:
    """QEMU's devices. A guest's addresses depend only on their order, and not on the host's."""
    found: list[Device] = []
    if cards and not hardware.is_q35:
        found.append({**_BRIDGE, "addr": f"{CONTROLLERS_SLOT}.{_FUNCTIONS - 1}"})
    for number, card in enumerate(cards):
        bus, slot = (f"passed{number}", 0) if hardware.is_q35 else ("passed", number + 1)
        if hardware.is_q35:
            found.append(_root_port(bus, number))
        found += [
            {
                **{"driver": "vfio-pci", "host": each.address, "bus": bus},
                **{"addr": f"{slot:x}.{function}", "multifunction": len(card) > 1},
            }
            for function, each in enumerate(card)
        ]
    return found


def cpu_options(cards: Sequence[Card], kvm: bool) -> str:
    """Give large BARs all the addresses that both the processor and the IOMMU have."""
    if not cards or not kvm:
        return ""
    bits = iommu.address_bits(each for card in cards for each in card)
    return ",host-phys-bits=on" + (f",host-phys-bits-limit={bits}" if bits else "")


def firmware_options(cards: Sequence[Card], hardware: Hardware) -> list[str]:
    """Tell OVMF of the room that large BARs need. SeaBIOS works that out by itself."""
    # A card's window is aligned to its largest BAR.
    window = sum(2 ** sum(each.memory_bytes for each in card).bit_length() for card in cards)
    if hardware.firmware == "bios" or window <= _USUAL_WINDOW:
        return []
    window_mb = min(window, _LARGEST_WINDOW) // space.MIB
    return ["-fw_cfg", f"name=opt/ovmf/X-PciMmio64Mb,string={window_mb}"]


def _root_port(name: str, number: int) -> Device:
    slot, function = divmod(number, _FUNCTIONS)
    return {
        **{"driver": "pcie-root-port", "id": name, "chassis": _FIRST_ROOT_PORT_CHASSIS + number},
        **{"addr": f"{_FIRST_ROOT_PORT_SLOT + slot:x}.{function}", "multifunction": True},
        "hotplug": False,
    }


def _check_memory(memory_mb: int) -> None:
    """Raise if pinning this much would have the kernel kill other servers for their memory."""
    listed = sysfs.read(sysfs.PROC / "meminfo")
    kib = {name: int(size) for name, size in re.findall(r"(\S+): +(\d+)", listed)}
    swappable = min(kib["SwapFree"], kib["Active(anon)"] + kib["Inactive(anon)"])
    if memory_mb > (free_mb := (kib["MemAvailable"] + swappable) // 1024):
        raise AgentError(
            f"A VM with a device takes all of its {memory_mb} MiB at once, and the host has only "
            f"{free_mb} MiB left. Stop another server, or use a smaller flavor."
        )
