"""Real packets over each attachment. Test hosts play the parents, with those parents' ports."""

import contextlib
import types

import pytest

from nova_nested.lab import layout
from nova_nested.lab.settings import Settings
from tests.functional import harness, networks
from tests.functional.harness import until
from tests.functional.networks import address

pytestmark = pytest.mark.slow

SUBNET = {
    "dns_nameservers": ["10.1.0.53"],
    "host_routes": [
        {"destination": "10.9.0.0/24", "nexthop": "10.1.0.9"},
        {"destination": "10.8.0.0/24", "nexthop": "0.0.0.0"},
    ],
}


@pytest.fixture(
    scope="module",
    params=[
        "trunk",
        "tunnel",
        "address-pair",
        "bridge",
    ],
)
def site(request, cloud):
    """Two hosts with a child each, and an ordinary server on host-4, on one routed network."""
    with contextlib.ExitStack() as cleanup:
        nets, attachment = networks.Networks(harness.Maker(cloud, cleanup)), request.param
        new = nets.rack if attachment == "bridge" else nets.network
        network = new("10.1.0.0/24", "fd00:1::/64", subnet=SUBNET, mtu=1400)
        router = nets.router(network)
        anyone, group = (
            nets.open_group(),
            nets.group({"port": 80}, {"port": 80, "ether_type": "IPv6"}),
        )
        zone = nets.make.zone(packing="spread")
        if attachment == "bridge":
            cloud.admin.nested_compute.update_zone(zone, networks=[network.id])
        below = nets.network("10.2.0.0/24") if attachment == "trunk" else network
        hosts = [nets.host(zone, m, attachment, below, anyone) for m in ("host-1", "host-2")]
        ordinary = nets.plugged("host-4", network, anyone)
        cleanup.callback(lambda: assert_nothing_left(cloud, hosts))
        first, second = (nets.web(zone, network, group) for _ in hosts)
        assert first.compute_host != second.compute_host
        yield types.SimpleNamespace(**locals())


def assert_nothing_left(cloud, hosts):
    for machine, host in zip(("host-1", "host-2"), hosts, strict=True):
        until(lambda m=machine: all("/images/" in each for each in cloud.host_contents(m)))
        for port in cloud.admin.network.ports(device_id=host.parent_id or "none"):
            assert port.allowed_address_pairs == []
            assert not (port.trunk_details or {}).get("sub_ports")


def beside_first(site, nets, group):
    pinned = {"scheduler_hints": {"same_host": [site.first.id]}}
    server = nets.web(site.zone, site.network, group, **pinned)
    assert server.compute_host == site.first.compute_host
    return server


@pytest.mark.parametrize("version", [4, 6])
def test_children_reach_each_other_and_an_ordinary_port(cloud, site, nets, version):
    nets.reaches(site.first, site.second, address(site.second, version))
    nets.reaches("host-4", site.first, address(site.first, version))
    nets.pings(site.second, address(site.ordinary, version))


def test_a_floating_ip_reaches_a_child_through_a_router(cloud, site, nets):
    floating = nets.floating_ip(site.first)

    nets.reaches(None, site.first, floating)
    until(lambda: floating in str(cloud.server(site.first).addresses))
    nets.pings(site.second, "203.0.113.1")


def test_a_child_has_its_networks_mtu_routes_and_name_servers(cloud, site):
    shown = cloud.inside(site.first, "ip link show eth0; ip route")
    upper = f"/proc/$(cut -d ' ' -f 1 /run/nova-nested-agent/servers/{site.first.id}/process)/root"
    resolver = cloud.on(cloud.machine_of(site.first), "sh", "-c", f"cat {upper}/etc/resolv.conf")

    assert "mtu 1400" in shown
    assert "10.9.0.0/24 via 10.1.0.9" in shown
    assert "10.8.0.0/24 dev eth0 scope link" in shown
    assert "nameserver 10.1.0.53" in resolver
    assert layout.NAME_SERVER not in resolver


def test_a_child_is_reached_through_a_router_by_each_of_its_addresses(cloud, site, nets):
    nets.join(site.router, beyond := nets.network("10.3.0.0/24", "fd00:3::/64"))
    nets.plugged("host-3", beyond, site.anyone)
    nets.add_routes("host-3", beyond, site.network)

    for version in (4, 6):
        nets.reaches("host-3", site.first, address(site.first, version))


def test_a_paused_container_does_not_answer_until_it_is_woken(cloud, site, nets):
    ping = ("busybox", "ping", "-c", "2", "-W", "1", address(site.second))
    nets.reaches("host-4", site.second)

    cloud.owner.compute.pause_server(site.second)
    cloud.settled(site.second, "PAUSED")
    silence = cloud.on("host-4", *ping, ok=None)
    cloud.owner.compute.unpause_server(site.second)
    cloud.settled(site.second, "ACTIVE")

    assert " 0 packets received" in silence
    nets.reaches("host-4", site.second)


