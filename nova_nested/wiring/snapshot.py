"""Children's ports as Neutron has them now, in a few calls however many there are."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from msgspec.structs import replace

from nova_nested.cloud import neutron, rest
from nova_nested.db import engine, hosts, port_bindings, records
from nova_nested.protocol import messages
from nova_nested.wiring import base, firewall, prefixes, qos


@dataclasses.dataclass(frozen=True)
class Seen:
    """One port: in our journal, in Neutron, and for its host."""

    binding: records.PortBinding
    port: neutron.Port
    # What the host is to be told.
    told: messages.Port
    # Of its security groups. None unless they were read, for the host to enforce.
    group_names: tuple[str, ...] | None = None
    # Why the host cannot enforce all of its QoS policy, if it cannot.
    qos_refusal: str | None = None
    # Why the host does not route one of its allowed address pairs, if it does not.
    pair_refusal: str | None = None


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """The ports of many servers, at one moment."""

    # By server ID, in the order of their slots. A port that has left its server is not here.
    servers: Mapping[str, Sequence[Seen]]
    # Of the ports whose hosts enforce them.
    groups: firewall.Groups
    policies: Mapping[str, neutron.QosPolicy]

    @classmethod
    def take(
        cls,
        cloud: rest.Cloud,
        database: engine.Database,
        wirings: base.Wirings,
        wanted: Sequence[records.PortBinding],
    ) -> Self:
        ports = neutron.existing_ports(cloud, (each.port_id for each in wanted))
        held = [each for each in wanted if is_held(each, ports.get(each.port_id))]
        filtered = {each.port_id for each in held if wirings.of(each).filters_on_host}
        groups = firewall.Groups.read(cloud, (ports[each] for each in filtered))
        policy_ids = filter(None, (ports[each].policy_id for each in filtered))
        policies = neutron.among(cloud, neutron.QosPolicy, policy_ids)
        limiting = {each.host_id for each in held if ports[each.port_id].policy_id in policies}
        carried: dict[str, list[str]] = {}
        with database.transaction() as connection:
            hosts_by_id = {each: hosts.get(connection, each) for each in limiting}
            for upper in port_bindings.above(connection, [p.port_id for p in held if p.carriers]):
                upper_addresses = [each for each in upper.paired if not prefixes.is_prefix(each)]
                for carrier in upper.carriers:
                    carried.setdefault(carrier, []).extend(upper_addresses)
        routed = [(each, ports[each.port_id]) for each in held if each.carriers]
        routings = prefixes.read(cloud, database, routed, wirings.conf.network.max_address_pairs)
        servers: dict[str, list[Seen]] = {}
        for binding in sorted(held, key=lambda each: each.port.slot):
            port, told, names, refusal = ports[binding.port_id], binding.port, None, None
            if binding.port_id in filtered:
                told = replace(told, firewall=groups.firewall(port))
                own = (groups.by_id[each] for each in port.security_groups if each in groups.by_id)
                names = tuple(each.name or each.id for each in own)
                if policy := policies.get(port.policy_id or ""):
                    host = hosts_by_id[binding.host_id]
                    told = replace(told, qos=qos.for_host(policy, host))
                    refusal = qos.refusal(policy, host)
            routing = routings.get(port.id, prefixes.Routing())
            if binding.carriers and told.uplink:
                addresses = tuple(sorted({*port.addresses, *carried.get(port.id, ())}))
                uplink = replace(told.uplink, carried=addresses, prefixes=routing.told)
                told = replace(told, uplink=uplink)
            seen = Seen(binding, port, told, names, refusal, routing.refusal)
            servers.setdefault(binding.server_id, []).append(seen)
        return cls(servers, groups, policies)


def qos_refusal(seen: Iterable[Seen]) -> str | None:
    return next((each.qos_refusal for each in seen if each.qos_refusal), None)


def pair_refusal(seen: Iterable[Seen]) -> str | None:
    return next((each.pair_refusal for each in seen if each.pair_refusal), None)


def group_names(seen: Sequence[Seen]) -> list[str] | None:
    """The names of these ports' security groups, if all were read."""
    if any(each.group_names is None for each in seen):
        return None
    return [name for each in seen for name in each.group_names or ()]


def is_held(binding: records.PortBinding, port: neutron.Port | None) -> bool:
    """Whether the port is still its server's."""
    owners = (binding.server_id, "") if binding.in_transit_since else (binding.server_id,)
    return port is not None and port.device_id in owners
