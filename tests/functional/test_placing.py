"""Naming a host, moving and draining, and the healing of a zone, with the owner's commands."""

import contextlib
import json

import pytest

from tests.functional import harness, networks, volumes
from tests.functional.harness import until

pytestmark = pytest.mark.slow

IDLE = 'command: [sh, -c, "trap exit TERM; sleep 9999 & wait"]'
# It is healthy only once the test has said so, and not again after a move.
CHECKED = f"""{IDLE}
healthcheck: {{test: [CMD, test, -e, /dev/shm/ready], interval: 1s, retries: 1000}}"""
WEB = """command:
  - sh
  - -c
  - "trap exit TERM; echo $$-$RANDOM-$(date +%s) >/data/index.html; sync /data/index.html;
    httpd -f -p 80 -h /data & wait"
volumes: [/data]"""


def nested(cloud, *words, **options):
    return cloud.openstack("owner", "nested", *words, **options)


def on(host, **hints):
    return {"scheduler_hints": {"nested_host": host.name, **hints}}


def test_an_owner_places_moves_and_drains_servers_that_stay_together(cloud, make):
    make.with_ports = False
    zone = make.zone()
    first, second = (make.host(zone, each) for each in ("host-1", "host-2"))
    leader = make.running(config=CHECKED, **on(second))
    assert cloud.machine_of(leader) == "host-2"

    nested(cloud, "server", "move", leader.name, "--host", first.name, "--wait")
    assert cloud.server(leader).status == "ACTIVE" and cloud.moves(leader) == ["confirmed"]
    assert cloud.server(leader).compute_host == first.compute_host

    follower = make.running(config=IDLE, **on(first, same_host=leader.id))
    assert "Move that one first" in nested(cloud, "server", "move", follower.name, ok=False)
    rival = make.running(config=IDLE, **on(second))
    apart = make.running(config=IDLE, **on(first, different_host=rival.id))
    foreseen = nested(cloud, "host", "drain", "--dry-run", first.name)
    assert f"Cannot move {apart.name!r}" in foreseen and "hint different_host" in foreseen
    assert foreseen.count("Cannot move") == 1 and foreseen.count("Stops") == 2
    make.delete_server(rival)

    cloud.owner.nested_compute.drain_host(first)
    until(lambda: "is not healthy yet" in str(cloud.host(first).conditions), 180)
    assert cloud.moves(follower) == cloud.moves(apart) == []
    cloud.exec(leader, "touch /dev/shm/ready")
    cloud.host_with(first, reason="Emptied", seconds=240)
    assert {cloud.server(e).compute_host for e in (leader, follower, apart)} == {
        second.compute_host
    }


def test_a_cut_off_machines_server_starts_elsewhere_and_one_with_local_data_waits(
    cloud, make, nets, vols
):
    zone, lan = make.zone(), nets.lan("host-1")
    nested(cloud, "zone", "set", zone.name, "--heal")
    assert json.loads(nested(cloud, "zone", "show", zone.name, "-f", "json"))["heal"]
    lost = nets.tunnelled_host(zone, "host-1")
    other = make.host(zone, "host-2", wanted_attachment="tunnel")
    network, volume = nets.network("10.1.0.0/24"), vols.new(mount="/data")
    fields = networks.on(network, nets.group({"port": 80}))
    client = make.running(config=IDLE, **fields, **on(other))
    disks = {"block_device_mapping": [volumes.mapping(volume)]}
    web = make.running(config=WEB, **fields, **disks, **on(lost))
    database = make.running(config=f"{IDLE}\nvolumes: [/rows]", networks="none", **on(lost))
    cloud.exec(database, "echo kept >/rows/one")
    old_page = until(lambda: nets.fetch(client, networks.address(web)))
    old_copy = f"/proc/$(cut -d ' ' -f 1 {harness.process_file(web)})"

    with contextlib.ExitStack() as until_the_end:
        with lan.cut():
            until(lambda: cloud.server(web).compute_host == other.compute_host, 300)
            cloud.settled(web, "ACTIVE")
            cloud.host_with(lost, reason="ServersWait")
            assert "may have data on its host's disk" in cloud.errors(database)
            # Or it would hear that the server has left, and remove the old copy.
            until_the_end.enter_context(cloud.agent_down("host-1"))

        cloud.on("host-1", "sh", "-c", f"test -d {old_copy}")
        until(lambda: nets.fetch(client, networks.address(web)) not in ("", old_page))
        assert old_page not in {nets.fetch(client, networks.address(web)) for _ in range(5)}
        assert len(vols.exports(volume)) == 1

    cloud.host_with(lost, "READY", seconds=180)
    until(lambda: not (cloud.state("host-1") / "servers" / web.id).exists())
    assert cloud.exec(database, "cat /rows/one") == "kept\n"
