"""How a container's volumes are mounted, and what becomes of its writes. It needs --volumes."""

import pytest

from tests.functional import archives, volumes
from tests.functional.harness import until
from tests.functional.volumes import mapping

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("host")]

FILLED = """
    mkdir -p root/srv/db root/empty; echo seed >root/srv/db/file; ln -s file root/srv/db/link
    chown -hR 70:71 root/srv/db root/empty; chmod 2750 root/srv/db; chmod 1777 root/empty
    layered --config.workingdir /srv/db --config.cmd sleep --config.cmd 9999
"""
LISTING = "stat -c '%n %u:%g %a' . *; cat link"
SEEDED = ". 70:71 2750\nfile 70:71 644\nlink 70:71 777\nseed\n"


@pytest.fixture(autouse=True)
def _no_ports(make):
    make.with_ports = False


@pytest.fixture(scope="module")
def filled(cloud, make_for_module, tmp_path_factory):
    archive = archives.built(cloud, tmp_path_factory.mktemp("filled"), FILLED)
    return make_for_module.image(archive, hw_vm_mode="exe", os_shutdown_timeout="1")


def kill_helper(cloud, server, name):
    files = f"/run/nova-nested-agent/servers/{server.id}/volume-*/{name}.process"
    cloud.on("host-1", "sh", "-ec", f'kill -KILL $(cut -d " " -f 1 {files})')


@pytest.mark.in_ci
def test_a_process_starts_on_its_volume_which_has_the_images_files(cloud, make, vols, zone, filled):
    disks = [mapping(vols.new(mount=each)) for each in ("/srv/db", "/empty")]
    config = "command: [sh, -c, 'echo start >>log; sync; sleep 9999']"
    server = make.running(zone, image=filled, config=config, block_device_mapping=disks)
    until(lambda: cloud.exec(server, "cat /srv/db/log", ok=None) == "start\n", 10)

    assert cloud.exec(server, f"rm log; {LISTING}") == SEEDED
    assert cloud.exec(server, "stat -c '%u:%g %a' /empty; ls -A /empty") == "70:71 1777\n"

    cloud.exec(server, "echo changed >file")
    cloud.owner.compute.rebuild_server(server, cloud.admin.image.find_image(filled).id)
    cloud.settled(server, "ACTIVE")
    assert cloud.exec(server, "cat /proc/1/cwd/file") == "changed\n"


def test_the_first_program_is_looked_up_on_the_volume(cloud, make, vols, zone, tmp_path):
    stale = archives.member("app/run", content=b"#!/missing\n")
    image = make.image(archives.busybox_with(cloud, tmp_path / "image", stale), hw_vm_mode="exe")
    volume, writer = vols.new(mount="/app"), make.running(zone)
    vols.attach(writer, volume)
    cloud.exec(writer, r"printf '#!/bin/sh\necho mine; sleep 999' >/app/run; chmod +x /app/run")
    vols.detach(writer, volume)

    disks = [mapping(volume)]
    server = make.running(
        zone, image=image, config="command: [/app/run]", block_device_mapping=disks
    )

    cloud.console_with(server, "mine")


def test_no_attach_hides_live_data(cloud, make, vols, zone, filled):
    inner, outer = vols.new(mount="/srv/db"), vols.new(mount="/srv")
    server = make.running(zone, image=filled)

    def is_refused(volume, words):
        vols.attach(server, volume, ends="available")
        until(lambda: words in cloud.errors(server), 10)

    is_refused(inner, "A process uses /srv/db")
    make.delete_server(server)
    server = make.running(zone, image=filled, config="workdir: /")
    vols.attach(server, inner)
    assert cloud.exec(server, f"cd /srv/db; {LISTING}; echo live >file") == SEEDED

    is_refused(outer, "would hide the mount at /srv/db")
    is_refused(vols.new(mount="/srv/db"), "Another disk of the server is at /srv/db")
    assert cloud.exec(server, "cat /srv/db/file") == "live\n"
    vols.detach(server, inner)
    cloud.exec(server, "mkdir /busy; echo live >/busy/file")
    cloud.owner.block_storage.set_volume_metadata(inner, **{"nested:mount": "/busy"})
    is_refused(inner, "would hide the files in /busy")

    cloud.owner.block_storage.set_volume_metadata(inner, **{"nested:mount": "/srv/db"})
    vols.attach(server, inner)
    cloud.owner.compute.stop_server(server)
    vols.attach(cloud.settled(server, "SHUTOFF"), outer)
    cloud.owner.compute.start_server(server)
    assert cloud.exec(cloud.settled(server, "ACTIVE"), "cat /srv/db/file") == "live\n"
    vols.detach(server, inner)
    vols.detach(server, outer)


def test_a_write_to_the_place_of_a_detached_volume_fails(cloud, make, vols, zone):
    volume = vols.new(mount="/data")
    server = make.running(zone, block_device_mapping=[mapping(volume)])
    cloud.exec(server, "echo kept >/data/file")

    vols.detach(server, volume)

    assert "Read-only" in cloud.exec(server, "echo lost >/data/file", ok=False)
    vols.attach(server, volume)
    assert cloud.exec(server, "echo more >>/data/file; cat /data/file") == "kept\nmore\n"


def test_a_volume_that_another_mount_holds_stays_at_its_place(cloud, make, vols, zone):
    volume = vols.new(mount="/data")
    server = make.running(zone, block_device_mapping=[mapping(volume)])
    cloud.exec(server, "echo kept >/data/file; mkdir /other; mount --bind /data /other")

    vols.detach(server, volume, ends="in-use")

    until(lambda: "The volume is in use" in cloud.errors(server))
    assert cloud.exec(server, "echo more >>/data/file; cat /other/file") == "kept\nmore\n"


