"""What the choice of a host's attachment rests on. No side effects."""

import dataclasses
import enum
from collections.abc import Collection, Mapping, Sequence

from nova_nested.cloud import neutron
from nova_nested.db import records


@dataclasses.dataclass(frozen=True)
class Survey:
    """What Neutron has, and what the operator allows."""

    # The ports of all parents, oldest first, by the parent's ID.
    ports: Mapping[str, Sequence[neutron.Port]]
    # Theirs, and every flat one.
    networks: Mapping[str, neutron.Network]
    # Ours, by name. None where the cloud has no trunks.
    trunks: Mapping[str, neutron.Trunk] | None
    # Ports that Neutron would not make a trunk of.
    untrunkable: Collection[str]
    # For a parent's port that is routed itself: the ports below it.
    carriers: Mapping[str, Sequence[neutron.Port]]
    open_physical_networks: Collection[str]
    max_pairs: int
    # Tunnels are switched on, and a tunnel service runs.
    has_tunnels: bool = False

    def ports_of(self, host: records.Host) -> Sequence[neutron.Port]:
        return self.ports.get(host.parent_id or "", ())

    def allows(self, network: neutron.Network, zone: records.Zone) -> bool:
        """Whether the operator lets the zone's hosts put servers on it by themselves."""
        is_open = network.kind == "flat" and network.physical_network in self.open_physical_networks
        return is_open or network.id in zone.networks


class Rank(enum.IntEnum):
    """How well an attachment serves a host."""

    # It reaches few networks, or none.
    LIMITED = 10
    DETOUR = 20
    DIRECT = 30


@dataclasses.dataclass(frozen=True)
class Offer:
    """An attachment's case for serving a host."""

    rank: int
    # For 'host show'.
    reason: str


def uplink(
    port: neutron.Port, trunk_id: str | None = None, free_pairs: int | None = None
) -> records.Uplink:
    return records.Uplink(
        port_id=port.id,
        network_id=port.network_id,
        mac=port.mac_address.lower(),
        addresses=port.addresses,
        trunk_id=trunk_id,
        free_pairs=free_pairs,
    )
