"""The pages on networks, names and published ports, at a site with two tunnelled hosts.

The tests share the site and its servers, and run in their order.
"""

import contextlib
import types

import pytest

from nova_nested.lab import layout
from tests.functional import harness, networks
from tests.functional.harness import unique, until
from tests.functional.manual.reader import on_machine
from tests.functional.networks import address

pytestmark = pytest.mark.slow

NAMES = ("private", "pings", "outside", "web", "db", "app", "shop", "primary")


@pytest.fixture(scope="module")
def site(cloud):
    with contextlib.ExitStack() as cleanup:
        make = harness.Maker(cloud, cleanup)
        nets, zone = networks.Networks(make), make.zone(packing="spread")
        lan = nets.lan("host-1", "host-2")
        hosts = [nets.tunnelled_host(zone, each) for each in lan.machines]
        names = {each: unique(each) for each in NAMES}
        cleanup.callback(remove_what_the_pages_made, make, names)
        values = names | {
            "edge-8944b357": zone.availability_zone,
            "edge-1": hosts[0].name,
            "edge-2": hosts[1].name,
            "my-system": "busybox",
            "m1.small": "tiny",
            "example.org": layout.DNS_DOMAIN,
        }
        yield types.SimpleNamespace(nets=nets, zone=zone, lan=lan, hosts=hosts, values=values)


@pytest.fixture(scope="module")
def wired(cloud, site):
    """A third host, in a zone of its own, which is wired to a provider network."""
    with contextlib.ExitStack() as cleanup:
        nets = networks.Networks(make := harness.Maker(cloud, cleanup))
        network, zone = nets.rack("10.9.0.0/24"), make.zone()
        host = make.host(zone, "host-3", wanted_attachment="tunnel")
        yield types.SimpleNamespace(network=network, zone=zone, host=host)


def remove_what_the_pages_made(make, names):
    neutron = make.cloud.owner.network
    for each in ("web", "db", "app", "shop"):
        if found := make.cloud.owner.compute.find_server(names[each]):
            make.delete_server(found)
    subnet = neutron.find_subnet(names["private"])
    if router := neutron.find_router(names["outside"]):
        for each in neutron.ips(router_id=router.id):
            neutron.delete_ip(each)
        neutron.remove_interface_from_router(router, subnet.id)
        neutron.delete_router(router)
    if network := neutron.find_network(names["private"]):
        neutron.delete_network(network)
    if group := neutron.find_security_group(names["pings"]):
        neutron.delete_security_group(group)


def server(cloud, site, name):
    return cloud.server(cloud.owner.compute.find_server(site.values[name], ignore_missing=False))


def host_of(site, placed):
    return next(each for each in site.hosts if each.id in placed.compute_host)


def has_name(cloud, container, name):
    return name in cloud.in_guest(container, "cat /etc/hosts").split()


def answers_ping(cloud, source, target):
    return "1 packets received" in cloud.inside(source, f"busybox ping -c1 -W1 {target}", ok=None)


def test_connecting_servers_to_networks(cloud, site, wired, read):
    third = {"edge-3": wired.host.name, "provider": wired.network.name, "ZONE_ID": wired.zone.id}
    reader = read("tenants/networks", values=site.values | third)

    reader.follow("See which networks a host reaches", "Put a server on a private network")
    reader.follow_next("Give a server the internet and a floating IP")
    web = server(cloud, site, "web")
    (floating,) = cloud.owner.network.ips(port_id=site.nets.port_of(web).id)
    ping = ("exec", "--", "ping", "-c", "1", "-W", "1", floating.floating_ip_address)
    until(lambda: " 1 received" in cloud.run(*ping, ok=None))
    reader.follow("Give a server the internet and a floating IP")

    reader.follow("Put servers on a provider network")
    reader.follow_next("Change a host's attachment")
    until(lambda: cloud.host(wired.host).attachment == "bridge")
    reader.follow()

    assert cloud.admin.nested_compute.get_zone(wired.zone.id).networks == [wired.network.id]
    reader.finish()


@pytest.fixture(scope="module")
def db(cloud, site):
    """On the other host than `web`."""
    neutron = cloud.owner.network
    group = neutron.find_security_group(site.values["pings"])
    fields = networks.on(neutron.find_network(site.values["private"]), group)
    web = server(cloud, site, "web")
    (other,) = (each for each in site.hosts if each is not host_of(site, web))
    hint = {"scheduler_hints": {"nested_host": other.name}}
    made = site.nets.make.running(site.zone, name=site.values["db"], **fields, **hint)
    until(lambda: has_name(cloud, web, made.name))
    return made


