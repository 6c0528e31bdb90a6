"""Metal that is wired to a flat network by itself."""

import sqlalchemy as sa
from msgspec.structs import replace

from nova_nested.cloud import neutron
from nova_nested.db import records
from nova_nested.wiring import base


class BridgeWiring(base.Wiring):
    """The wiring of `bridge`, for which Neutron carries nothing."""

    borrows_ports = False
    can_carry_twice = True

    def plan(
        self,
        connection: sa.Connection,
        host: records.Host,
        network_id: str,
        draft: records.PortBinding,
    ) -> records.PortBinding:
        bridged = host.networking.bridged if host.networking else {}
        return replace(draft, port=replace(draft.port, physical_network=bridged[network_id]))

    def carry(self, binding: records.PortBinding, port: neutron.Port, running: bool) -> None:
        """The wire does."""

    def release(self, binding: records.PortBinding) -> None:
        """Nothing was set up."""
