"""The kinds of devices that the agent knows."""

from nova_nested.agent.devices.base import Kind
from nova_nested.agent.devices.cdi import CdiDevices
from nova_nested.agent.devices.nodes import PlainNodes

ALL: tuple[type[Kind], ...] = (CdiDevices, PlainNodes)
