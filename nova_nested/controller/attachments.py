"""Choosing each host's attachment. No side effects."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from nova_nested.cloud import neutron
from nova_nested.common import names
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


def choose(host: records.Host, survey: Survey) -> tuple[str, str]:
    """The attachment, and the reason for it."""
    ports = survey.ports.get(host.parent_id or "", ())
    wanted = host.wanted_attachment
    if wanted in (names.BRIDGE, names.ADDRESS_PAIR):
        return wanted, "Its owner chose it."
    if host.parent is None:
        return names.BRIDGE, "It is an external machine."
    if host.parent.is_metal and wanted != names.TRUNK:
        return names.BRIDGE, "Its parent is bare metal."
    if host.depth > 1:
        return names.ADDRESS_PAIR, "Its parent is itself a child, whose port cannot be a trunk."
    if survey.trunks is None:
        return names.ADDRESS_PAIR, "The cloud has no trunks."
    if ports and all(port.id in survey.untrunkable for port in ports):
        return names.ADDRESS_PAIR, "Neutron would not make a trunk of its parent's port."
    return names.TRUNK, "Its parent's port can be a trunk, so the cloud filters for each child."


def networking(host: records.Host, zone: records.Zone, survey: Survey) -> records.Networking:
    attachment, reason = choose(host, survey)
    ports = survey.ports.get(host.parent_id or "", ())
    uplinks: list[records.Uplink] = []
    bridged = {}
    if attachment == names.BRIDGE:
        bridged = {
            each.id: each.physical_network
            for each in survey.networks.values()
            if each.kind == "flat" and each.physical_network and _is_allowed(each, zone, survey)
        }
    elif attachment == names.TRUNK:
        trunk = (survey.trunks or {}).get(names.trunk_name(host.id))
        uplinks = [_uplink(p, trunk_id=trunk.id) for p in ports if trunk and p.id == trunk.port_id]
    else:
        # Our credential may set pairs anywhere, so Neutron's rule on who may is applied here.
        uplinks = [
            _uplink(port, free_pairs=_free_pairs(port, survey))
            for port in ports
            if (network := survey.networks.get(port.network_id))
            and (network.project_id == zone.project_id or _is_allowed(network, zone, survey))
        ]
    return records.Networking(
        attachment=attachment, reason=reason, uplinks=tuple(uplinks), bridged=bridged
    )


def _is_allowed(network: neutron.Network, zone: records.Zone, survey: Survey) -> bool:
    is_open = network.kind == "flat" and network.physical_network in survey.open_physical_networks
    return is_open or network.id in zone.networks


def _uplink(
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


def _free_pairs(port: neutron.Port, survey: Survey) -> int | None:
    chain = (each for each in (port, *survey.carriers.get(port.id, ())))
    used = [len(each.allowed_address_pairs) for each in chain if each.port_security_enabled]
    return max(survey.max_pairs - max(used), 0) if used else None
