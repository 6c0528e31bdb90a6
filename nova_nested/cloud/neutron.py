"""Neutron's ports, networks, trunks, security groups and QoS policies, read in bulk."""

import contextlib
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

import msgspec

from nova_nested.cloud import rest

T = TypeVar("T", bound="Resource")

# Keeps a query under the 4 KiB that some web servers allow a request line.
_VALUES_A_QUERY = 60


class Resource(msgspec.Struct, frozen=True):
    """The base of what Neutron lists by ID."""

    id: str


class Address(msgspec.Struct, frozen=True):
    """An allowed address pair."""

    ip_address: str
    mac_address: str = ""


class GroupMember(Resource, frozen=True):
    """The fields of a port that a rule for a remote group needs."""

    fixed_ips: tuple[Address, ...] = ()
    security_groups: tuple[str, ...] = ()


class GroupMembers(Resource, frozen=True):
    """The addresses that the cloud's own firewall counts as a security group's."""

    addresses: tuple[str, ...] = ()


class Port(Resource, frozen=True):
    """The fields of a port that matter here."""

    network_id: str
    mac_address: str
    device_id: str = ""
    device_owner: str = ""
    status: str = "DOWN"
    admin_state_up: bool = True
    revision_number: int = 0
    fixed_ips: tuple[Address, ...] = ()
    allowed_address_pairs: tuple[Address, ...] = ()
    security_groups: tuple[str, ...] = ()
    port_security_enabled: bool = True
    created_at: str = ""
    host: str | None = msgspec.field(name="binding:host_id", default=None)
    profile: dict[str, Any] | None = msgspec.field(name="binding:profile", default=None)
    qos_policy_id: str | None = None
    qos_network_policy_id: str | None = None

    @property
    def policy_id(self) -> str | None:
        """The ID of the QoS policy in force."""
        return self.qos_policy_id or self.qos_network_policy_id

    @property
    def addresses(self) -> tuple[str, ...]:
        return tuple(each.ip_address for each in self.fixed_ips)


class Network(Resource, frozen=True):
    """The fields of a network that matter here."""

    project_id: str
    kind: str | None = msgspec.field(name="provider:network_type", default=None)
    physical_network: str | None = msgspec.field(name="provider:physical_network", default=None)


class DnsAssignment(msgspec.Struct, frozen=True):
    """The full name of one of a port's addresses."""

    fqdn: str


class NamedPort(Resource, frozen=True):
    """The fields of a port that its names are made of. The last two need Neutron's DNS."""

    network_id: str
    project_id: str = ""
    device_id: str = ""
    device_owner: str = ""
    created_at: str = ""
    revision_number: int = 0
    fixed_ips: tuple[Address, ...] = ()
    dns_name: str | None = None
    dns_assignment: tuple[DnsAssignment, ...] | None = None


class NetworkDomain(Resource, frozen=True):
    """A network's own DNS domain, if it has one."""

    dns_domain: str = ""


class FloatingIp(Resource, frozen=True):
    """A floating IP, and the port that has it."""

    port_id: str | None
    floating_ip_address: str


class Subport(msgspec.Struct, frozen=True):
    """A port on a trunk, with its VLAN."""

    port_id: str
    segmentation_id: int | None = None


class Trunk(Resource, frozen=True):
    """A trunk, with its subports."""

    name: str
    port_id: str
    sub_ports: tuple[Subport, ...] = ()


class GroupRule(msgspec.Struct, frozen=True):
    """A rule of a security group."""

    direction: str
    ethertype: str
    protocol: str | None = None
    port_range_min: int | None = None
    port_range_max: int | None = None
    remote_ip_prefix: str | None = None
    remote_group_id: str | None = None
    remote_address_group_id: str | None = None


class SecurityGroup(Resource, frozen=True):
    """A security group, with its rules."""

    security_group_rules: tuple[GroupRule, ...] = ()
    stateful: bool = True
    name: str = ""


class AddressGroup(Resource, frozen=True):
    """A list of addresses that a rule can name."""

    addresses: tuple[str, ...] = ()


class GroupRevision(Resource, frozen=True):
    """Enough of a security group to see that it has changed."""

    revision_number: int = 0


class NetworkPolicy(Resource, frozen=True):
    """Enough of a network to see that it has another QoS policy."""

    qos_policy_id: str | None = None
    revision_number: int = 0


class QosRule(msgspec.Struct, frozen=True):
    """A rule of a QoS policy. Its type says which fields it has."""

    type: str
    direction: str = "egress"
    max_kbps: int | None = None
    max_burst_kbps: int | None = None
    max_kpps: int | None = None
    max_burst_kpps: int | None = None
    dscp_mark: int | None = None


