"""A provider network that the host has on a Linux bridge."""

import socket

from nova_nested.agent import commands
from nova_nested.agent.attachments import base
from nova_nested.agent.errors import AgentError
from nova_nested.protocol.messages import Port


class BridgeAttachment(base.Attachment):
    def plug(self, port: Port) -> None:
        network = port.physical_network
        bridge = self.config.bridges.get(network, f"br-{network}")
        if bridge not in (name for _, name in socket.if_nameindex()):
            raise AgentError(
                f"There is no bridge {bridge} for the physical network {network}. "
                "Create it, or name another under 'bridges' in agent.conf."
            )
        # A bridge takes the lowest address among its ports, so keep ours high.
        address = "fe" + port.mac[2:]
        device = base.device_name(port)
        commands.run(
            *("ip", "link", "set", "dev", device, "address", address, "mtu", port.mtu),
            *("master", bridge, "up"),
        )
