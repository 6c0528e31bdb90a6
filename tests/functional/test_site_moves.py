"""Moves and transfers of two hosts that share a LAN, and one line to the cloud."""

import os
import time

import pytest

from tests.functional import guests, live, networks, transfers
from tests.functional.harness import unique, until

pytestmark = pytest.mark.slow

MACHINES = ("host-1", "host-2")
MIB = 2**20
SIZE = 48 * MIB


@pytest.fixture(scope="module")
def lan(make_for_module, zone):
    made = networks.Networks(make_for_module).lan(*MACHINES, line=("--delay", 20))
    for machine in MACHINES:
        make_for_module.host(zone, machine)
    return made


@pytest.fixture(scope="module")
def server(cloud, make_for_module, zone, lan):
    """A container whose /data is random, with the sum of that in /sum."""
    made = make_for_module.running(zone, networks="none")
    cloud.in_guest(made, f"head -c {SIZE} /dev/urandom >/data; md5sum /data >/sum")
    return made


def ends(cloud, server):
    source = cloud.machine_of(server)
    return source, next(each for each in MACHINES if each != source)


def assert_arrives(cloud, server, machine):
    until(lambda: not cloud.server(server).task_state, 180)
    assert cloud.server(server).status == "VERIFY_RESIZE", cloud.errors(server)
    cloud.admin.compute.confirm_server_resize(server)
    cloud.settled(server, "ACTIVE")
    assert cloud.machine_of(server) == machine
    cloud.in_guest(server, "md5sum -c /sum")


def bytes_on_line_for_a_move(cloud, lan, server):
    before, (_, sink) = lan.bytes_on_line(), ends(cloud, server)
    cloud.admin.compute.migrate_server(server)
    assert_arrives(cloud, server, sink)
    return lan.bytes_on_line() - before


def test_a_disk_stays_off_the_line_if_either_host_reaches_the_other(cloud, make, lan, server):
    assert bytes_on_line_for_a_move(cloud, lan, server) < SIZE / 100
    transfers.close_port(make, ends(cloud, server)[1])
    assert bytes_on_line_for_a_move(cloud, lan, server) < SIZE / 100
    assert [":8798 " in cloud.on(each, "ss", "-Hltn") for each in MACHINES] == [False, False]


def test_a_disk_goes_through_the_cloud_otherwise_and_resumes_there(cloud, lan, server):
    before, (source, sink) = lan.bytes_on_line(), ends(cloud, server)

    with lan.cut("lan"):
        with transfers.slowed(cloud, source):
            cloud.admin.compute.migrate_server(server)
            transfers.wait_for_arrival(cloud, sink, SIZE // 2)
            cloud.run("restart", "--kill", "nested-gateway")
        assert_arrives(cloud, server, sink)

    assert transfers.resumed_at(cloud, server)[-1] >= SIZE // 2
    # Up and down once. Starting over would take three times the size.
    assert 2 * SIZE < lan.bytes_on_line() - before < 2.8 * SIZE


def test_a_direct_move_whose_lan_fails_sends_only_its_rest_through_the_cloud(cloud, lan, server):
    before, (source, sink) = lan.bytes_on_line(), ends(cloud, server)

    with transfers.slowed(cloud, source):
        cloud.admin.compute.migrate_server(server)
        transfers.wait_for_arrival(cloud, sink, SIZE // 2)
        with lan.cut("lan"):
            assert_arrives(cloud, server, sink)

    assert SIZE / 100 < lan.bytes_on_line() - before < 1.5 * SIZE


def test_a_snapshot_resumes_after_the_line_and_its_link_were_down(cloud, make, zone, lan, server):
    resumed, before = len(transfers.resumed_at(cloud, server)), lan.bytes_on_line()

    with transfers.slowed(cloud, cloud.machine_of(server), "20mbit"):
        image = cloud.owner.compute.create_server_image(server, unique("copy"))
        make.cleanup.callback(cloud.owner.image.delete_image, image.id)
        until(lambda: lan.bytes_on_line() - before > SIZE / 3)
        with lan.cut():
            cloud.run("restart", "--kill", "nested-gateway")
            time.sleep(15)
    cloud.settled(server, "ACTIVE")

    assert transfers.resumed_at(cloud, server)[resumed] > SIZE / 4
    assert lan.bytes_on_line() - before < 1.3 * SIZE
    cloud.in_guest(make.running(zone, image=image.id, networks="none"), "md5sum -c /sum")


@pytest.fixture
def vm_image(make, tmp_path):
    with guests.tiny_disk(tmp_path / "disk", program=guests.COUNTING).open("ab") as disk:
        disk.write(os.urandom(SIZE))
    return make.image(tmp_path / "disk", os_shutdown_timeout="0")


def test_an_image_resumes(cloud, make, zone, lan, vm_image):
    before = lan.bytes_on_line()
    slow = "tc qdisc add dev $0 root handle 1: htb default 1\n"
    slow += "tc class add dev $0 parent 1: classid 1:1 htb rate 40mbit"
    cloud.run("exec", "--", "sh", "-ec", slow, "nat1")
    try:
        vm = make.request_server(zone, image=vm_image, networks="none")
        until(lambda: lan.bytes_on_line() - before > SIZE / 2)
        cloud.run("restart", "--kill", "nested-gateway")
    finally:
        cloud.run("exec", "--", "tc", "qdisc", "del", "dev", "nat1", "root")

    assert cloud.settled(vm).status == "ACTIVE", cloud.errors(vm)
    assert transfers.resumed_at(cloud, vm)[0] > SIZE / 3
    assert lan.bytes_on_line() - before < 1.4 * SIZE
    cloud.console_with(vm, "..")


def test_a_vm_moves_off_the_line_live_or_cold_and_an_abort_ends_that(
    cloud, make, zone, lan, vm_image
):
    vm = make.running(zone, image=vm_image, networks="none")
    cloud.console_with(vm, "..")
    before, (source, sink) = lan.bytes_on_line(), ends(cloud, vm)

    def connections():
        listed = cloud.on(sink, "ss", "-Htn", "state", "established").splitlines()
        return [each for each in listed if ":8798" in each]

    with transfers.slowed(cloud, source, "10mbit"):
        earlier = live.start(cloud, vm)
        until(lambda: [each["status"] for each in live.moves(cloud, vm)] == ["running"])
        assert len(connections()) == 2
        path = f"/servers/{vm.id}/migrations/{live.moves(cloud, vm)[-1]['id']}"
        cloud.admin.compute.delete(path, microversion="2.65", raise_exc=True)
        assert live.outcome(cloud, vm, earlier) == "cancelled"
        until(lambda: not connections(), 10)
    live.migrate(cloud, vm)
    assert "x" not in cloud.console_with(vm, "..")
    live.migrate_cold(cloud, vm)

    cloud.console_with(vm, "..")
    assert lan.bytes_on_line() - before < 2 * SIZE / 100
