"""The parts that work for one host, put together."""

from nova_nested.compute.delegation import Delegation
from nova_nested.compute.host_context import HostContext
from nova_nested.compute.migration.cold_migration import ColdMigration
from nova_nested.compute.migration.live_source import LiveSource
from nova_nested.compute.shared import Shared
from nova_nested.compute.vif.port_sync import PortSync
from nova_nested.compute.vif.ports import HostPorts
from nova_nested.compute.virt.exports import Exports
from nova_nested.compute.virt.guests import Guests
from nova_nested.compute.virt.images import ImageSender
from nova_nested.compute.virt.meter import Meter
from nova_nested.compute.volume.host_volumes import HostVolumes


class ServedHost(HostContext):
    """What the driver, the manager and the session work through."""

    def __init__(self, shared: Shared, delegation: Delegation) -> None:
        super().__init__(shared, delegation)
        self.images = images = ImageSender(self)
        self.ports = HostPorts(self)
        self.port_sync = PortSync(self, self.ports)
        self.volumes = HostVolumes(self)
        self.guests = Guests(self, self.ports, self.volumes, images)
        self.exports = Exports(self)
        self.meter = Meter(self)
        self.cold_migration = ColdMigration(self, self.guests, self.exports, images)
        self.live_source = LiveSource(self, self.exports)
