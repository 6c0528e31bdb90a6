"""A site behind NAT, whose servers' traffic stays at the site.

tests/unit/test_direct_paths.py has the details, on real devices but without a cloud.
"""

import contextlib
import os
import time

import pytest

from nova_nested.agent.config import Config
from nova_nested.agent.network.direct import state
from nova_nested.agent.state import stored
from nova_nested.lab import layout
from tests.functional import harness, live, networks
from tests.functional.harness import until
from tests.functional.networks import address

pytestmark = pytest.mark.slow

OUTAGE_SECONDS = int(os.environ.get("NOVA_NESTED_OUTAGE_SECONDS", "600"))
# Each line adds a row to a table, and is answered with the number of its rows. Port 5433 sends
# the time for good, and never hears from its client.
DATABASE = f"""{networks.SERVE}
echo '#!/bin/sh
while read -r table; do echo >>/rows-$table; wc -l </rows-$table; done' >/query
echo '#!/bin/sh
while date; do sleep 0.2; done' >/feed
chmod +x /query /feed
nc -ll -p 5432 -e /query >/dev/null 2>&1 &
nc -ll -p 5433 -e /feed >/dev/null 2>&1 &
"""
WEB = """mkdir -p /w/cgi-bin
echo '#!/bin/sh
echo; echo visits | timeout 5 nc {database} 5432' >/w/cgi-bin/visit
chmod +x /w/cgi-bin/visit
"""


class Shop:
    """A web server on host-1, and on host-2 a database that only it may use."""

    def __init__(self, nets):
        self.nets, self.cloud, self.zone = nets, nets.cloud, nets.make.zone()
        self.lan = nets.lan("host-1", "host-2", line=("--delay", 20))
        self.network = nets.network("10.7.0.0/24", "fd00:7::/64")
        self.front = nets.group({"port": 80})
        ways = ({"port": 5432}, {"port": 5433}, {"port": 80}, {"port": 80, "ether_type": "IPv6"})
        back = nets.group(*({"remote_group_id": self.front.id, **each} for each in ways))
        self.hosts = {"host-2": nets.tunnelled_host(self.zone, "host-2")}
        self.db = nets.make.running(self.zone, script=DATABASE, **networks.on(self.network, back))
        self.hosts["host-1"] = nets.tunnelled_host(self.zone, "host-1")
        script = WEB.format(database=address(self.db)) + networks.SERVE
        self.web = nets.make.running(
            self.zone, script=script, **networks.on(self.network, self.front)
        )
        assert self.cloud.machine_of(self.web) == "host-1"
        # Before host-1 is reclaimed, to which it may be evacuated.
        nets.make.cleanup.callback(nets.make.delete_server, self.db)

    def paths(self):
        return [[each["path"] for each in self.cloud.host(h).peers] for h in self.hosts.values()]

    def becomes(self, path):
        until(lambda: self.paths() == [[path], [path]])

    def visit(self):
        """How many visits the database has counted. None if the page fails."""
        page = "busybox wget -Y off -q -O - http://127.0.0.1/cgi-bin/visit || true"
        said = self.cloud.inside(self.web, page).strip()
        return int(said) if said.isdecimal() else None

    @contextlib.contextmanager
    def following_feed(self):
        """Yield a function that returns once more has come, on the one connection."""

        def goes_on():
            before = lines()
            until(lambda: lines() > before + 2)

        def lines():
            return int(self.cloud.in_guest(self.web, "wc -l </fed"))

        follow = f": >/fed; sleep 9999 | nc {address(self.db)} 5433 >/fed"
        self.cloud.in_guest(self.web, f"({follow}) </dev/null >/dev/null 2>&1 & sleep 0.2")
        try:
            goes_on()
            yield goes_on
        finally:
            self.cloud.in_guest(self.web, "killall nc", ok=None)


@pytest.fixture(scope="module")
def shop(cloud):
    with contextlib.ExitStack() as cleanup:
        yield Shop(networks.Networks(harness.Maker(cloud, cleanup)))


def test_hosts_of_a_site_keep_their_traffic_off_the_line_and_show_it(cloud, nets, shop):
    shop.becomes("direct")
    cloud.in_guest(shop.db, "head -c 50000000 /dev/zero >/w/big")
    before = shop.lan.bytes_on_line()

    size = cloud.inside(
        shop.web, f"busybox wget -Y off -q -O - http://{address(shop.db)}/big | wc -c"
    )

    assert int(size) == 50_000_000
    assert shop.lan.bytes_on_line() - before < 500_000
    shown = cloud.openstack("owner", "nested", "host", "show", shop.hosts["host-1"].name)
    assert f"{shop.hosts['host-2'].name}: direct" in shown
    assert nets.fetch(shop.web, address(shop.db), 81) == ""
    rule = nets.allow(
        cloud.owner.network.get_security_group(nets.port_of(shop.db).security_group_ids[0]), 81
    )
    nets.reaches(shop.web, shop.db, port=81)
    cloud.owner.network.delete_security_group_rule(rule)
    until(lambda: nets.fetch(shop.web, address(shop.db), 81) == "")


