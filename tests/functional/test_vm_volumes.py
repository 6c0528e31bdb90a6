"""Cinder's volumes, on a real Ceph, in VMs. The lab needs --nested and --volumes."""

import pytest

from tests.functional import live, volumes
from tests.functional.guests import COUNT_BOOTS
from tests.functional.harness import is_gone, until
from tests.functional.volumes import mapping

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hosts")]

BOOT_SECONDS = 180
# Says what disks there are, whenever that changes.
WATCH = """
    cd /sys/block
    while sleep 1; do
        now=$(for d in vd[c-z]; do
            [ -e $d ] && echo "$d=$(cat $d/serial):$(cat $d/size):$(cat $d/ro)"
        done)
        [ "$now" = "$last" ] || echo disks: $now.
        last=$now
    done
"""


@pytest.fixture(scope="module")
def hosts(make_for_module, zone):
    return {each: make_for_module.host(zone, each) for each in ("host-1", "host-2")}


@pytest.fixture
def boot(make, zone):
    make.with_ports = False

    def booted(script, image="debian-vm", **fields):
        fields.setdefault("flavor", make.flavor(ram=256, disk=2))
        return make.running(zone, image=image, script=script, **fields)

    return booted


def disk(name, volume, gib=1, read_only=False):
    return f"{name}={volume.id[:20]}:{gib * 2**21}:{int(read_only)}"


@pytest.mark.in_ci
def test_volumes_come_grow_and_go_while_a_vm_runs(cloud, vols, boot):
    first, second, cinder = vols.new(), vols.new(), cloud.owner.block_storage
    vols.io(first, "write -P 7 0 8M")
    cinder.set_volume_readonly(second, True)
    script = f"""
        head -c 1048576 /dev/zero | tr '\\0' A | dd of=/dev/vdc bs=1M seek=16 conv=fsync
        blkdiscard -f --length 4MiB /dev/vdc
        grep -o '"devices.*]}}]' /run/config-drive/openstack/latest/meta_data.json
        ls -d /sys/bus/pci/devices/*/virtio*/block/vdc
        {WATCH}
    """
    server = boot(script, block_device_mapping=[mapping(first, tag="logs", device_name="/dev/sdx")])

    log = cloud.console_with(server, f"disks: {disk('vdc', first)}.", BOOT_SECONDS)
    assert all(each in log for each in ('"0000:01:07.0"', '["logs"]', "/0000:01:07.0/virtio"))
    for check in ("read -P 65 16M 1M", "read -P 0 0 4M", "read -P 7 4M 4M"):
        vols.io(first, check)

    assert vols.attach(server, second, tag="input").device == "/dev/vdd"
    cloud.console_with(server, f"{disk('vdd', second, read_only=True)}.")
    vols.extend(first, 2)
    cloud.console_with(server, disk("vdc", first, gib=2))

    cloud.owner.compute.suspend_server(server)
    cloud.settled(server, "SUSPENDED")
    cloud.owner.compute.resume_server(server)
    cloud.settled(server, "ACTIVE")
    vols.detach(server, first)
    cloud.console_with(server, f"disks: {disk('vdd', second, read_only=True)}.")
    assert vols.exports(first) == []


def test_a_vm_boots_from_a_volume_is_drained_and_its_snapshot_boots(cloud, make, vols, boot, hosts):
    volume = vols.new(image="debian-vm", size=2)
    script = COUNT_BOOTS + volumes.WRITER.format(folder="")
    on_volume = {"image": None, "flavor": make.flavor(ram=256, disk=0)}
    server = boot(script, block_device_mapping=[mapping(volume, boot=True)], **on_volume)
    cloud.console_with(server, "wrote 3", BOOT_SECONDS)
    cloud.run("restart", "--kill", "nested-compute")
    source = hosts[cloud.machine_of(server)]
    until(lambda: vols.exports(volume), 120)
    cloud.host_with(source, "READY")
    volumes.goes_on(cloud, server)
    confirmed = volumes.written(cloud, server)

    cloud.openstack("owner", "nested", "host", "drain", "--wait", source.id)

    cloud.owner.nested_compute.update_host(source, disabled=False)
    cloud.host_with(source, "READY")
    assert cloud.settled(server, "ACTIVE").compute_host != source.compute_host
    assert "boot" not in cloud.console_with(server, "wrote ")
    live.migrate_cold(cloud, server)
    log = cloud.console_with(server, "wrote ", BOOT_SECONDS)
    assert "boot 2" in log
    assert int(log.partition("wrote ")[2].split()[0]) > confirmed

    snapshot = cloud.owner.block_storage.create_snapshot(volume_id=volume.id, force=True)
    cloud.owner.block_storage.wait_for_status(snapshot, "available")
    root = mapping(snapshot, "snapshot", boot=True, volume_size=2, delete_on_termination=True)
    copy = boot(COUNT_BOOTS, block_device_mapping=[root], **on_volume)
    cloud.console_with(copy, "boot 3", BOOT_SECONDS)
    make.delete_server(copy)
    until(lambda: is_gone(cloud.admin.block_storage.get_volume, copy.attached_volumes[0]["id"]))


def test_a_flavors_ephemeral_disk_and_swap_are_there_and_move(cloud, make, vols, boot):
    script = """
        mkdir -p /mnt; mount LABEL=ephemeral0 /mnt && echo x >>/mnt/boots && sync
        swapon LABEL=swap; cat /proc/swaps; grep /mnt /proc/mounts; echo "boot $(wc -l </mnt/boots)"
    """
    server = boot(script, flavor=make.flavor(ram=256, disk=2, ephemeral=1, swap=64))

    log = cloud.console_with(server, "boot 1", BOOT_SECONDS)
    assert "/dev/vdc /mnt ext4" in log
    assert "/dev/vdd" in log
    assert vols.attach(server, vols.new()).device == "/dev/vde"

    cloud.admin.compute.migrate_server(server)
    cloud.console_with(cloud.settled(server, "VERIFY_RESIZE"), "boot 2", BOOT_SECONDS)
