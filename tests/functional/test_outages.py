"""Children's volumes and tunnels while our services are away. The lab needs --volumes.

`tox -e outages` gives it two copies of each service, on MariaDB.
"""

import time

import pytest

from nova_nested.lab.settings import Settings
from tests.functional import shop as shops
from tests.functional import volumes
from tests.functional.harness import until

pytestmark = pytest.mark.slow

# Past Nova's service_down_time, every lease, and the end of a host's session.
LONG_ENOUGH = 80


@pytest.fixture(scope="module")
def shop(make_for_module):
    return shops.Shop(make_for_module)


def settle(cloud, shop):
    for host in shop.hosts:
        until(lambda host=host: cloud.listeners(host), 120)
        cloud.host_with(host, "READY", seconds=120)


def test_a_rolling_upgrade_fails_no_request(cloud, shop):
    manage = ("nova-nested-manage", "--config-file", cloud.lab.etc / "nova-nested.conf")
    with shop.under_load():
        cloud.run("exec", "--", *manage, "db", "sync")
        # In the manual's order.
        for part in ("api", "controller", "compute", "gateway", "tunnel"):
            for name in shops.copies(cloud, part):
                cloud.run("restart", name)
                shop.goes_on()
                settle(cloud, shop)
        for machine in shop.machines:
            cloud.on(machine, "kill", cloud.agent_status(machine)["pid"])
            shop.goes_on()
    settle(cloud, shop)
    assert len(volumes.exports(cloud, shop.volume)) == 1


def test_orders_go_on_with_only_a_gateway_left_also_when_that_restarts(cloud, shop):
    ours = shops.copies(cloud, "api", "controller", "compute", "tunnel")
    stores = ["rabbitmq", *["mariadb"] * Settings.load(cloud.lab).redundant]
    with shop.under_load():
        with shops.away(cloud, *shop.machines, *ours, *stores):
            time.sleep(LONG_ENOUGH)
            shop.goes_on()
            for name in shops.copies(cloud, "gateway"):
                cloud.run("restart", "--kill", name)
                shop.goes_on()
        settle(cloud, shop)
        shop.goes_on()
    assert len(volumes.exports(cloud, shop.volume)) == 1


def test_workers_return_by_themselves_after_a_long_outage_of_the_database(cloud, shop):
    if not Settings.load(cloud.lab).redundant:
        pytest.skip("SQLite cannot be stopped.")
    log = cloud.lab.log(shops.copies(cloud, "compute")[0])

    def tries():
        return log.read_text().count("SQL connection failed")

    with shop.under_load():
        before = tries()
        with shops.away(cloud, "mariadb"):
            # oslo.db would give up after ten.
            until(lambda: tries() > before + 10, 300)
            shop.goes_on()
        settle(cloud, shop)
        shop.goes_on()


def test_orders_go_on_while_nova_takes_the_hosts_for_down(cloud, shop):
    with shop.under_load():
        with shops.away(cloud, *shop.machines):
            for host in shop.hosts:
                until(lambda host=host: not cloud.listeners(host), 2 * LONG_ENOUGH)
            shop.goes_on()
        settle(cloud, shop)
        shop.goes_on()
