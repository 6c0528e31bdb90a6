"""A VLAN on the parent's port, spliced to the child's device. The cloud does the filtering."""

import contextlib
from collections.abc import Iterator, Sequence

from nova_nested.agent.errors import CommandFailed
from nova_nested.agent.network import base, devices, vlans
from nova_nested.agent.system import commands
from nova_nested.protocol.messages import Port


class TrunkAttachment(base.Attachment):
    """Joins a port's device to its VLAN on the parent's port."""

    def plug(self, port: Port) -> None:
        uplink = devices.find_uplink(port.uplink)
        device, vlan = devices.name_of(port), devices.carrier_name_of(port.id)
        tag = port.uplink and port.uplink.vlan
        if vlan not in devices.present() and _is_switch(uplink):
            _switch(
                *("--may-exist", "add-port", uplink, vlan, f"tag={tag}"),
                *("--", "set", "interface", vlan, "type=internal"),
            )
        elif vlan not in devices.present():
            commands.run("ip", "link", "add", vlan, "link", uplink, "type", "vlan", "id", tag)
        devices.splice(device, vlan)
        devices.ip(
            [
                f"link set dev {uplink} up",
                f"link set dev {vlan} mtu {port.mtu} arp off promisc on up",
                f"link set dev {device} mtu {port.mtu} arp off up",
            ]
        )

    def unplug(self, port: Port) -> None:
        if vlans.SWITCH_SOCKET.exists():
            with contextlib.suppress(CommandFailed):
                _switch("--if-exists", "del-port", devices.carrier_name_of(port.id))
        devices.delete(devices.carrier_name_of(port.id))

    def drifted(self, ports: Sequence[Port]) -> Iterator[Port]:
        return (port for port in ports if not devices.is_spliced(port))


def _is_switch(device: str) -> bool:
    """A port that is on Open vSwitch gets its VLANs from there, and not from the kernel."""
    return vlans.SWITCH_SOCKET.exists() and device in _switch("list-br").split()


def _switch(*arguments: object) -> str:
    return commands.run("ovs-vsctl", "--timeout=20", *arguments)
