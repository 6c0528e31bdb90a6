"""Devices that need nothing but their nodes, such as a serial port."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from nova_nested.agent.device_config import DeviceConfig
from nova_nested.agent.devices.base import Candidate
from nova_nested.agent.devices.edits import (
    ContainerKind,
    Edits,
    Node,
    Numbers,
    numbers_at,
    vanished,
)
from nova_nested.agent.errors import AgentError

DEV = Path("/dev")
# The type of the nodes of each pattern. Links come first, since their names outlast a reboot.
_KNOWN = {
    "dri/by-path/*-render": "gpu",
    "dri/renderD*": "gpu",
    "accel/accel*": "accelerator",
    "apex_*": "accelerator",
    "serial/by-id/*": "serial",
    "ttyUSB*": "serial",
    "ttyACM*": "serial",
    "v4l/by-id/*": "video",
    "video*": "video",
}


class PlainNodes(ContainerKind):
    """Character devices, by their paths on the host."""

    name = "node"

    def discover(self) -> list[Candidate]:
        found: dict[Numbers, Candidate] = {}
        for pattern, kind in _KNOWN.items():
            for path in sorted(map(str, DEV.glob(pattern))):
                with contextlib.suppress(AgentError, OSError):
                    found.setdefault(_numbers(path), Candidate((path,), kind))
        return list(found.values())

    def parts(self, device: DeviceConfig) -> frozenset[str]:
        return frozenset(str(_numbers(each)) for each in device.names)

    def edits(self, devices: Sequence[DeviceConfig]) -> Edits:
        """A link's node is also there by its own name, which libraries such as Mesa look for."""
        nodes = (
            Node(path, name, _numbers(name))
            for device in devices
            for name in device.names
            for path in dict.fromkeys((name, str(Path(name).resolve())))
        )
        return Edits(nodes=tuple(nodes))


def _numbers(path: str) -> Numbers:
    if not (numbers := numbers_at(path)):
        raise vanished(path)
    if numbers.type == "b":
        # It may be the host's own, and would carry one server's data to the next.
        raise AgentError(f"{path} is a disk, which cannot be offered. Give the server a volume.")
    return numbers
