"""From each earlier release to this one, with servers running, and with agents of both."""

import pytest

from tests.functional import networks, trees, volumes
from tests.functional.guests import COUNT_BOOTS, VM, both
from tests.functional.harness import unique, until
from tests.functional.released import WITH_VOLUMES, Release


@pytest.fixture
def release(cloud, tmp_path):
    return Release(cloud, tmp_path)


def move(cloud, server):
    cloud.admin.compute.migrate_server(server)
    cloud.settled(server, "VERIFY_RESIZE", 900)
    cloud.admin.compute.confirm_server_resize(server)
    cloud.settled(server, "ACTIVE")


def reconnected(cloud, host, is_upgraded):
    def look():
        seen = cloud.host(host)
        kinds = [each["type"] for each in seen.conditions]
        return seen.status == "READY" and ("HasDiskRoom" in kinds) == is_upgraded

    until(look, 120)


def test_a_container_of_the_first_release_runs_through_the_upgrade_and_moves_whole(
    cloud, make, release
):
    with release.agent("host-1"), release.services():
        zone = make.zone()
        host = make.host(zone, "host-1")
        server = make.running(zone, script=COUNT_BOOTS)
        cloud.console_with(server, "boot 1")
        # An overlay cannot rename a folder of its image.
        cloud.in_guest(server, "rmdir /root")
        # Nor does it let anyone make a whiteout.
        trees.of_server(cloud, server, "grow", 5, 0)
        init = cloud.on("host-1", "pgrep", "--oldest", "--exact", "init")
    reconnected(cloud, host, is_upgraded=True)

    assert cloud.on("host-1", "pgrep", "--oldest", "--exact", "init") == init
    cloud.run("exec", "--", "busybox", "ping", "-c1", "-W5", networks.address(server))
    cloud.owner.compute.reboot_server(server, "HARD")
    cloud.console_with(server, "boot 2")
    cloud.settled(server, "ACTIVE")
    before = trees.of_server(cloud, server)
    other = make.host(zone, "host-2")
    make.cleanup.callback(make.delete_server, server)
    move(cloud, server)

    assert "owner 1234:567, boot 3" in cloud.console_with(server, "boot ")
    assert trees.differences(before, trees.of_server(cloud, server)).keys() == {"b'/boots'"}
    assert cloud.server(server).compute_host == other.compute_host
    cloud.in_guest(server, "mv /etc /renamed; mv /renamed /etc")


@pytest.mark.slow
def test_a_container_that_outgrew_its_flavor_under_the_first_release_moves_and_is_unshelved(
    cloud, make, release
):
    zone, write = make.zone(), "yes | head -c 750000000 >/data-$RANDOM$RANDOM; sync"
    with release.agent("host-1"), release.agent("host-2"):
        hosts = [make.host(zone, machine) for machine in ("host-1", "host-2")]
        server = make.running(zone, networks="none")
        for _ in range(2):
            cloud.in_guest(server, write)
            move(cloud, server)
        cloud.in_guest(server, write)
    for host in hosts:
        reconnected(cloud, host, is_upgraded=True)
    before = cloud.in_guest(server, "md5sum /data-*")

    move(cloud, server)
    cloud.owner.compute.shelve_server(server)
    cloud.settled(server, "SHELVED_OFFLOADED", 900)
    cloud.owner.compute.unshelve_server(server)

    cloud.settled(server, "ACTIVE", 900)
    assert cloud.in_guest(server, "echo room >/left; md5sum /data-*") == before
    assert len(before.splitlines()) == 3


@pytest.mark.slow
@both
def test_the_first_releases_agent_still_does_all_that_it_did(cloud, make, release, kind):
    zone, compute = make.zone(), cloud.owner.compute
    make.cleanup.enter_context(release.agent("host-1"))
    make.host(zone, "host-1")
    server = kind.start(make, zone, COUNT_BOOTS)
    cloud.console_with(server, "boot 1", 120)
    for act, status in (
        (compute.pause_server, "PAUSED"),
        (compute.unpause_server, "ACTIVE"),
        (compute.suspend_server, "SUSPENDED"),
        (compute.resume_server, "ACTIVE"),
        (compute.shelve_server, "SHELVED_OFFLOADED"),
        (compute.unshelve_server, "ACTIVE"),
    ):
        act(server)
        cloud.settled(server, status, 300)
    cloud.console_with(server, "boot 2", 120)
    image = compute.create_server_image(server, unique("copy"), wait=True, timeout=600)
    cloud.owner.image.delete_image(image.id)

    make.host(zone, "host-2")
    make.cleanup.callback(make.delete_server, server)
    for boot in (3, 4):
        move(cloud, server)
        assert f"owner 1234:567, boot {boot}" in cloud.console_with(server, "boot ", 120)
    assert cloud.machine_of(server) == "host-1"


@pytest.mark.slow
def test_volumes_keep_working_through_the_upgrade_of_their_agent(cloud, make, vols, tmp_path):
    make.with_ports, zone = False, make.zone()
    release, idle = Release(cloud, tmp_path, WITH_VOLUMES), vols.new(mount="/idle")
    script = volumes.WRITER.format(folder="/data")
    with release.agent("host-1"):
        host = make.host(zone, "host-1")
        disks = [volumes.mapping(vols.new(mount="/data"))]
        container = make.running(zone, script=script, block_device_mapping=disks)
        vols.attach(container, idle)
        cloud.exec(container, "echo kept >/idle/file")
        disks = [volumes.mapping(vols.new())]
        mount = "mkfs.ext4 -q /dev/vdc; mkdir /data; mount /dev/vdc /data"
        vm = VM.start(make, zone, f"{mount}\n{script}", block_device_mapping=disks)
        for each in (container, vm):
            volumes.goes_on(cloud, each, 240)
    until(lambda: cloud.agent_status("host-1")["agent"] == "connected")

    # Their clients have to dial again.
    cloud.run("restart", "--kill", "nested-gateway")
    cloud.host_with(host, "READY")

    for each in (container, vm):
        until(lambda server=each: volumes.answers(cloud, server), 120)
        volumes.goes_on(cloud, each)
    vols.detach(container, idle)
    vols.attach(container, idle)
    assert cloud.exec(container, "cat /idle/file") == "kept\n"
    confirmed = volumes.written(cloud, container)
    cloud.owner.compute.reboot_server(container, "HARD")
    volumes.goes_on(cloud, cloud.settled(container, "ACTIVE"))
    volumes.check_records(cloud, container, "/data", confirmed)
