"""The kinds of devices that the agent knows."""

from nova_nested.agent.devices.base import Kind
from nova_nested.agent.devices.cdi import CdiDevices
from nova_nested.agent.devices.nodes import PlainNodes
from nova_nested.agent.devices.pci.kind import PciDevices

ALL: tuple[type[Kind], ...] = (CdiDevices, PlainNodes, PciDevices)
