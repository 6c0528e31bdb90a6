"""A tap whose frames go to a tunnel service, spliced to the child's device."""

from collections.abc import Iterator, Sequence

from nova_nested.agent.network import base, devices
from nova_nested.agent.network.direct.paths import DirectPaths
from nova_nested.protocol.messages import Port
from nova_nested.tunnel import tap


class TunnelAttachment(base.Attachment):
    """Makes a port's tap, which the relay of whichever stream names the port then opens."""

    def plug(self, port: Port) -> None:
        device, carrier = devices.name_of(port), devices.carrier_name_of(port.id)
        if carrier not in devices.present():
            devices.ip([f"tuntap add dev {carrier} mode tap vnet_hdr"])
        devices.splice(device, carrier)
        devices.ip(
            [
                f"link set dev {carrier} mtu {port.mtu} txqueuelen {tap.QUEUE_LENGTH} arp off up",
                f"link set dev {device} mtu {port.mtu} arp off up",
            ]
        )
        DirectPaths(self.config).follow_ports()

    def unplug(self, port: Port) -> None:
        devices.delete(devices.carrier_name_of(port.id))
        DirectPaths(self.config).release([port.id])

    def drifted(self, ports: Sequence[Port]) -> Iterator[Port]:
        return (port for port in ports if not devices.is_spliced(port))
