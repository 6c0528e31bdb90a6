"""Who gets onto which network, and what is left behind in Neutron."""

import base64
import sqlite3
import time
from concurrent import futures

import pytest
from openstack import exceptions

from nova_nested.client import bootstrap
from nova_nested.lab.settings import Settings
from tests.functional import guests, live, networks
from tests.functional.harness import until
from tests.functional.networks import address

pytestmark = pytest.mark.slow


@pytest.fixture
def trunked(nets):
    zone = nets.make.zone()
    host = nets.host(zone, "host-1", "trunk", nets.network("10.2.0.0/24"), nets.open_group())
    return zone, host


def trunk_of(cloud, host):
    (trunk,) = cloud.admin.network.trunks(name=host.compute_host)
    return trunk


def test_two_projects_with_one_subnet_on_one_host_do_not_see_each_other(cloud, make, nets, trunked):
    zone, _ = trunked
    make.member(zone)
    pairs = {}
    for who in ("owner", "other"):
        network, group = nets.network("10.5.0.0/24", who=who), nets.open_group(who)
        pairs[who] = [
            make.running(
                zone,
                who=who,
                script=networks.SERVE,
                security_groups=[{"name": group.id}],
                networks=[{"uuid": network.id, "fixed_ip": f"10.5.0.{last}"}],
            )
            for last in (10, 11 if who == "owner" else 12)
        ]

    for target, source in pairs.values():
        nets.reaches(source, target)
    assert nets.fetch(pairs["owner"][0], "10.5.0.12") == ""
    assert nets.fetch(pairs["other"][0], "10.5.0.11") == ""


def test_the_trunk_is_the_services_and_hands_out_each_vlan_once(cloud, make, nets, trunked):
    zone, host = trunked
    network, group = nets.network("10.5.0.0/24"), nets.group()
    asked = [make.request_server(zone, **networks.on(network, group)) for _ in range(4)]
    servers = [cloud.settled(each, "ACTIVE") for each in asked]
    trunk = trunk_of(cloud, host)

    assert trunk.project_id == cloud.admin.identity.find_project("service").id
    assert sorted(each["segmentation_id"] for each in trunk.sub_ports) == [2, 3, 4, 5]
    assert all(address(cloud.server(each)) for each in servers)
    with pytest.raises((exceptions.ForbiddenException, exceptions.NotFoundException)):
        cloud.owner.network.delete_trunk_subports(trunk.id, trunk.sub_ports[:1])
    make.delete_server(servers[0])
    make.running(zone, **networks.on(network, group))
    assert sorted(s["segmentation_id"] for s in trunk_of(cloud, host).sub_ports) == [2, 3, 4, 5]


def test_ports_leave_the_trunk_with_their_servers_while_nothing_of_ours_runs(
    cloud, make, nets, trunked
):
    zone, host = trunked
    network = nets.network("10.5.0.0/24")
    kept = nets.create("port", network_id=network.id)
    servers = [make.running(zone, networks=[n]) for n in ({"port": kept.id}, {"uuid": network.id})]
    service = next(cloud.admin.compute.services(host=host.compute_host))

    with cloud.stopped("nested-compute"), cloud.stopped("nested-controller"):
        cloud.admin.compute.update_service_forced_down(service, forced=True)
        for server in servers:
            make.delete_server(server)
        assert trunk_of(cloud, host).sub_ports == []
        (left,) = (p for p in cloud.admin.network.ports(network_id=network.id) if p.id == kept.id)
        assert "parent_name" not in left.binding_profile
        find = ("ovn-nbctl", "--db=unix:/run/ovn/nb.sock", "lsp-get-parent", kept.id)
        assert cloud.run("exec", "--", *find).strip() == ""
        cloud.admin.compute.update_service_forced_down(service, forced=False)

    until(lambda: all("/images/" in each for each in cloud.host_contents("host-1")))
    cloud.owner.nested_compute.reclaim_host(host)
    until(lambda: not list(cloud.admin.network.trunks(name=host.compute_host)))


def test_a_port_that_a_crash_left_between_server_and_trunk_is_given_back(
    cloud, make, nets, trunked
):
    zone, _ = trunked
    server = nets.web(zone, nets.network("10.5.0.0/24"), nets.group())
    port = nets.port_of(server)

    with cloud.stopped("nested-compute"):
        with sqlite3.connect(cloud.lab.data / "nova-nested.sqlite", timeout=30) as database:
            database.execute("UPDATE plugs SET in_transit_since = datetime('now')")
        cloud.admin.network.update_port(port, device_id="")

    until(lambda: cloud.admin.network.get_port(port.id).device_id == server.id)
    nets.port_with(server, "ACTIVE")