def test_a_closed_port_opens_to_just_the_group_that_a_new_rule_names(cloud, site, nets):
    friends = nets.group()
    friend = beside_first(site, nets, friends)
    nets.reaches(friend, site.first)
    assert nets.fetch(friend, address(site.first), 81) == ""

    rule = nets.allow(site.group, 81, remote_group_id=friends.id)
    nets.reaches(friend, site.first, port=81)
    assert nets.fetch(site.second, address(site.first), 81) == ""

    cloud.owner.network.delete_security_group_rule(rule)
    until(lambda: nets.fetch(friend, address(site.first), 81) == "", 30)


def test_a_members_pair_for_every_address_admits_no_stranger(cloud, site, nets):
    friends = nets.group()
    pairs = [{"ip_address": "0.0.0.0/0"}]
    fields = {"security_group_ids": [friends.id], "allowed_address_pairs": pairs}
    nets.create("port", network_id=site.network.id, **fields)
    rule = nets.allow(site.group, 81, remote_group_id=friends.id)
    nets.make.cleanup.callback(cloud.owner.network.delete_security_group_rule, rule)

    nets.reaches(beside_first(site, nets, friends), site.first, port=81)

    assert nets.fetch("host-4", address(site.first), 81) == ""


def test_pods_reach_each_other_by_an_overlay(cloud, site, nets):
    rule = nets.allow(site.group, protocol="udp", port_range_min=4789, port_range_max=4789)
    nets.make.cleanup.callback(cloud.owner.network.delete_security_group_rule, rule)

    for number, node, other in ((1, site.first, site.second), (2, site.second, site.first)):
        nets.make.cleanup.callback(cloud.inside, node, "ip link delete pods")
        vxlan = f"type vxlan id 1 dstport 4789 remote {address(other)} dev eth0"
        cloud.inside(
            node, f"ip link add pods up {vxlan}; ip address add 10.9.9.{number}/24 dev pods"
        )

    nets.reaches(site.first, site.second, "10.9.9.2")


@pytest.mark.parametrize("way", ["next hop", "router"])
def test_pods_reach_each_other_by_routes_once_their_nodes_have_the_pairs(cloud, site, nets, way):
    """As Calico and flannel's host-gw route them, and as the cloud controller does."""
    neutron, undo = cloud.owner.network, nets.make.cleanup.callback
    nodes = {1: site.first, 2: site.second}
    routes = [{"destination": f"10.244.{n}.0/24", "nexthop": address(nodes[n])} for n in nodes]
    if way == "router":
        neutron.update_router(site.router, routes=routes)
        undo(neutron.update_router, site.router, routes=[])
    for number, node in nodes.items():
        pod, next_hop = f"10.244.{number}.2", address(nodes[3 - number])
        via = f"via {'10.1.0.1' if way == 'router' else next_hop}"
        route = f"10.244.{3 - number}.0/24"
        # A real pod's address is not its node's, so the node never sends ARP from it.
        cloud.inside(node, "echo 2 >/proc/sys/net/ipv4/conf/eth0/arp_announce")
        cloud.inside(node, f"ip address add {pod} dev lo; ip route add {route} {via} src {pod}")
        undo(cloud.inside, node, f"ip route delete {route}; ip address delete {pod}/32 dev lo")
    until(lambda: nets.fetch(site.first, "10.244.2.2") == "", 30)

    for route, port in zip(routes, map(nets.port_of, nodes.values()), strict=True):
        neutron.update_port(port, allowed_address_pairs=[{"ip_address": route["destination"]}])
        undo(neutron.update_port, port.id, allowed_address_pairs=[])

    nets.reaches(site.first, site.second, "10.244.2.2")
    nets.reaches(site.second, site.first, "10.244.1.2")


def test_the_next_port_takes_the_default_route_of_one_that_is_detached(cloud, site, nets):
    compute, server = cloud.owner.compute, nets.web(site.zone, site.network, site.group)
    first = nets.port_of(server)
    second = nets.create("port", network_id=site.network.id, security_group_ids=[site.group.id])
    compute.create_server_interface(server, port_id=second.id)

    compute.delete_server_interface(first.id, server=server)

    for version in (4, 6):
        until(lambda v=version: "eth1" in cloud.inside(server, f"ip -{v} route show default"), 30)
    nets.pings(server, "203.0.113.1")
    nets.make.delete_server(server)