def test_a_filesystem_that_has_grown_has_no_lost_and_found(cloud, make, vols, zone):
    volume = vols.new(mount="/data")
    server = make.running(zone, block_device_mapping=[mapping(volume)])
    vols.detach(server, volume)
    cloud.owner.block_storage.extend_volume(volume, 2)

    vols.attach(server, vols.wait(volume, "available"))

    assert cloud.exec(server, "ls -A /data") == ""


def test_a_volume_grows_under_a_container_that_runs(cloud, make, vols, zone):
    """On a VM, since the kernel lets no test host that is a container grow a mounted filesystem."""
    upper, volume = volumes.zone_on_a_vm(make, zone), vols.new(mount="/data")
    script = f"cd /data; (while sleep 1; do stat -f -c '%b blocks' .; done) &\n{volumes.WRITER}"
    server = cloud.settled(
        make.request_server(
            upper, script=script.format(folder="/data"), block_device_mapping=[mapping(volume)]
        ),
        seconds=600,
    )
    assert server.status == "ACTIVE", server.fault
    cloud.console_with(server, "wrote 2", 120)

    vols.extend(volume, 3)

    def gib():
        sizes = [each for each in cloud.console(server).splitlines() if each.endswith(" blocks")]
        return int(sizes[-1].split()[0]) * 4096 / 2**30

    until(lambda: gib() > 2.8, 120)
    volumes.goes_on(cloud, server)
    assert cloud.console(server).count("is up as PID 1") == 1


def test_an_image_of_a_running_container_has_its_last_write(cloud, make, vols, zone):
    busybox, diskless = cloud.admin.image.find_image("busybox"), make.flavor(disk=0)
    root = mapping(vols.new(image=busybox.name), boot=True)
    server = make.running(zone, image=None, flavor=diskless, block_device_mapping=[root])
    cloud.exec(server, "echo last >/file")

    image = cloud.owner.compute.create_server_image(server, f"of-{server.name}", wait=True)

    make.cleanup.callback(cloud.owner.image.delete_image, image.id)
    until(lambda: cloud.exec(server, "echo thawed", ok=None) == "thawed\n")
    (snapshot,) = cloud.owner.block_storage.snapshots(volume_id=root["uuid"])
    copy = mapping(vols.new(snapshot_id=snapshot.id), boot=True)
    restored = make.running(zone, image=None, flavor=diskless, block_device_mapping=[copy])
    assert cloud.exec(restored, "cat /file") == "last\n"


def test_a_block_that_is_zeroed_reads_as_zeros(cloud, make, vols, zone):
    volume = vols.new(mount="/data")
    make.running(zone, block_device_mapping=[mapping(volume)])
    vols.io(volume, "write -P 7 900M 1M")
    script = f"""
        loop=$(grep -l {volume.id} /sys/block/loop*/loop/backing_file | cut -d / -f 4)
        python3 -c "$0" /dev/$loop; sync /dev/$loop
    """
    punch = (
        "import ctypes, os, sys; long = ctypes.c_long; loop = os.open(sys.argv[1], os.O_RDWR); "
        "assert not ctypes.CDLL(None).fallocate(loop, 3, long(900 * 2**20 + 4096), long(4096))"
    )

    cloud.on("host-1", "sh", "-ec", script, punch)

    vols.io(volume, f"read -P 0 {900 * 2**20 + 4096} 4k")
    vols.io(volume, "read -P 7 900M 4k")


@pytest.mark.parametrize("helper", ["fuse", "client"])
def test_a_container_whose_volume_breaks_starts_again_and_says_why(cloud, make, vols, zone, helper):
    disks = [mapping(vols.new(mount="/data"))]
    server = make.running(zone, script="echo x >>/data/boots; sync", block_device_mapping=disks)
    until(lambda: cloud.exec(server, "cat /data/boots; sync", ok=None) == "x\n")

    kill_helper(cloud, server, helper)

    cloud.console_with(server, "has lost volume", 30)
    until(lambda: "restarted" in [e.action for e in cloud.owner.compute.server_actions(server)])
    until(lambda: cloud.in_guest(server, "cat /data/boots", ok=None) == "x\nx\n")


def test_a_detach_that_cannot_write_the_last_data_fails(cloud, make, vols, zone):
    volume = vols.new(mount="/data")
    server = make.running(zone, block_device_mapping=[mapping(volume)])
    cloud.exec(server, "echo unwritten >/data/file")
    # A paused container is not started again.
    cloud.owner.compute.pause_server(server)
    kill_helper(cloud, cloud.settled(server, "PAUSED"), "fuse")

    vols.detach(server, volume, ends="in-use")

    until(lambda: "may be lost" in cloud.errors(server))


def test_a_write_late_in_a_shutdown_reaches_the_volume(cloud, make, vols, zone, host):
    disks = [mapping(vols.new(mount="/data"))]
    server = make.running(zone, config=volumes.SLOW_TO_STOP, block_device_mapping=disks)
    cloud.console_with(server, "ready")

    with cloud.agent_down("host-1"):
        cloud.agent("host-1", "shutdown")

    until(lambda: cloud.in_guest(server, "cat /data/file", ok=None) == "last\n")
    assert [each.action for each in cloud.owner.compute.server_actions(server)] == ["create"]
