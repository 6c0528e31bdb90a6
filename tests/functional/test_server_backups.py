"""Backups in the real Glance and Cinder. The lab needs --nested and --volumes."""

import gzip
import json

import pytest

from tests.functional import guests
from tests.functional.harness import is_gone, unique, until
from tests.functional.volumes import mapping
from tests.unit import layered_images

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("host")]

# As it first starts, it says what it finds. Then it writes each number to three disks in turn.
COUNT = """env: {SECRET: hunter2}
command:
  - sh
  - -c
  - |
    set -- /data /mnt/ephemeral0 ""
    echo found $SECRET $(cat $1/n $2/n /n) $(stat -c %u $1/own $2/own /own).
    for folder; do touch $folder/own; chown 70 $folder/own; done
    trap exit TERM; n=0
    while n=$((n+1)); do
      for folder; do echo $n >$folder/new; mv $folder/new $folder/n; done
      sleep 0.1
    done
"""
# vdc is the ephemeral disk, and vdd the volume.
VM_DISKS = """
    mkdir -p /e; mount /dev/vdc /e
    echo found $(cat /mark /e/mark) $(head -c 6 /dev/vdd | tr -d '\\0').
    echo root >/mark; echo ephemeral >/e/mark; echo volume >/dev/vdd; sync; echo written
"""


def nested(cloud, *words):
    return json.loads(cloud.openstack("owner", "nested", "backup", *words, "-f", "json"))


def adopt(cloud, make, server):
    """Have the server's backups deleted after the test, and check that nothing is left of them."""
    ours = cloud.owner.nested_compute

    @make.cleanup.callback
    def delete():
        for each in ours.backups(server_id=server.id):
            ours.delete_backup(each, ignore_missing=True)
        until(lambda: not list(ours.backups(server_id=server.id)), 120)
        assert not [e for e in cloud.owner.image.images() if e.name.startswith("nested-backup")]


def finished(fetch, status):
    seen = until(lambda: (each := fetch()).status in (status, "ERROR") and each, 300)
    assert seen.status == status, seen
    return seen


def restored(cloud, make, vols, restore):
    server = cloud.admin.compute.get_server(restore["server_id"])
    make.cleanup.callback(make.delete_server, server)
    for each in server.attached_volumes:
        vols.adopt(each)
    return server


def test_a_schedules_backup_outlives_a_container_and_its_volume(cloud, make, vols, nets, zone):
    group = nets.create("security_group", name=unique("group"))
    volume, ours = vols.new(mount="/data"), cloud.owner.nested_compute
    old = make.running(
        zone,
        flavor=make.flavor(ephemeral=1),
        config=COUNT,
        block_device_mapping=[mapping(volume)],
        security_groups=[{"name": group.id}],
        metadata={"team": "a"},
    )
    adopt(cloud, make, old)
    before = int(until(lambda: cloud.exec(old, "cat /n 2>/dev/null || true")))

    schedule = nested(
        cloud, "schedule", "create", unique("daily"), "--server", old.name, "--keep", "1"
    )
    make.cleanup.callback(ours.delete_backup_schedule, schedule["id"], ignore_missing=True)
    (backup,) = until(lambda: list(ours.backups(server_id=old.id)))
    backup = finished(lambda: ours.get_backup(backup.id), "AVAILABLE")
    print(backup.paused_ms, backup.parts)

    assert ours.get_backup_schedule(schedule["id"]).status == "READY"
    for image in (cloud.admin.image.get_image(each["image_id"]) for each in backup.parts):
        assert (image.owner, image.visibility) == (old.project_id, "private")
    ours.delete_backup_schedule(schedule["id"])
    make.delete_server(old)
    until(lambda: not list(cloud.owner.block_storage.snapshots(volume_id=volume.id)))
    cloud.owner.block_storage.delete_volume(vols.wait(volume, "available"))

    new = restored(cloud, make, vols, nested(cloud, "restore", backup.name, "--wait"))

    found = cloud.console_with(new, "70 70 70.").partition("found hunter2 ")[2].split()
    on_volume, on_ephemeral, on_root = map(int, found[:3])
    assert on_volume >= on_ephemeral >= on_root >= max(on_volume - 1, before)
    assert (new.name, new.metadata, new.flavor.ephemeral) == (old.name, {"team": "a"}, 1)
    assert new.security_groups == [{"name": group.name}]

    cloud.openstack("owner", "nested", "backup", "delete", backup.id, "--wait")
    cloud.owner.compute.reboot_server(new.id, "HARD")
    until(lambda: cloud.console(new).count("70 70 70.") == 2, 120)
    assert is_gone(ours.get_backup_schedule, schedule["id"])


