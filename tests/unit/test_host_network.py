"""Real packets through the host's half of `bridge` and `address-pair`, in namespaces of a test's.

A bare network namespace plays the guest, and another a peer on the wire.
"""

import contextlib
import ipaddress
import json
import os
import subprocess
import sys

import msgspec
import pytest
from msgspec.structs import replace

from nova_nested.agent.system import commands
from nova_nested.common import threads
from nova_nested.protocol.messages import (
    LINK_GATEWAY,
    Firewall,
    Port,
    Prefixes,
    Qos,
    RateLimit,
    Route,
    Rule,
    Sender,
    Uplink,
)
from tests.unit import samples

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not commands.find("nft"), reason="It needs root and nftables."
)

GUEST, PEER, HOST = "10.1.0.5", "10.1.0.4", "10.1.0.2"
MAC, UPLINK_MAC = "fa:16:3e:00:00:05", "fa:16:3e:00:00:02"
OPEN, SHUT = 900, 901
RULES = tuple(Rule(each, 4, 17, OPEN, OPEN) for each in ("ingress", "egress"))
FILTERED = Port(
    id=samples.an_id(1),
    mac=MAC,
    mtu=1500,
    attachment="bridge",
    physical_network="rack",
    uplink=Uplink(UPLINK_MAC, addresses=(HOST,), routes=(Route("10.1.0.0/24"),), carried=(GUEST,)),
    addresses=(f"{GUEST}/24",),
    firewall=Firewall((Sender(MAC, f"{GUEST}/32"),), RULES),
)
# By IP version: the addresses of the guest and the peer, and of a pod behind each.
PODS = {
    4: (GUEST, PEER, "10.244.5.2", "10.244.4.2"),
    6: ("fd00:1::5", "fd00:1::4", "fd00:244:5::2", "fd00:244:4::2"),
}
# An agent that does one thing and ends.
AGENT = """
import pathlib, sys, msgspec
from nova_nested.agent import config
from nova_nested.agent.container import runtime as container
from nova_nested.agent.network import devices, ports
from nova_nested.agent.system import plugins
from nova_nested.common import process
from nova_nested.protocol.messages import Port
action, folder, guest = sys.argv[1], pathlib.Path(sys.argv[2]), process.Process(int(sys.argv[3]))
settings, port = config.Config(folder, folder), msgspec.json.decode(sys.argv[4], type=Port)
own, runtime = ports.Ports(plugins.load("attachments", settings)), container.ContainerRuntime
if action == "plug":
    if devices.name_of(port) not in devices.present():
        runtime.add_port(None, None, guest, port)
    own.plug(port)
elif action == "unplug":
    own.unplug(port)
elif action == "repair":
    own.adopt([port])
    own.repair()
else:
    runtime.add_routes(None, guest, port, port.routes)
"""
# Sends a burst of datagrams of 1,000 bytes, after one that waits for ARP.
SEND = """
import socket, sys, time
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
out, place = socket.socket(family, socket.SOCK_DGRAM), (sys.argv[1], int(sys.argv[2]))
out.sendto(b"", (place[0], 9))
time.sleep(0.2)
for _ in range(int(sys.argv[3])):
    out.sendto(bytes(972), place)
"""
COUNT = f"""
add table inet t; delete table inet t; add table inet t
add chain inet t c {{ type filter hook input priority 100; }}
add rule inet t c udp dport {{ {OPEN}, {SHUT} }} %s counter drop
"""