def test_a_connection_follows_its_path_to_the_cloud_and_back(shop):
    shop.becomes("direct")
    with shop.following_feed() as feed_goes_on:
        with shop.lan.cut("lan"):
            shop.becomes("relay")
            feed_goes_on()
            assert shop.visit()

        shop.becomes("direct")
        with shop.lan.cut("line"):
            feed_goes_on()


def test_a_web_server_and_its_database_keep_answering_without_the_line(cloud, nets, shop):
    shop.becomes("direct")
    visits = until(shop.visit)

    with shop.lan.cut("line"):
        with shop.following_feed() as feed_goes_on:
            deadline = time.monotonic() + OUTAGE_SECONDS
            while time.monotonic() < deadline:
                cloud.inside(shop.web, "ip neighbour flush all")
                assert shop.visit() == (visits := visits + 1)
                assert nets.fetch(shop.web, address(shop.db, 6)) == shop.db.name
                feed_goes_on()
        with cloud.agent_down("host-1"), cloud.agent_down("host-2"):
            assert shop.visit() == (visits := visits + 1)

        cloud.run("restart", "host-2")

        assert until(shop.visit, 120) > visits
        assert nets.fetch(shop.web, address(shop.db), 81) == ""

    for host in shop.hosts.values():
        cloud.host_with(host, "READY", seconds=180)
    shop.becomes("direct")
    assert shop.visit()


def test_a_vm_keeps_its_connection_through_live_migrations_and_is_direct_after_each(
    make, nets, shop
):
    """It is once on its client's host, and once on the other."""
    fields = networks.on(shop.network, nets.open_group())
    vm = live.Witness(make, shop.zone, peer=shop.web, **fields)
    port = nets.port_of(vm.server)

    def has_it_as_its_own(machine):
        table = stored.read(state.Files(Config(shop.cloud.state(machine))).table, state.Table)
        return {each.id: not each.host_id for each in table.networks[0].ports}.get(port.id)

    for _ in range(2):
        for host in shop.hosts.values():
            shop.cloud.host_with(host, "READY")
        live.migrate(shop.cloud, vm.server)
        print("silent for", vm.check())
        new = shop.cloud.machine_of(vm.server)
        until(lambda n=new: all(has_it_as_its_own(each) is (each == n) for each in shop.hosts))
        with shop.lan.cut("line"):
            nets.pings(shop.web, address(vm.server))


def test_the_address_of_a_server_evacuated_off_a_cut_off_host_has_one_holder(cloud, nets, shop):
    """The two hosts still reach each other. The database then shares host-1 with its client."""
    shop.becomes("direct")
    old, lost = f"$(cut -d ' ' -f 1 {harness.process_file(shop.db)})", shop.hosts["host-2"]
    fetch = f"timeout 2 busybox wget -Y off -q -O - http://{address(shop.web)}/ 2>/dev/null || true"

    def old_copy_fetches():
        return cloud.on(
            "host-2", "sh", "-c", f'nsenter --net --target {old} sh -c "$0"', fetch
        ).strip()

    cloud.in_guest(shop.db, "echo the old copy >/w/index.html")
    assert old_copy_fetches() == shop.web.name
    with contextlib.ExitStack() as later:
        cloud.on("host-2", "ip", "route", "add", "blackhole", layout.GATEWAY_ADDRESS)
        later.callback(cloud.on, "host-2", "ip", "route", "delete", layout.GATEWAY_ADDRESS)
        cloud.host_with(lost, reason="Disconnected", seconds=120)
        assert nets.fetch(shop.web, address(shop.db)) == "the old copy"

        cloud.openstack("owner", "nested", "host", "evacuate", "--wait", lost.name)

        nets.reaches(shop.web, shop.db)
        assert old_copy_fetches() == ""
        until(lambda: "direct-paths.json" in str(cloud.host_contents("host-1")))
        until(lambda: cloud.host(shop.hosts["host-1"]).peers == [])
        with shop.lan.cut("line"):
            cloud.inside(shop.web, "ip neighbour flush all")
            nets.reaches(shop.web, shop.db)
            assert "peering" not in str(cloud.host_contents("host-1"))

    until(lambda: all("/images/" in each for each in cloud.host_contents("host-2")), 180)
