"""Metal that is wired to a flat network by itself."""

import sqlalchemy as sa
from msgspec.structs import replace

from nova_nested.db import records
from nova_nested.wiring import base, trunk
from nova_nested.wiring.survey import Offer, Rank, Survey


class BridgeWiring(base.Wiring):
    """The wiring of `bridge`, for which Neutron carries nothing."""

    borrows_ports = False
    can_carry_twice = True

    @classmethod
    def offer(cls, host: records.Host, zone: records.Zone, survey: Survey) -> Offer | None:
        if trunk.is_candidate(host):
            return None
        wired = host.facts.physical_networks if host.facts else ()
        rank = (
            Rank.LIMITED if set(_allowed(zone, survey).values()).isdisjoint(wired) else Rank.DIRECT
        )
        kind = "Its parent is bare metal" if host.parent else "It is an external machine"
        return Offer(rank, f"{kind}, so it reaches the networks of its own bridges.")

    @classmethod
    def complete(
        cls, chosen: records.Networking, host: records.Host, zone: records.Zone, survey: Survey
    ) -> records.Networking:
        return replace(chosen, bridged=_allowed(zone, survey))

    def plan(
        self,
        connection: sa.Connection,
        host: records.Host,
        network_id: str,
        draft: records.PortBinding,
    ) -> records.PortBinding:
        bridged = host.networking.bridged if host.networking else {}
        return replace(draft, port=replace(draft.port, physical_network=bridged[network_id]))


def _allowed(zone: records.Zone, survey: Survey) -> dict[str, str]:
    return {
        each.id: each.physical_network
        for each in survey.networks.values()
        if each.kind == "flat" and each.physical_network and survey.allows(each, zone)
    }
