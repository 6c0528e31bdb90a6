"""From each earlier release to this one, with servers running, and with agents of both."""

import pytest

from tests.functional import networks, trees, volumes
from tests.functional.guests import CONTAINER, COUNT_BOOTS, VM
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


def upgraded(cloud, host):
    until(lambda: not cloud.host(host).agent_lacks, 120)
    cloud.host_with(host, "READY")


def processes(cloud):
    """Of the guests on the first host."""
    return cloud.on("host-1", "pgrep", "--exact", "init|qemu-system-x86")


def reboot_and_move(cloud, make, zone, servers):
    """Each has booted once, and counts its boots."""
    for server in servers:
        cloud.owner.compute.reboot_server(server, "HARD")
        cloud.console_with(server, "boot 2", 120)
        cloud.settled(server, "ACTIVE")
    other = make.host(zone, "host-2")
    for server in servers:
        make.cleanup.callback(make.delete_server, server)
        move(cloud, server)
        assert "owner 1234:567, boot 3" in cloud.console_with(server, "boot ", 120)
        assert cloud.server(server).compute_host == other.compute_host


@pytest.mark.parametrize("with_vm", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_servers_of_the_first_release_run_through_the_upgrade_and_move_whole(
    cloud, make, release, with_vm
):
    with release.agent("host-1"):
        with release.services():
            zone = make.zone()
            host = make.host(zone, "host-1")
            container = make.running(zone, script=COUNT_BOOTS)
            servers = [container, *(VM.start(make, zone, COUNT_BOOTS) for _ in range(with_vm))]
            for each in servers:
                cloud.console_with(each, "boot 1", 120)
            # An overlay cannot rename a folder of its image.
            cloud.in_guest(container, "rmdir /root; echo mine >/etc/hostname")
            # Nor does it let anyone make a whiteout.
            trees.of_server(cloud, container, "grow", 5, 0)
            running, before = processes(cloud), trees.of_server(cloud, container)
        cloud.host_with(host, reason="AgentTooOld")
        until(lambda: "Upgrade the agent" in cloud.agent_status("host-1")["agent"])
    upgraded(cloud, host)

    assert processes(cloud) == running
    cloud.run("exec", "--", "busybox", "ping", "-c1", "-W5", networks.address(container))
    image = cloud.owner.compute.create_server_image(container, unique("copy"), wait=True)
    make.cleanup.callback(cloud.owner.image.delete_image, image.id)
    reboot_and_move(cloud, make, zone, servers)
    after = trees.of_server(cloud, container)
    # The first release wrote no /etc/hosts.
    assert trees.differences(before, after).keys() == {"b'/boots'", "b'/etc'", "b'/etc/hosts'"}
    cloud.in_guest(container, "mv /etc /renamed; mv /renamed /etc")


@pytest.mark.slow
def test_a_container_that_outgrew_its_flavor_under_the_first_release_moves_and_is_unshelved(
    cloud, make, release
):
    write = "yes | head -c 750000000 >/data-$RANDOM$RANDOM; sync"
    with release.agent("host-1"), release.agent("host-2"), release.services():
        zone = make.zone()
        hosts = [make.host(zone, machine) for machine in ("host-1", "host-2")]
        server = make.running(zone, networks="none")
        for _ in range(2):
            cloud.in_guest(server, write)
            move(cloud, server)
        cloud.in_guest(server, write)
    for host in hosts:
        upgraded(cloud, host)
    before = cloud.in_guest(server, "md5sum /data-*")

    move(cloud, server)
    cloud.owner.compute.shelve_server(server)
    cloud.settled(server, "SHELVED_OFFLOADED", 900)
    cloud.owner.compute.unshelve_server(server)

    cloud.settled(server, "ACTIVE", 900)
    assert cloud.in_guest(server, "echo room >/left; md5sum /data-*") == before
    assert len(before.splitlines()) == 3


@pytest.mark.slow
def test_the_previous_releases_agent_serves_on_and_is_upgraded_under_its_servers(
    cloud, make, tmp_path
):
    zone, compute = make.zone(), cloud.owner.compute
    with Release(cloud, tmp_path, WITH_VOLUMES).agent("host-1"):
        host = make.host(zone, "host-1")
        servers = [kind.start(make, zone, COUNT_BOOTS) for kind in (CONTAINER, VM)]
        for server in servers:
            cloud.console_with(server, "boot 1", 120)
            for act, status in (
                (compute.pause_server, "PAUSED"),
                (compute.unpause_server, "ACTIVE"),
                (compute.suspend_server, "SUSPENDED"),
                (compute.resume_server, "ACTIVE"),
            ):
                act(server)
                cloud.settled(server, status, 300)
            image = compute.create_server_image(server, unique("copy"), wait=True, timeout=600)
            cloud.owner.image.delete_image(image.id)
        running = processes(cloud)
    upgraded(cloud, host)

    assert processes(cloud) == running
    reboot_and_move(cloud, make, zone, servers)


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
