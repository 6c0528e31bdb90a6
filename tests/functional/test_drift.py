"""Other programs on a host change its network under the agent. The host runs systemd-networkd."""

import contextlib
import types

import pytest

from nova_nested.client import bootstrap
from tests.functional import harness, networks
from tests.functional.networks import address

pytestmark = pytest.mark.slow

MACHINE = "host-5"


def sh(cloud, script):
    return cloud.on(MACHINE, "sh", "-ec", script)


@pytest.fixture(scope="module", params=["bridge", "address-pair"])
def site(request, cloud):
    """A child that serves ports 80 and 81, with only the first open, and a client on host-4."""
    with contextlib.ExitStack() as cleanup:
        make, attachment = harness.Maker(cloud, cleanup), request.param
        nets, zone = networks.Networks(make), make.zone()
        network = (nets.rack if attachment == "bridge" else nets.network)("10.1.0.0/24")
        anyone, fields = nets.open_group(), {"wanted_attachment": attachment}
        if attachment == "bridge":
            cloud.admin.nested_compute.update_zone(zone, networks=[network.id])
        else:
            parent = nets.plugged(MACHINE, network, anyone)
            fields |= {"parent_id": parent.id, "reserved_memory_mb": 0, "reserved_disk_gb": 0}
        host = make.host(zone, **fields)
        make.adopt_host(host, MACHINE)
        cloud.on(MACHINE, "sh", feed=bootstrap.script(host))
        cloud.host_with(host, "READY")
        nets.plugged("host-4", network, anyone)
        server = nets.web(zone, network, nets.group({"port": 80}))
        nets.reaches("host-4", server)
        yield types.SimpleNamespace(attachment=attachment, server=server, host=host)


def test_a_flushed_ruleset_closes_a_port_until_the_agent_has_put_it_back(cloud, site, nets):
    sh(cloud, "systemctl stop nova-nested-agent; nft flush ruleset")
    assert nets.fetch("host-4", address(site.server), 81) == ""
    assert "drop" in sh(cloud, "nft list table inet nova_nested_guard")

    sh(cloud, "systemctl start nova-nested-agent")
    nets.reaches("host-4", site.server)
    sh(cloud, "nft flush ruleset")

    nets.reaches("host-4", site.server)
    assert nets.fetch("host-4", address(site.server), 81) == ""


def test_a_restart_of_networkd_takes_nothing_away(cloud, site, nets):
    def routing():
        return sh(cloud, "ip rule; ip route show table all | grep 'table [0-9]' || true")

    sh(cloud, "systemctl stop nova-nested-agent")
    before = routing()
    try:
        sh(cloud, "systemctl restart systemd-networkd; sleep 2")
        assert routing() == before
    finally:
        sh(cloud, "systemctl start nova-nested-agent")
    nets.reaches("host-4", site.server)


def test_what_is_removed_by_hand_comes_back(cloud, site, nets):
    if site.attachment == "bridge":
        changes = ["ip link delete br-rack; networkctl reload; systemctl restart systemd-networkd"]
    else:
        changes = [
            "while ip rule delete priority 1000 2>/dev/null; do :; done",
            "ip route flush table $(ip rule | awk '/^1000/ { print $7; exit }')",
            "sysctl -qw net.ipv4.ip_forward=1 net.ipv4.ip_forward=0",
        ]

    for change in (*changes, "nft flush table inet nova_nested"):
        sh(cloud, change)
        nets.reaches("host-4", site.server)


def test_check_names_a_forward_policy_that_drops_and_its_remedy_works(cloud, site, nets, make):
    make.cleanup.callback(sh, cloud, "iptables -P FORWARD ACCEPT; iptables -F FORWARD")
    assert "network:" not in cloud.agent(MACHINE, "check")
    sh(cloud, "iptables -P FORWARD DROP")
    assert nets.fetch("host-4", address(site.server)) == ""

    sh(cloud, cloud.agent(MACHINE, "check").partition("at each boot: ")[2].splitlines()[0])

    nets.reaches("host-4", site.server)
    assert nets.fetch("host-4", address(site.server), 81) == ""
    assert "network:" not in cloud.agent(MACHINE, "check")
