"""Our ML2 driver and API extensions, in Neutron's real API."""

import json
import re
import types

import msgspec
import pytest

from nova_nested.cloud import changes
from nova_nested.cloud import neutron as calls
from nova_nested.common import names
from nova_nested.protocol.messages import Qos, RateLimit
from nova_nested.wiring import qos
from tests.inprocess import real_neutron
from tests.unit import samples

HOST = names.service_name(samples.an_id(1))
# What differs between any two clouds.
VARYING = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|fa:16:3e[0-9a-f:]{9}|\d{4}-\d\d-\d\dT[\d:]{8}Z"
    r'|(?<="provider:segmentation_id": )\d+'
)


@pytest.fixture(scope="module")
def neutron(tmp_path_factory):
    with real_neutron.running(tmp_path_factory.mktemp("with"), "nested,openvswitch") as running:
        yield running


def network_in(neutron):
    network = neutron.ok("POST /networks", {"network": {}})["id"]
    subnet = {"network_id": network, "cidr": "10.0.0.0/24", "ip_version": 4}
    neutron.ok("POST /subnets", {"subnet": subnet})
    return network


def port_on(neutron, network, address, pairs=(), **fields):
    fields |= {"network_id": network, "fixed_ips": [{"ip_address": address}]}
    fields |= {"allowed_address_pairs": [{"ip_address": each} for each in pairs]}
    return neutron.ok("POST /ports", {"port": fields})["id"]


def tour(neutron):
    """Neutron's answers to a tenant and an operator who have no delegated host."""
    network = network_in(neutron)
    # As a shelved server's port, whose address a standby may take over.
    shelved = port_on(neutron, network, "10.0.0.5", device_id="shelved", device_owner="compute:a")
    standby = port_on(neutron, network, "10.0.0.6", ["10.0.0.5"])
    parent, sub = (port_on(neutron, network, each) for each in ("10.0.0.7", "10.0.0.8"))
    subport = {"port_id": sub, "segmentation_type": "vlan", "segmentation_id": 2}
    policy = neutron.ok("POST /qos/policies", {"policy": {"name": "slow"}})["id"]
    rules = f"POST /qos/policies/{policy}"
    requests = [
        ("POST /networks", {"network": {"vlan_transparent": True}}),
        ("POST /networks", {"network": {"qinq": True}}),
        ("POST /trunks", {"trunk": {"port_id": parent, "sub_ports": [subport]}}),
        (f"DELETE /ports/{sub}",),
        (f"DELETE /ports/{parent}",),
        (f"PUT /ports/{standby}", {"port": {"binding:host_id": "compute-1"}}),
        (f"PUT /ports/{standby}", {"port": {"device_id": "other"}}, "member"),
        (f"PUT /ports/{standby}", {"port": {"device_id": ""}}, "member"),
        (f"PUT /networks/{network}", {"network": {"qos_policy_id": policy}}),
        (f"{rules}/bandwidth_limit_rules", {"bandwidth_limit_rule": {"max_kbps": 1}}),
        (f"{rules}/minimum_packet_rate_rules", {"minimum_packet_rate_rule": {"min_kpps": 1}}),
        (f"GET /ports/{shelved}",),
        (f"DELETE /ports/{standby}", None, "member"),
        ("GET /qos/rule-types",),
        ("GET /qos/rule-types?all_supported=true",),
        ("GET /qos/rule-types/bandwidth_limit",),
        ("GET /ports?unknown=1",),
        ("GET /security-groups?fields=name",),
        ("GET /floatingips",),
        (f"GET /nested-group-members?id={network}", None, "member"),
    ]
    answers = {}
    for number, (line, *more) in enumerate(requests):
        status, answer = neutron.call(line, *more)
        if "rule_types" in (answer or ()):
            answer["rule_types"].sort(key=str)
        answers[number, VARYING.sub("", line)] = status, VARYING.sub("", json.dumps(answer))
    aliases = {each["alias"] for each in neutron.ok("GET /extensions")}
    return answers | {"extensions": {each for each in aliases if not each.startswith("nested-")}}


