"""Our database goes back to a backup. Real packets show that no child notices."""

import pytest

from tests.functional import database_backups, networks
from tests.functional.harness import until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("attachment", ["bridge", "trunk", "address-pair"])
def test_a_child_made_since_the_backup_keeps_its_network(cloud, make, nets, attachment):
    zone, group = make.zone(), nets.open_group()
    network = cloud.network if attachment == "bridge" else nets.network("10.72.0.0/24")
    host = nets.host(zone, "host-1", attachment, network, group)
    older = nets.web(zone, network, group)
    database_backups.back_up(cloud)
    newer = nets.web(zone, network, group)

    database_backups.restore(cloud)
    cloud.host_with(host, "READY")
    until(
        lambda: (
            "Recovering port"
            in cloud.lab.log("nested-compute").read_text().rpartition("is listening")[2]
        )
    )

    nets.reaches(older, newer)
    cloud.owner.compute.reboot_server(newer, "HARD")
    until(lambda: cloud.console(newer).count("serving") == 2)
    nets.reaches(older, newer)


def test_a_zone_made_since_the_backup_is_recovered_with_its_host_and_children(cloud, make, nets):
    database_backups.back_up(cloud)
    zone, group, network = make.zone(), nets.open_group(), nets.network("10.73.0.0/24")
    host = nets.host(zone, "host-1", "trunk", network, group)
    one, other = (nets.web(zone, network, group) for _ in range(2))

    said = database_backups.restore(cloud)
    assert f"Recovered zone {zone.availability_zone}" in said and host.id in said
    cloud.host_with(host, reason="TokenExpired")
    nets.reaches(one, other)
    database_backups.join_again(cloud, host, "host-1")
    cloud.host_with(host, "READY")

    cloud.owner.compute.reboot_server(other, "HARD")
    until(lambda: cloud.console(other).count("serving") == 2)
    nets.reaches(one, other, networks.address(other))