@pytest.mark.parametrize(
    "forgery",
    [
        "ip link set eth0 address 02:00:00:00:00:99",
        "ip address add 10.1.0.99/24 dev eth0; ip route add {target} dev eth0 src 10.1.0.99",
    ],
    ids=["mac", "ip"],
)
def test_a_forged_source_is_dropped(cloud, site, nets, forgery):
    """Counted at the receiver, since no answer would find its way back in any case."""
    target, port = address(site.ordinary), nets.port_of(site.second)
    rule = "add table inet t; add chain inet t c { type filter hook input priority 0; };"
    cloud.on("host-4", "nft", f"{rule} add rule inet t c udp dport 999 counter")
    nets.make.cleanup.callback(cloud.on, "host-4", "nft", "delete table inet t")
    nets.pings(site.second, target)
    neighbour = cloud.inside(site.second, f"ip neighbour show {target}").split()[4]
    pin = f"ip neighbour replace {target} lladdr {neighbour} dev eth0"
    send = f"{pin}; bash -c 'echo x >/dev/udp/{target}/999'"
    undo = (
        f"ip link set eth0 address {port.mac_address}; ip route delete {target} || true; "
        "ip address delete 10.1.0.99/24 dev eth0 || true"
    )

    cloud.inside(site.second, f"{forgery.format(target=target)}; {send}; {undo}; {send}")

    nets.reaches("host-4", site.second)
    assert "packets 1 " in cloud.on("host-4", "nft", "list table inet t")


@pytest.mark.in_ci("trunk")
def test_a_port_is_active_just_while_its_server_runs(cloud, site, nets):
    nets.port_with(site.second, "ACTIVE")

    cloud.owner.compute.stop_server(site.second)
    cloud.settled(site.second, "SHUTOFF")
    nets.port_with(site.second, "DOWN")
    cloud.owner.compute.start_server(site.second)
    cloud.settled(site.second, "ACTIVE")

    nets.port_with(site.second, "ACTIVE")
    nets.reaches("host-4", site.second)
    assert len(list(cloud.owner.compute.server_interfaces(site.second))) == 1


def test_a_port_made_beforehand_is_attached_and_detached_while_running(cloud, site, nets):
    compute = cloud.owner.compute
    port = nets.create("port", network_id=site.network.id, security_group_ids=[site.group.id])
    server = nets.make.running(site.zone, script=networks.SERVE, networks="none")

    compute.create_server_interface(server, port_id=port.id)
    nets.reaches(site.first, server, port.fixed_ips[0]["ip_address"])
    compute.delete_server_interface(port.id, server=server)

    until(lambda: not cloud.owner.network.get_port(port.id).device_id)
    assert "eth0" not in cloud.inside(server, "ip link")
    assert "parent_name" not in cloud.admin.network.get_port(port.id).binding_profile


def test_dhcp_answers_a_child_wherever_the_attachment_carries_it(cloud, site):
    """OVN does not answer on a provider wire, where a DHCP agent does."""
    has_agent = Settings.load(cloud.lab).ovs
    is_carried = {"address-pair": False, "bridge": has_agent}.get(site.attachment, True)

    said = cloud.in_guest(
        site.first, "udhcpc -i eth0 -s /bin/true -f -q -n -t 5 -T 1 2>&1", ok=None
    )

    assert (f"lease of {address(site.first)} " in said) == is_carried, said


def test_a_child_has_a_name_server_though_its_subnet_names_none(cloud, site, nets):
    (subnet,) = cloud.owner.network.subnets(network_id=site.network.id, ip_version=4)
    cloud.owner.network.update_subnet(subnet, dns_nameservers=[])
    nets.make.cleanup.callback(
        cloud.owner.network.update_subnet, subnet, dns_nameservers=SUBNET["dns_nameservers"]
    )
    agents = cloud.admin.network.ports(network_id=site.network.id, device_owner="network:dhcp")
    own = [a["ip_address"] for p in agents for a in p.fixed_ips if a["subnet_id"] == subnet.id]
    (expected,) = own or [layout.NAME_SERVER]

    child = nets.web(site.zone, site.network, site.group)

    drive = "/config-drive/openstack/latest/network_data.json"
    told = cloud.in_guest(child, f"cat /etc/resolv.conf {drive}")
    assert f"nameserver {expected}\n" in told
    assert f'"type": "dns", "address": "{expected}"' in told


def test_a_port_that_is_attached_to_a_paused_container_is_silent_too(cloud, site, nets):
    compute = cloud.owner.compute
    port = nets.create("port", network_id=site.network.id, security_group_ids=[site.group.id])
    server = nets.make.running(site.zone, script=networks.SERVE, networks="none")
    ip = port.fixed_ips[0]["ip_address"]
    compute.pause_server(server)
    cloud.settled(server, "PAUSED")

    compute.create_server_interface(server, port_id=port.id)

    until(lambda: cloud.owner.network.get_port(port.id).status == "ACTIVE")
    ping = ("busybox", "ping", "-c", "3", "-W", "1", ip)
    assert " 0 packets received" in cloud.on("host-4", *ping, ok=None)
    compute.unpause_server(server)
    nets.reaches("host-4", cloud.settled(server, "ACTIVE"), ip)