@pytest.mark.parametrize("drivers", ["openvswitch", "sriovnicswitch,l2population"])
def test_with_our_driver_unused_neutron_answers_as_without_it(tmp_path_factory, drivers):
    with (
        real_neutron.running(tmp_path_factory.mktemp("without"), drivers) as without,
        real_neutron.running(tmp_path_factory.mktemp("with"), f"nested,{drivers}") as with_ours,
    ):
        ours, stock = tour(with_ours), tour(without)

    assert {key: (ours[key], stock[key]) for key in stock if ours[key] != stock[key]} == {}


def test_a_groups_members_are_listed_as_they_come_and_go(neutron):
    network = network_in(neutron)
    group, empty = (
        neutron.ok("POST /security-groups", {"security_group": {}})["id"] for _ in range(2)
    )
    pairs = ["10.0.8.0/24", "0.0.0.0/0"]
    member = port_on(neutron, network, "10.0.0.5", pairs, security_groups=[group])
    port_on(neutron, network, "10.0.0.6", ["10.0.9.0/24"])

    def listed():
        found = calls.group_members(types.SimpleNamespace(neutron=neutron), [group, empty])
        return {key: sorted(each) for key, each in found.items()}

    assert listed() == {group: ["10.0.0.5", "10.0.8.0/24"], empty: []}
    neutron.ok(f"PUT /ports/{member}", {"port": {"allowed_address_pairs": []}})
    assert listed()[group] == ["10.0.0.5"]
    neutron.ok(f"DELETE /ports/{member}")
    assert listed()[group] == []


def test_a_worker_sees_a_networks_new_policy_and_reads_its_rules(neutron):
    cloud, network = types.SimpleNamespace(neutron=neutron), network_in(neutron)
    port = port_on(neutron, network, "10.0.0.5", **{"binding:host_id": HOST})
    policy = neutron.ok("POST /qos/policies", {"policy": {"name": "slow"}})["id"]
    feed = changes.Feed(cloud, calls.NetworkPolicy)

    neutron.ok(f"PUT /networks/{network}", {"network": {"qos_policy_id": policy}})
    for kind, rule in {
        "bandwidth_limit": {"max_kbps": 8, "max_burst_kbps": 16},
        "packet_rate_limit": {"max_kpps": 3, "direction": "ingress"},
        "dscp_marking": {"dscp_mark": 0},
    }.items():
        neutron.ok(f"POST /qos/policies/{policy}/{kind}_rules", {f"{kind}_rule": rule})

    assert {each.id: each.qos_policy_id for each in feed.read()}[network] == policy
    (read,) = calls.among(cloud, calls.QosPolicy, [calls.port(cloud, port).policy_id]).values()
    host = samples.host(facts=msgspec.structs.replace(samples.FACTS, capabilities=("port-qos",)))
    limits = RateLimit("egress", "bytes", 1000, 2000), RateLimit("ingress", "packets", 3000)
    assert qos.for_host(read, host) == Qos(limits, dscp=0)


def test_a_childs_port_takes_a_limit_but_no_guarantee(neutron):
    port = port_on(neutron, network_in(neutron), "10.0.0.5", **{"binding:host_id": HOST})

    def status_with(kind, **rule):
        policy = neutron.ok("POST /qos/policies", {"policy": {"name": kind}})["id"]
        neutron.ok(f"POST /qos/policies/{policy}/{kind}_rules", {f"{kind}_rule": rule})
        return neutron.call(f"PUT /ports/{port}", {"port": {"qos_policy_id": policy}})[0]

    assert status_with("bandwidth_limit", max_kbps=1000) == 200
    assert status_with("minimum_bandwidth", min_kbps=1000) == 409


def test_a_port_that_routes_for_a_child_is_kept_from_its_owner(neutron):
    network, owned = network_in(neutron), {"device_id": "child", "device_owner": "compute:edge"}
    port_on(neutron, network, "10.0.0.5", **owned, **{"binding:host_id": HOST})
    parent = port_on(neutron, network, "10.0.0.6", ["10.0.0.5"])

    status, answer = neutron.call(f"DELETE /ports/{parent}", role="member")

    assert (status, answer["NeutronError"]["type"]) == (409, "CarriesServers")
