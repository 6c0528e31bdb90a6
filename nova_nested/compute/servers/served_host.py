"""The parts that work for one host's servers, put together."""

from nova_nested.compute.host.context import HostContext
from nova_nested.compute.host.delegation import Delegation
from nova_nested.compute.host.shared import Shared
from nova_nested.compute.ports.host_ports import HostPorts
from nova_nested.compute.ports.port_sync import PortSync
from nova_nested.compute.servers.exports import Exports
from nova_nested.compute.servers.guests import Guests
from nova_nested.compute.servers.images import ImageSender
from nova_nested.compute.servers.meter import Meter
from nova_nested.compute.volumes.export_table import ExportTable
from nova_nested.compute.volumes.host_volumes import HostVolumes


class ServedHost(HostContext):
    """One host with its servers, ports and volumes, as moves, the driver and the session use it."""

    def __init__(self, shared: Shared, volume_exports: ExportTable, delegation: Delegation) -> None:
        super().__init__(shared, delegation)
        self.images = ImageSender(self)
        self.ports = HostPorts(self)
        self.port_sync = PortSync(self, self.ports)
        self.volumes = HostVolumes(self, volume_exports)
        self.guests = Guests(self, self.ports, self.volumes, self.images)
        self.exports = Exports(self)
        self.meter = Meter(self)