class Site:
    def __init__(self, cleanup, folder, attachment):
        self._folder, self.port = folder, replace(FILTERED, attachment=attachment)
        self.host, self.guest, self.peer = (self._namespace(cleanup) for _ in range(3))
        wire = "br-rack" if attachment == "bridge" else "wire"
        self.run(
            self.host,
            f"ip link add wire address {UPLINK_MAC} type veth peer eth0 netns {self.peer}",
            *["ip link add br-rack up type bridge; ip link set wire master br-rack"]
            * (attachment == "bridge"),
            f"ip link set wire up; ip address add {HOST}/24 dev {wire}",
        )
        self.run(self.peer, f"ip address add {PEER}/24 dev eth0; ip link set eth0 up")
        cleanup.callback(self.agent, "unplug")

    def _namespace(self, cleanup):
        script = "mount -t sysfs sysfs /sys; ip link set lo up; echo; exec cat"
        command = ["unshare", "--net", "--mount", "sh", "-ec", script]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = cleanup.enter_context(subprocess.Popen(command, env=commands.ENVIRONMENT, **pipes))
        assert holder.stdout.readline()
        return holder.pid

    def run(self, where, *lines, feed=""):
        script = "\n".join(lines)
        return commands.run("nsenter", "-n", "-m", "-t", where, "sh", "-ec", script, feed=feed)

    def python(self, where, code, *arguments):
        command = ["nsenter", "-n", "-m", f"--wd={os.getcwd()}", "-t", where, sys.executable]  # noqa: PTH109
        subprocess.run([*map(str, [*command, "-c", code, *arguments])], check=True)

    def agent(self, action, **changes):
        port = msgspec.json.encode(replace(self.port, **changes)).decode()
        self.python(self.host, AGENT, action, self._folder, self.guest, port)

    def arriving(self, source, sink, port=OPEN, count=1, match="", address=None):
        address = address or {self.host: HOST, self.guest: GUEST, self.peer: PEER}[sink]
        self.run(sink, "nft -f -", feed=COUNT % match)
        self.python(source, SEND, address, port, count)
        rule = json.loads(self.run(sink, "nft -j list chain inet t c"))["nftables"][-1]["rule"]
        return rule["expr"][-2]["counter"]["packets"]


