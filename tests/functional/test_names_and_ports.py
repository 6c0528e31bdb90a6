"""Names and published ports, against the real Neutron and its DNS.

tests/unit has the details on real containers, and tests/inprocess those of scheduling.
"""

import pytest

from nova_nested.lab import layout, machines
from tests.functional import networks
from tests.functional.harness import until
from tests.functional.networks import address

pytestmark = pytest.mark.slow

# Port 80 gives its name, and at /cgi-bin/who the address of the caller.
SERVE = """
command:
- sh
- -c
- |
  trap exit TERM; mkdir -p /w/cgi-bin; hostname >/w/index.html
  printf '#!/bin/sh\\necho; echo $REMOTE_ADDR' >/w/cgi-bin/who; chmod +x /w/cgi-bin/who
  grep -w db /etc/hosts; echo serving; httpd -f -p 0.0.0.0:80 -h /w & wait
"""
PUBLISHED = f"{SERVE}ports: ['8080:80']\n"


def fetched_by(cloud, server, name):
    return cloud.in_guest(server, f"timeout 3 wget -Y off -q -O - http://{name}/ || true").strip()


def reaches(cloud, server, name, wanted="db"):
    until(lambda: fetched_by(cloud, server, name) == wanted)


def in_neutrons_dns(cloud, server, name):
    return cloud.in_guest(server, f"timeout 3 nslookup -type=a {name} 10.7.0.1 || true")


@pytest.mark.parametrize("attachment", ["trunk", "address-pair", "bridge"])
def test_names_and_ports_work_on_each_attachment(cloud, make, nets, attachment):
    network = (nets.rack if attachment == "bridge" else nets.network)("10.7.0.0/24")
    nets.router(network)
    zone, anyone = make.zone(), nets.open_group()
    if attachment == "bridge":
        cloud.admin.nested_compute.update_zone(zone, networks=[network.id])
    below = nets.network("10.2.0.0/24") if attachment == "trunk" else network
    nets.host(zone, "host-1", attachment, below, anyone)

    db = make.running(zone, name="db", config=SERVE, **networks.on(network, anyone))
    # Its group lets nothing in.
    web = make.running(zone, name="web", config=PUBLISHED, **networks.on(network, nets.group()))

    assert address(db) in cloud.console_with(web, "serving")
    for name in ("db", f"db.{layout.DNS_DOMAIN}"):
        reaches(cloud, web, name)
    until(lambda: address(db) in in_neutrons_dns(cloud, web, f"db.{layout.DNS_DOMAIN}"))
    nets.reaches(None, web, machines.address("host-1"), 8080)


def test_a_site_keeps_its_names_and_ports_without_the_line_and_over_a_reboot(cloud, make, nets):
    zone, lan = make.zone(packing="pack"), nets.lan("host-1", "host-2", "host-3")
    network = nets.network("10.7.0.0/24")
    nets.router(network)
    fields = networks.on(network, nets.open_group())
    hosts = [nets.tunnelled_host(zone, each) for each in ("host-1", "host-2")]
    ordinary = make.running(name="legacy", flavor="small", **fields)

    requested = [
        make.request_server(zone, name=each, config=PUBLISHED, **fields) for each in ("web", "db")
    ]
    web, db = (cloud.settled(each) for each in requested)
    third = make.server(zone, config=PUBLISHED, **fields)

    assert web.status == db.status == "ACTIVE" and web.compute_host != db.compute_host
    assert "port 8080/tcp is taken" in third.fault["message"]
    reaches(cloud, web, "db")
    assert f"{address(ordinary)}\tlegacy." in cloud.in_guest(web, "cat /etc/hosts")
    at_site = lan.address(machine := cloud.machine_of(web))
    nets.reaches("host-3", web, at_site, 8080)
    who = f"busybox wget -Y off -q -O - http://{at_site}:8080/cgi-bin/who"
    assert cloud.on("host-3", "sh", "-c", who).strip() == lan.address("host-3")

    cloud.owner.network.update_port(nets.port_of(db), dns_name="primary")
    reaches(cloud, web, "primary")
    until(lambda: address(db) in in_neutrons_dns(cloud, web, f"primary.{layout.DNS_DOMAIN}"))
    assert "db" not in cloud.in_guest(web, "cat /etc/hosts").split()

    until(lambda: all([p["path"] for p in cloud.host(h).peers] == ["direct"] for h in hosts))
    with lan.cut("line"):
        with cloud.agent_down(machine):
            nets.reaches("host-3", web, at_site, 8080)
        cloud.run("restart", machine)
        nets.reaches("host-3", web, at_site, 8080)
        reaches(cloud, web, "primary")

    for each in hosts:
        cloud.host_with(each, "READY", seconds=180)
    make.delete_server(db)
    until(lambda: "primary" not in cloud.in_guest(web, "cat /etc/hosts"))
