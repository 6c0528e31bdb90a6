"""Metal that is wired to a flat network by itself."""

import sqlalchemy as sa
from msgspec.structs import replace

from nova_nested.cloud import neutron
from nova_nested.db import records
from nova_nested.wiring import base


class BridgeWiring(base.Wiring):
    def plan(
        self, connection: sa.Connection, host: records.Host, network_id: str, draft: records.Plug
    ) -> records.Plug:
        bridged = host.networking.bridged if host.networking else {}
        return replace(draft, port=replace(draft.port, physical_network=bridged[network_id]))

    def carry(self, plug: records.Plug, port: neutron.Port, running: bool) -> None:
        """The wire does."""

    def release(self, plug: records.Plug) -> None:
        """Nothing was set up."""