@pytest.fixture(params=["bridge", "address-pair"])
def site(request, tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield Site(cleanup, tmp_path, request.param)


def test_a_flushed_ruleset_stops_what_a_server_sends_until_the_agent_repairs_it(site):
    def arriving():
        ways = ((site.peer, OPEN), (site.peer, SHUT), (site.host, SHUT))
        return [site.arriving(site.guest, sink, port) for sink, port in ways]

    site.agent("plug")
    assert arriving() == [1, 0, 0]

    site.run(site.host, "nft flush ruleset")
    assert arriving() == [0, 0, 0]

    site.agent("repair")
    assert arriving() == [1, 0, 0]


def test_a_port_whose_security_is_switched_off_passes_everything(site):
    site.agent("plug")

    site.agent("plug", firewall=None)

    assert site.arriving(site.guest, site.peer, SHUT) == 1
    assert site.arriving(site.peer, site.guest, SHUT) == 1


def test_the_last_port_leaves_no_rules_of_its_own_and_no_guard(site):
    site.agent("plug")

    site.agent("unplug")

    left = site.run(site.host, "nft list ruleset")
    assert "chain nn" not in left
    assert "guard" not in left


@pytest.mark.parametrize(
    ("direction", "unit", "firewall"),
    [("egress", "bytes", None), ("ingress", "packets", FILTERED.firewall)],
)
def test_a_limit_holds_in_its_direction_until_it_is_lifted(site, direction, unit, firewall):
    """Its bucket holds 100 datagrams, and gains one a second."""
    size = 1000 if unit == "bytes" else 1
    way = (site.guest, site.peer) if direction == "egress" else (site.peer, site.guest)
    limit = RateLimit(direction, unit, per_second=size, burst=100 * size)

    site.agent("plug", firewall=firewall, qos=Qos((limit,)))
    assert 90 < site.arriving(*way, count=500) < 200
    assert site.arriving(*reversed(way), count=500) == 500

    site.agent("plug", firewall=firewall)
    assert site.arriving(*way, count=500) == 500


def test_what_a_server_sends_is_marked_also_under_neutrons_highest_limits(site):
    highest = 2**31 - 1
    limits = (
        RateLimit("egress", "bytes", highest * 125, highest * 125),
        RateLimit("egress", "packets", highest * 1000, highest * 1000),
    )

    site.agent("plug", qos=Qos(limits, dscp=26))

    assert site.arriving(site.guest, site.peer, match="ip dscp 26") == 1


@pytest.mark.parametrize("site", ["bridge"], indirect=True)
def test_a_running_container_gains_a_default_route_unless_it_has_made_its_own(site):
    site.agent("plug")

    for gateway in (PEER, HOST):
        site.agent("add routes", routes=(Route("0.0.0.0/0", gateway),))

    assert site.run(site.guest, "ip route show default").split()[:3] == ["default", "via", PEER]


@pytest.mark.parametrize("site", ["address-pair"], indirect=True)
def test_a_network_with_no_gateway_leaves_the_hosts_own_routes_to_the_host_alone(site):
    far = "192.0.2.7"
    site.run(site.peer, f"ip address add {far} dev lo")
    site.run(site.host, f"ip route add default via {PEER}")

    site.agent("plug", routes=(Route("0.0.0.0/0", HOST),))

    assert site.arriving(site.host, site.peer, address=far) == 1
    assert site.arriving(site.guest, site.peer, address=far) == 0


class Pods:
    """The guest and the peer have a pod each, and a route to the other's by way of its node."""

    def __init__(self, site, version):
        guest, peer, self.near, self.far = PODS[version]
        length, nodad = (24, "") if version == 4 else (64, "nodad")
        own, others, link = (
            str(ipaddress.ip_interface(f"{each}/{length}").network)
            for each in (self.near, self.far, guest)
        )
        self.site, self.own = site, own
        self.prefixes = Prefixes((Route(own, guest),), (Route(others, peer),))
        site.port = replace(
            site.port,
            addresses=(f"{guest}/{24 if version == 4 else 128}",),
            uplink=replace(site.port.uplink, routes=(Route(link),), carried=(guest,)),
            firewall=None,
        )
        self.tell(msgspec.UNSET)
        for node, pod, prefix, next_hop in (
            (site.guest, self.near, others, peer if version == 4 else LINK_GATEWAY),
            (site.peer, self.far, own, guest),
        ):
            site.run(
                node,
                *[f"ip address add {peer}/64 dev eth0 nodad"] * (version == 6 and pod == self.far),
                f"ip address add {pod} dev lo {nodad}",
                f"ip route add {prefix} via {next_hop} dev eth0 src {pod}",
            )

    def tell(self, prefixes):
        self.site.port = replace(
            self.site.port, uplink=replace(self.site.port.uplink, prefixes=prefixes)
        )
        self.site.agent("plug")

    def talk(self):
        ping = f"busybox ping -c 1 -W 1 -I {self.near} {self.far} >/dev/null && echo yes || true"
        return bool(self.site.run(self.site.guest, ping).strip())

    def on_host(self):
        listings = (f"ip {each} rule; ip {each} route show table all" for each in ("-4", "-6"))
        return [e for e in self.site.run(self.site.host, *listings).splitlines() if "fe80" not in e]


@pytest.mark.parametrize("version", [4, pytest.param(6, marks=pytest.mark.slow)])
@pytest.mark.parametrize("site", ["address-pair"], indirect=True)
def test_pods_reach_each_other_by_routes_just_while_their_nodes_have_the_pairs(site, version):
    pods = Pods(site, version)
    without = pods.on_host()
    assert not pods.talk()

    pods.tell(pods.prefixes)
    assert threads.poll(pods.talk, 60)

    pods.tell(msgspec.UNSET)
    assert not pods.talk()
    assert pods.on_host() == without


@pytest.mark.slow
@pytest.mark.parametrize("site", ["address-pair"], indirect=True)
def test_a_prefix_is_repaired_and_draws_none_of_the_hosts_own_traffic(site):
    pods = Pods(site, 4)
    site.run(site.host, f"ip route add default via {PEER}")
    site.run(site.peer, f"ip address add {pods.near} dev lo")
    pods.tell(pods.prefixes)
    assert site.arriving(site.host, site.peer, address=pods.near) == 1
    site.run(site.peer, f"ip address delete {pods.near}/32 dev lo")

    site.run(site.host, "ip rule delete priority 999", f"ip route flush {pods.own} table all")
    assert not pods.talk()
    site.agent("repair")
    assert threads.poll(pods.talk, 60)

    site.agent("unplug")
    assert not [each for each in pods.on_host() if "10.244" in each or "iif" in each]