class QosPolicy(Resource, frozen=True):
    """A QoS policy, with its rules."""

    rules: frozenset[QosRule] = frozenset()


_COLLECTIONS: dict[type, str] = {
    GroupMembers: "nested-group-members",
    NetworkPolicy: "networks",
    QosPolicy: "qos/policies",
    GroupRevision: "security-groups",
    Port: "ports",
    GroupMember: "ports",
    NamedPort: "ports",
    NetworkDomain: "networks",
    Network: "networks",
    Trunk: "trunks",
    FloatingIp: "floatingips",
    SecurityGroup: "security-groups",
    AddressGroup: "address-groups",
}


def search(cloud: rest.Cloud, kind: type[T], query: dict[str, Any]) -> dict[str, T]:
    """The resources that match the query, by ID."""
    path = _COLLECTIONS[kind]
    key = path.rpartition("/")[2].replace("-", "_")
    # Neutron checks its policy for every field that it returns.
    query = {**query, "fields": [each.encode_name for each in msgspec.structs.fields(kind)]}
    found: dict[str, T] = {}
    while True:
        answer = cloud.neutron.get(f"/v2.0/{path}", dict[str, Any], **query)
        page = [msgspec.convert(each, kind) for each in answer[key]]
        found |= {each.id: each for each in page}
        if not page or all(link["rel"] != "next" for link in answer.get(f"{key}_links", ())):
            return found
        query = {**query, "marker": page[-1].id}


def among(
    cloud: rest.Cloud, kind: type[T], values: Iterable[str], by: str = "id", **equal: str
) -> dict[str, T]:
    """The resources whose field `by` has one of the values."""
    wanted = sorted(set(values))
    found: dict[str, T] = {}
    for start in range(0, len(wanted), _VALUES_A_QUERY):
        found |= search(cloud, kind, {by: wanted[start : start + _VALUES_A_QUERY], **equal})
    return found


def group_members(cloud: rest.Cloud, group_ids: Collection[str]) -> dict[str, frozenset[str]]:
    """The addresses in each security group."""
    try:
        listed = among(cloud, GroupMembers, group_ids)
        return {key: frozenset(each.addresses) for key, each in listed.items()}
    except rest.NotFound:
        # Neutron lacks this release of our driver. Every back end counts fixed addresses.
        ports = among(cloud, GroupMember, group_ids, "security_groups").values()
    return {
        key: frozenset(a.ip_address for p in ports if key in p.security_groups for a in p.fixed_ips)
        for key in group_ids
    }


def existing_ports(cloud: rest.Cloud, port_ids: Iterable[str]) -> dict[str, Port]:
    """Read ports. One is left out only if Neutron says of that very port that there is none."""
    wanted = set(port_ids)
    found = among(cloud, Port, wanted)
    for port_id in wanted - found.keys():
        try:
            shown = cloud.neutron.get(f"/v2.0/ports/{port_id}", dict[str, Port])
            found[port_id] = shown["port"]
        except rest.NotFound as error:
            if error.response is None or b'"PortNotFound"' not in error.response.content:
                raise
    return found


def port(cloud: rest.Cloud, port_id: str) -> Port | None:
    return among(cloud, Port, [port_id]).get(port_id)


def change_port(
    cloud: rest.Cloud, port_id: str, fields: dict[str, Any], if_revision: int | None = None
) -> None:
    """Change a port, unless it is gone."""
    headers = {} if if_revision is None else {"If-Match": f"revision_number={if_revision}"}
    with contextlib.suppress(rest.NotFound):
        cloud.neutron.send("PUT", f"/v2.0/ports/{port_id}", {"port": fields}, headers=headers)


def bind_port(cloud: rest.Cloud, port: Port, host: str) -> tuple[str, dict[str, Any]]:
    """Bind a port, unless it has changed since it was read. Return the VIF's type and details."""
    body = {"port": {"binding:host_id": host}}
    headers = {"If-Match": f"revision_number={port.revision_number}"}
    bound = cloud.neutron.send("PUT", f"/v2.0/ports/{port.id}", body, headers=headers)["port"]
    return bound["binding:vif_type"], bound.get("binding:vif_details") or {}


def delete(cloud: rest.Cloud, kind: type[Resource], resource_id: str) -> None:
    with contextlib.suppress(rest.NotFound):
        cloud.neutron.send("DELETE", f"/v2.0/{_COLLECTIONS[kind]}/{resource_id}")