def test_pairs_are_exact_keep_the_tenants_own_and_count_as_capacity(cloud, make, nets):
    zone, network, group = make.zone(), nets.network("10.1.0.0/24"), nets.open_group()
    host = nets.host(zone, "host-1", "address-pair", network, group)
    (parent_port,) = cloud.owner.network.ports(device_id=host.parent_id)
    own = [f"10.7.0.{number}" for number in range(7)]
    cloud.owner.network.update_port(
        parent_port, allowed_address_pairs=[{"ip_address": a} for a in own]
    )

    def paired():
        return {
            p["ip_address"]
            for p in cloud.owner.network.get_port(parent_port.id).allowed_address_pairs
        }

    until(lambda: cloud.host(host).free_addresses == 3)
    with futures.ThreadPoolExecutor(3) as pool:
        servers = list(
            pool.map(lambda _: make.running(zone, **networks.on(network, group)), range(3))
        )
    assert paired() == {*own, *map(address, servers)}
    until(
        lambda: (
            cloud.host(host).free_addresses == 0
            and cloud.zone_metadata(zone)[f"nested:reach:{host.id}"] == ""
        )
    )
    assert (
        "has an address free" in make.server(zone, **networks.on(network, group)).fault["message"]
    )

    service = next(cloud.admin.compute.services(host=host.compute_host))
    with cloud.stopped("nested-compute"):
        cloud.admin.compute.update_service_forced_down(service, forced=True)
        make.delete_server(servers[0])
        cloud.admin.compute.update_service_forced_down(service, forced=False)
        until(lambda: paired() == {*own, *map(address, servers[1:])})
    cloud.host_with(host, "READY")


@pytest.mark.in_ci
def test_a_host_gets_onto_no_network_by_asking(cloud, make, nets):
    """It reports a bridge for the rack's network, and its parent is on a network of another's."""
    rack = nets.rack("10.3.0.0/24", who="other", is_shared=True)
    bridging, routing = make.zone(), make.zone()
    make.host(bridging, "host-1")
    parent = make.running(flavor="small", networks=[{"uuid": rack.id}])
    make.host(routing, "host-2", parent_id=parent.id, wanted_attachment="address-pair")
    inside = make.running(bridging)

    for zone in (bridging, routing):
        refused = make.server(zone, networks=[{"uuid": rack.id}]).fault["message"]
        assert f"No host of the zone reaches network {rack.id}" in refused
    with pytest.raises(exceptions.ConflictException, match="does not reach network"):
        cloud.owner.compute.create_server_interface(inside, net_id=rack.id)
    port = nets.create("port", network_id=rack.id)
    with pytest.raises(exceptions.HttpException):
        cloud.owner.compute.create_server_interface(inside, port_id=port.id)
    assert "eth1" not in cloud.inside(inside, "ip link")
    allow = ("nested", "zone", "set", "--network", rack.id, bridging.id)
    assert "nested:zone:networks" in cloud.openstack("owner", *allow, ok=False)


def test_a_server_goes_to_the_host_that_reaches_its_networks(cloud, make, nets):
    rack, zone = nets.rack("10.3.0.0/24"), make.zone()
    cloud.openstack("admin", "nested", "zone", "set", "--network", rack.id, zone.id)
    rename = "ip link set {} down; ip link set {} name {}; ip link set {} up"
    cloud.on("host-1", "sh", "-ec", rename.format("br-rack", "br-rack", "away", "away"))
    make.cleanup.callback(
        cloud.on, "host-1", "sh", "-ec", rename.format("away", "away", "br-rack", "br-rack")
    )
    make.host(zone, "host-1")
    wired = make.host(zone, "host-2")

    both = [{"uuid": cloud.network.id}, {"uuid": rack.id}]
    servers = [make.running(zone, networks=both, script=networks.SERVE) for _ in range(2)]

    assert {each.compute_host for each in servers} == {wired.compute_host}
    for network in servers[1].addresses.values():
        nets.reaches(servers[0], servers[1], network[0]["addr"])


def test_a_container_in_a_nested_vm_reaches_the_tenant_network(cloud, make, nets):
    lower, upper = make.zone(), make.zone()
    network, group = nets.network("10.1.0.0/24"), nets.open_group()
    below = nets.host(lower, "host-1", "address-pair", network, group)
    nets.plugged("host-4", network, group)
    nets.router(network)
    flavor = make.flavor(ram=700, disk=4)
    vm = make.running(lower, image="debian-vm", flavor=flavor, **networks.on(network, group))
    host = make.host(upper, parent_id=vm.id, wanted_attachment="auto")
    script = base64.b64encode(bootstrap.script(host).encode()).decode()
    cloud.owner.compute.rebuild_server(vm.id, vm.image.id, user_data=script)
    cloud.host_with(host, "READY", seconds=300)

    container = nets.web(upper, network, nets.group({"port": 80}))

    assert "itself a child" in cloud.host(host).attachment_reason
    nets.reaches("host-4", container)
    assert nets.fetch("host-4", address(container), 81) == ""
    (lowest,) = cloud.owner.network.ports(device_id=below.parent_id)
    assert {p["ip_address"] for p in lowest.allowed_address_pairs} == {
        address(vm),
        address(container),
    }