def test_publishing_a_port(cloud, site, read):
    client = {"site$": on_machine(cloud.lab, "host-2")}
    reader = read("tenants/published-ports", client, values=site.values)

    reader.follow_next("Publish a port")
    reader.follow_next("Publish a port")
    at = site.lan.address(cloud.machine_of(server(cloud, site, "shop")))
    reader.values["192.168.77.2"] = at
    until(lambda: site.nets.fetch("host-2", at, 8080) == "hello")
    reader.follow()

    reader.finish()


def test_finding_why_a_server_has_no_network(cloud, site, wired, db, nets, read):
    web, shop = server(cloud, site, "web"), server(cloud, site, "shop")
    neutron, port, host = cloud.owner.network, nets.port_of(web), host_of(site, web)
    mtu = neutron.get_network(port.network_id).mtu
    nets.make.cleanup.callback(neutron.update_port, port.id, is_admin_state_up=True)
    placed = {"edge-1": host.name, "edge-2": host_of(site, db).name}
    reader = read(
        "troubleshooting/network",
        {"#": on_machine(cloud.lab, cloud.machine_of(shop))},
        values=site.values | placed | {"GROUP": site.values["pings"], "1414": mtu - 28},
    )

    reader.follow("1. Check the server and its host")
    reader.follow_next("2. Check the port")
    neutron.update_port(port.id, is_admin_state_up=False)
    until(lambda: not answers_ping(cloud, db, address(web)))
    reader.follow("2. Check the port")
    until(lambda: answers_ping(cloud, db, address(web)))

    for each in neutron.security_group_rules(
        security_group_id=port.security_group_ids[0], direction="ingress"
    ):
        neutron.delete_security_group_rule(each)
    until(lambda: not answers_ping(cloud, db, address(web)))
    rules = reader.follow_next("3. Check the security groups")
    assert "egress" in rules and "ingress" not in rules
    reader.follow("3. Check the security groups")
    until(lambda: answers_ping(cloud, db, address(web)))

    until(lambda: [each["path"] for each in cloud.host(host).peers] == ["direct"])
    reader.follow(
        "5. Check the address inside the server",
        "Test the connection",
        "A server reaches only its own network",
        "A name does not resolve",
        "Large packets are lost",
        "A published port does not answer",
        "Traffic between two hosts goes through the cloud",
    )

    with site.lan.cut():
        until(lambda: "network is stalled" in cloud.errors(web), 120)
    actions = cloud.owner.compute.server_actions(web)
    stall = next(each for each in actions if each.action == "network-stalled")
    reader.values["REQUEST_ID"] = stall.request_id
    told = reader.follow("4. Read the server's failed actions")
    assert "network-stalled" in told and "The host has lost its connection to the cloud" in told

    fields = (wired.zone, wired.network, nets.open_group())
    first, second = nets.web(*fields), nets.web(*fields)
    nets.reaches(first, second)
    nets.make.cleanup.callback(
        cloud.on, "host-3", "sh", "-ec", "iptables -P FORWARD ACCEPT; iptables -F FORWARD"
    )
    cloud.on("host-3", "iptables", "-P", "FORWARD", "DROP")
    assert nets.fetch(first, address(second)) == ""
    reader.terminals["#"] = on_machine(cloud.lab, "host-3")
    told = reader.follow("6. Check the host's firewall")
    reader.type(told.partition("at each boot: ")[2].splitlines()[0], "#")
    nets.reaches(first, second)

    reader.finish()


def test_a_hard_reboot_gives_a_container_its_subnets_new_name_server(cloud, site, db):
    for each in site.hosts:
        cloud.host_with(each, "READY", seconds=180)
    neutron = cloud.owner.network
    subnet = neutron.find_subnet(site.values["private"])
    neutron.update_subnet(subnet, dns_nameservers=["10.8.0.53"])

    cloud.owner.compute.reboot_server(db, "HARD")

    assert "10.8.0.53" in cloud.exec(cloud.settled(db, "ACTIVE"), "cat /etc/resolv.conf")


def test_finding_servers_by_name(cloud, site, db, read):
    reader, heading = (
        read("tenants/names", values=site.values),
        "Change the name that finds a server",
    )
    web = server(cloud, site, "web")

    reader.follow("Look a name up")
    for _ in range(3):
        reader.follow_next(heading)
    until(lambda: has_name(cloud, web, site.values["primary"]))
    reader.follow()

    assert not has_name(cloud, web, db.name)
    reader.finish()