def test_an_application_keeps_its_images_settings_and_its_ports(
    cloud, make, vols, nets, zone, tmp_path
):
    layer = gzip.decompress((cloud.lab.run / "busybox.tar.gz").read_bytes())
    settings = {
        "Entrypoint": ["sh", "-c", "echo from $ORIGIN; trap exit TERM; sleep 9999 & wait"],
        "Env": ["ORIGIN=the-image"],
        "Volumes": {"/kept": {}},
        "Healthcheck": {"Test": ["CMD", "test", "-e", "/kept/row"], "Interval": 10**9},
    }
    archive = layered_images.write(tmp_path / "image", "docker", layer, **settings)
    image, ours = make.image(archive, hw_vm_mode="exe"), cloud.owner.nested_compute
    pair = {"ip_address": "192.0.2.200"}
    fields = {"network_id": cloud.network.id, "security_group_ids": []}
    port = nets.create("port", allowed_address_pairs=[pair], **fields)
    old = make.running(zone, image=image, networks=[{"port": port.id}])
    adopt(cloud, make, old)
    cloud.exec(old, "mkdir -p /kept; echo row >/kept/row")
    backup = ours.create_backup(old)
    finished(lambda: ours.get_backup(backup.id), "AVAILABLE")

    restore = ours.restore_backup(backup, name=unique("copy"))
    done = finished(lambda: ours.get_restore(restore.id), "DONE")

    (made,) = cloud.owner.network.ports(device_id=done.server_id)
    make.cleanup.callback(cloud.owner.network.delete_port, made.id)
    new = restored(cloud, make, vols, done)
    assert made.security_group_ids == []
    assert made.allowed_address_pairs == [pair | {"mac_address": made.mac_address}]
    cloud.console_with(new, "from the-image")
    until(lambda: [each.health for each in ours.servers(name=new.name)] == ["healthy"])
    ours.wait_for_update(ours.update_server(new, image=cloud.owner.image.find_image(image)))
    assert cloud.exec(new, "cat /kept/row") == "row\n"


def test_a_container_with_a_root_volume(cloud, make, vols, zone):
    make.with_ports = False
    root = mapping(vols.new(image="busybox"), boot=True)
    old = make.running(zone, image=None, flavor=make.flavor(disk=0), block_device_mapping=[root])
    adopt(cloud, make, old)
    cloud.exec(old, "echo last >/file")

    backup = nested(cloud, "create", old.id, "--wait")
    new = restored(cloud, make, vols, nested(cloud, "restore", backup["id"], "copy", "--wait"))

    shown = cloud.openstack("owner", "nested", "server", "show", old.id, "-f", "json")
    assert json.loads(shown)["last_good_backup_at"] == backup["taken_at"]
    assert (new.name, cloud.exec(new, "cat /file")) == ("copy", "last\n")


def test_a_vm_with_an_ephemeral_disk_and_a_volume(cloud, make, vols, zone):
    make.with_ports, flavor = False, make.flavor(ram=256, disk=2, ephemeral=1)
    old = guests.VM.start(
        make, zone, VM_DISKS, flavor=flavor, block_device_mapping=[mapping(vols.new())]
    )
    adopt(cloud, make, old)
    cloud.console_with(old, "written", 180)

    backup = nested(cloud, "create", old.id, "--wait")
    print(backup)
    make.delete_server(old)
    new = restored(cloud, make, vols, nested(cloud, "restore", backup["id"], "--wait"))

    cloud.console_with(new, "found root ephemeral volume.", 180)


def test_a_vm_that_is_paused_stays_so_and_its_firmware_is_restored(
    cloud, make, vols, zone, tmp_path
):
    make.with_ports, ours = False, cloud.owner.nested_compute
    image = make.image(guests.tiny_disk(tmp_path / "disk"), hw_firmware_type="uefi")
    specs = {"hw:tpm_version": "2.0", "hw:tpm_secret_security": "host"}
    old = make.running(zone, image=image, flavor=make.flavor(specs, ram=256))
    adopt(cloud, make, old)
    folder = cloud.state("host-1") / "servers"
    cloud.owner.compute.pause_server(old.id)
    cloud.settled(old, "PAUSED")
    with (folder / old.id / "nvram-template").open("ab") as file:
        file.write(b"a mark")

    backup = ours.create_backup(old)
    finished(lambda: ours.get_backup(backup.id), "AVAILABLE")
    restore = ours.restore_backup(backup)
    new = restored(cloud, make, vols, finished(lambda: ours.get_restore(restore.id), "DONE"))

    assert (folder / new.id / "nvram-template").read_bytes().endswith(b"a mark")
    assert cloud.server(old).status == "PAUSED"