def test_the_trunk_attachment_works_on_the_kernels_own_vlans(cloud, make):
    """In a VM, whose kernel has 802.1Q. A namespace there stands for the cloud's end."""
    script = """
        ip netns add cloud; ip netns add child
        ip link add up0 address fa:16:3e:00:00:01 type veth peer trunk netns cloud
        ip link add nn0000000000000 type veth peer eth0 netns child
        ip -n cloud link set trunk up; ip -n cloud link add v7 link trunk up type vlan id 7
        ip -n cloud address add 10.8.0.1/24 dev v7
        ip -n child address add 10.8.0.2/24 dev eth0; ip -n child link set eth0 up
        python3 -c 'if True:
            import os
            from nova_nested.agent.network.trunk import TrunkAttachment
            from nova_nested.protocol.messages import Port, Uplink
            port = Port("0" * 32, "", 1400, "trunk", uplink=Uplink("fa:16:3e:00:00:01", 7))
            for _ in range(2):
                TrunkAttachment(None).plug(port)
            os.system("ip netns exec child busybox ping -c 1 -W 10 10.8.0.1")
            TrunkAttachment(None).unplug(port)'
        echo "left $(ls /sys/class/net | sed -n /^nv/p), finished"
    """
    make.host(zone := make.zone(), "host-1")

    log = cloud.console_with(guests.VM.start(make, zone, script), "finished", 120)

    assert "64 bytes from 10.8.0.1" in log
    assert "left , finished" in log


@pytest.mark.parametrize("attachment", ["trunk", "address-pair"])
def test_the_port_that_carries_children_is_not_deleted_or_given_away(cloud, make, nets, attachment):
    zone, group, network = make.zone(), nets.open_group(), nets.network("10.74.0.0/24")
    host = nets.host(zone, "host-1", attachment, network, group)
    (port,) = cloud.owner.network.ports(device_id=host.parent_id)
    one, other = (nets.web(zone, network, group) for _ in range(2))
    # As in releases whose default policy does not protect the port of a server.
    policy = cloud.lab.etc / "neutron-policy.yaml"
    make.cleanup.callback(policy.write_text, "{}\n")
    policy.write_text("delete_port: role:member\n")
    takings = [("delete", port.id), ("set", "--device", "elsewhere", port.id)]

    for words in takings:
        assert "carries the servers" in cloud.openstack("owner", "port", *words, ok=False)
    nets.reaches(one, other)

    make.delete_server(one)
    cloud.owner.compute.stop_server(other)
    cloud.settled(other, "SHUTOFF")
    assert other.id in cloud.openstack("owner", "port", *takings[0], ok=False)


@pytest.mark.parametrize(
    "prefixes", [("10.1.0", "fd00:1"), ("172.16.0", "100:1")], ids=["IPv4 first", "IPv6 first"]
)
def test_a_routed_child_is_reached_through_a_router_by_both_addresses_also_after_a_move(
    cloud, make, nets, prefixes
):
    """OVN tracks only the address that sorts first, and the router has to ask for the other."""
    subnets = (f"{prefixes[0]}.0/24", f"{prefixes[1]}::/64")
    network, beyond = nets.network(*subnets), nets.network("10.3.0.0/24", "fd00:3::/64")
    nets.router(network, beyond)
    anyone, zone = nets.open_group(), make.zone()
    for machine in ("host-1", "host-2"):
        nets.host(zone, machine, "address-pair", network, anyone)
    nets.plugged("host-3", beyond, anyone)
    nets.add_routes("host-3", beyond, network)
    child = nets.web(zone, network, anyone)
    floating = nets.floating_ip(child)

    for step in (lambda: None, lambda: live.migrate_cold(cloud, child)):
        step()
        nets.port_with(child, "ACTIVE")
        # For a moment after a move, OVN may track the other one.
        time.sleep(12)
        for version in (4, 6):
            nets.reaches("host-3", child, address(child, version))
        nets.reaches(None, child, floating)


def test_a_vm_that_has_no_trunk_gets_a_tunnel_to_networks_that_are_not_its_own(cloud, make, nets):
    """ML2/OVS refuses the trunk. OVN does too, for a port that has one of its owner's."""
    site, zone = networks.Site(nets), make.zone()
    parent = make.running(flavor="small", **networks.on(nets.network("10.2.0.0/24"), site.anyone))
    if not Settings.load(cloud.lab).ovs:
        nets.create("trunk", port_id=nets.port_of(parent).id)
    host = make.host(zone, "host-1", parent_id=parent.id, wanted_attachment="auto")

    child = nets.web(zone, site.network, site.group)

    assert cloud.host(host).attachment == "tunnel"
    assert "would not make a trunk" in cloud.host(host).attachment_reason
    nets.reaches("host-4", child)
