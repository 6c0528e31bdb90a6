"""Cinder's volumes, on a real Ceph, in containers. The lab needs --volumes."""

import json

import pytest
from openstack import exceptions

from tests.functional import guards, volumes
from tests.functional.guests import COUNT_BOOTS
from tests.functional.harness import is_gone, until
from tests.functional.volumes import mapping

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hosts")]

APPLICATION = "user: '70:71'\ncommand: [sleep, '9999']"


@pytest.fixture(scope="module")
def hosts(make_for_module, zone):
    return {each: make_for_module.host(zone, each) for each in ("host-1", "host-2")}


@pytest.fixture(autouse=True)
def _no_ports(make):
    make.with_ports = False


@pytest.mark.in_ci
def test_a_blank_volume_is_mounted_and_goes_to_another_container_with_its_owners(
    cloud, make, vols, zone
):
    volume, first = vols.new(), make.running(zone)
    place = f"/mnt/volumes/{volume.id}"

    assert vols.attach(first, volume).device == "/dev/vdc"

    assert cloud.exec(first, f"ls -A {place}; stat -c %u:%g {place}") == "0:0\n"
    cloud.exec(first, f"cd {place}; echo kept >file; chown 1234:567 file")
    vols.detach(first, volume)
    assert vols.exports(volume) == []
    assert cloud.exec(first, f"ls -A {place}") == ""

    cloud.owner.block_storage.set_volume_metadata(volume, **{"nested:mount": "/srv/my data"})
    second = make.running(zone, block_device_mapping=[mapping(volume, tag="data")])
    assert (
        cloud.exec(second, "cd '/srv/my data'; stat -c %u:%g file; cat file") == "1234:567\nkept\n"
    )
    drive = json.loads(cloud.exec(second, "cat /config-drive/openstack/latest/meta_data.json"))
    assert [(d["serial"], d["tags"]) for d in drive["devices"]] == [(volume.id, ["data"])]
    machine = cloud.machine_of(second)
    make.delete_server(second)
    vols.wait(volume, "available")
    assert vols.exports(volume) == []
    assert not [each for each in cloud.host_contents(machine) if "volume" in each]


def test_a_new_filesystem_belongs_to_the_applications_user(cloud, make, vols, zone):
    blank = mapping(None, "blank", volume_size=1, delete_on_termination=True)
    server = make.running(zone, config=APPLICATION, block_device_mapping=[blank])
    (volume_id,) = (each["id"] for each in server.attached_volumes)

    assert cloud.exec(server, "cd /mnt/volumes/*; touch file; stat -c %u:%g .") == "70:71\n"

    make.delete_server(server)
    until(lambda: is_gone(cloud.admin.block_storage.get_volume, volume_id))


def test_a_volume_with_one_byte_of_data_is_never_formatted(cloud, make, vols, zone):
    volume, server = vols.new(), make.running(zone)
    vols.io(volume, "write -P 7 900M 1")

    vols.attach(server, volume, ends="available")

    until(lambda: "holds unknown data, and was left as it is" in cloud.errors(server))
    vols.io(volume, "read -P 7 900M 1")
    vols.io(volume, "read -P 0 0 4M")
    assert vols.exports(volume) == []


def test_a_volume_that_is_in_use_stays_attached(cloud, make, vols, zone):
    volume = vols.new(mount="/data")
    script = "cd /data; echo there; sleep 9999"
    server = make.running(zone, script=script, block_device_mapping=[mapping(volume)])
    cloud.console_with(server, "there")

    vols.detach(server, volume, ends="in-use")

    until(lambda: "The volume is in use at /data" in cloud.errors(server))
    cloud.exec(server, "echo kept >/data/file; sync")
    cloud.owner.compute.stop_server(server)
    cloud.settled(server, "SHUTOFF")
    vols.detach(server, volume)
    cloud.owner.compute.start_server(server)
    cloud.settled(server, "ACTIVE")
    assert cloud.exec(server, "ls -A /data") == ""


def test_a_read_only_volume_is_mounted_so_and_a_larger_one_grows(cloud, make, vols, zone):
    volume, server = vols.new(mount="/data"), make.running(zone)
    vols.attach(server, volume)
    cloud.exec(server, "echo kept >/data/file")
    vols.detach(server, volume)
    cloud.owner.block_storage.extend_volume(volume, 2)
    vols.wait(volume, "available")

    vols.attach(server, volume)
    assert int(cloud.exec(server, "stat -f -c %b /data")) * 4096 > 1.8 * 2**30
    vols.detach(server, volume)
    cloud.owner.block_storage.set_volume_readonly(volume, True)
    vols.attach(server, volume)

    assert cloud.exec(server, "cat /data/file") == "kept\n"
    assert "Read-only" in cloud.exec(server, "mount -o remount,rw /data || :; : >/data/x", ok=False)


def test_another_projects_volume_is_mounted_only_where_the_owner_allows(cloud, make, vols, zone):
    make.member(zone)
    volume, server = vols.new("other", "/data"), make.running(zone, who="other")

    vols.attach(server, volume, "other", ends="available")

    until(lambda: "mount_foreign_volumes" in cloud.errors(server, "other"))
    vols.io(volume, "read -P 0 0 4M")
    with volumes.allowing_foreign_volumes(cloud, cloud.machine_of(server)):
        vols.attach(server, volume, "other")
        cloud.exec(server, "touch /data/file", who="other")


def test_what_is_not_supported_is_refused_before_anything_changes(cloud, make, vols, zone):
    shared, barred = vols.type(multiattach="<is> True"), vols.type("barred")
    server = make.running(zone)
    for fields, words in (
        ({"volume_type": shared}, "multiattach"),
        ({"volume_type": barred}, "bars this volume type"),
        ({"mount": "/proc/x"}, "absolute path, outside /proc"),
    ):
        volume = vols.new(**fields)
        with pytest.raises(exceptions.HttpException, match=words):
            vols.attach(server, volume)
        assert vols.status(volume) == "available"

    assert not cloud.server(server).attached_volumes
    vols.attach(server, attached := vols.new())
    path = f"/servers/{server.id}/os-volume_attachments/{attached.id}"
    swap = cloud.admin.compute.put(path, json={"volumeAttachment": {"volumeId": volume.id}})
    assert "Detach it first" in swap.text
    blank = mapping(None, "blank", volume_size=1, volume_type=barred)
    assert (
        "bars this volume type" in make.server(zone, block_device_mapping=[blank]).fault["message"]
    )


def test_a_link_in_the_mount_point_is_not_followed(cloud, make, vols, zone):
    volume, server = vols.new(mount="/link/data"), make.running(zone)
    cloud.exec(server, "ln -s /tmp /link")

    vols.attach(server, volume, ends="available")

    until(lambda: "no link in its path" in cloud.errors(server))
    assert "data" not in cloud.exec(server, "ls /tmp")


def test_volumes_and_ephemeral_disks_follow_the_server(cloud, make, vols, zone):
    compute, volume = cloud.admin.compute, vols.new(mount="/data")
    small, large = make.flavor(ephemeral=1, swap=32), make.flavor(ephemeral=2, ram=96)
    server = make.running(zone, flavor=small, block_device_mapping=[mapping(volume)])
    cloud.exec(server, "echo x >/data/file; echo x >/mnt/ephemeral0/file")
    limit = "cat /sys/fs/cgroup/memory/memory.memsw.limit_in_bytes /sys/fs/cgroup/memory.swap.max"
    assert {str(96 * 2**20), str(32 * 2**20)} & set(cloud.exec(server, limit, ok=None).split())
    count = 1

    def then(status="ACTIVE", folders=("/data", "/mnt/ephemeral0")):
        nonlocal count
        cloud.settled(server, status)
        for folder in folders:
            assert (
                cloud.in_guest(server, f"cat {folder}/file; echo x >>{folder}/file")
                == "x\n" * count
            )
        count += 1
        assert (vols.status(volume), len(vols.exports(volume))) == ("in-use", 1)

    compute.reboot_server(server, "HARD")
    then()
    compute.migrate_server(server)
    then("VERIFY_RESIZE", ["/data"])
    assert cloud.in_guest(server, "cat /mnt/ephemeral0/file") == "x\nx\n"
    compute.revert_server_resize(server)
    cloud.settled(server, "ACTIVE")
    cloud.in_guest(server, "echo x >>/mnt/ephemeral0/file")
    compute.resize_server(server, compute.find_flavor(large).id)
    cloud.settled(server, "VERIFY_RESIZE")
    compute.confirm_server_resize(server)
    then()
    # Nova's mapping keeps the size that the disk was made with, as under libvirt.
    assert int(cloud.exec(server, "stat -f -c %b /mnt/ephemeral0")) * 4096 < 2**30
    compute.rescue_server(server)
    then("RESCUE")
    compute.unrescue_server(server)
    then()
    compute.rebuild_server(server, cloud.admin.image.find_image("busybox").id)
    then(folders=["/data"])
    cloud.owner.compute.shelve_server(server)
    cloud.settled(server, "SHELVED_OFFLOADED")
    assert vols.exports(volume) == []
    cloud.owner.compute.unshelve_server(server)
    then(folders=["/data"])


def test_a_root_volume_moves_without_a_copy_and_outlives_its_host(cloud, make, vols, zone, hosts):
    image, compute = cloud.admin.image.find_image("busybox"), cloud.admin.compute
    root = mapping(image, "image", boot=True, volume_size=1, delete_on_termination=True)
    server = make.running(
        zone,
        image=None,
        flavor=make.flavor(disk=0),
        script=COUNT_BOOTS,
        block_device_mapping=[root],
    )
    cloud.console_with(server, "owner 1234:567, boot 1")
    exports = cloud.calls_to_hosts("BeginExport")

    compute.migrate_server(server)
    cloud.settled(server, "VERIFY_RESIZE")
    compute.confirm_server_resize(server)
    cloud.console_with(cloud.settled(server, "ACTIVE"), "owner 1234:567, boot 2")
    assert cloud.calls_to_hosts("BeginExport") == exports

    machine = cloud.machine_of(server)
    with cloud.stopped(machine):
        cloud.host_with(hosts[machine], "UNAVAILABLE")
        cloud.openstack("owner", "nested", "host", "evacuate", "--wait", hosts[machine].id)
        cloud.console_with(cloud.settled(server, "ACTIVE"), "owner 1234:567, boot 3")
    until(lambda: not (cloud.state(machine) / "servers" / server.id).exists(), 120)
    cloud.owner.nested_compute.update_host(hosts[machine], disabled=False)
    cloud.host_with(hosts[machine], "READY")

    stable = {"hw_rescue_bus": "virtio", "hw_rescue_device": "disk"}
    rescuer = make.image(cloud.lab.run / "busybox.tar.gz", hw_vm_mode="exe", **stable)
    rescue = {"rescue": {"rescue_image_ref": cloud.admin.image.find_image(rescuer).id}}
    compute.post(f"/servers/{server.id}/action", json=rescue, microversion="2.87", raise_exc=True)
    cloud.settled(server, "RESCUE")
    assert cloud.in_guest(server, "wc -l </rescued/boots") == "3\n"
    compute.unrescue_server(server)
    cloud.settled(server, "ACTIVE")
    rebuild = {"rebuild": {"imageRef": image.id}}
    compute.post(f"/servers/{server.id}/action", json=rebuild, microversion="2.93", raise_exc=True)
    cloud.console_with(cloud.settled(server, "ACTIVE"), "boot 1")


def test_a_fault_on_the_way_only_stalls_writes(cloud, make, vols, zone):
    volume = vols.new(mount="/data")
    script = volumes.WRITER.format(folder="/data")
    server = make.running(zone, script=script, block_device_mapping=[mapping(volume)])
    machine = cloud.machine_of(server)
    cut = "ip link set eth0 down; sleep 130; ip link set eth0 up"

    for fault in (
        lambda: cloud.run("exec", "--", "kill", "-KILL", *vols.exports(volume)),
        lambda: cloud.run("restart", "--kill", "nested-compute"),
        lambda: cloud.run("restart", "--kill", "nested-gateway"),
        lambda: cloud.kill_agent(machine),
        lambda: cloud.on(machine, "pkill", "-KILL", "-f", "volumes.[r]elay"),
        lambda: cloud.on(machine, "sh", "-c", cut),
    ):
        volumes.goes_on(cloud, server)
        fault()
        until(lambda: cloud.agent_status(machine)["agent"] == "connected", 120)
        until(lambda: volumes.answers(cloud, server), 120)

    volumes.goes_on(cloud, server)
    volumes.check_records(cloud, server, "/data")
    assert len(vols.exports(volume)) == 1
    assert "The server's volume is stalled" in cloud.errors(server)
    with cloud.stopped(machine):
        pass
    until(lambda: cloud.agent_status(machine)["agent"] == "connected", 120)
    until(lambda: volumes.answers(cloud, server), 120)
    volumes.goes_on(cloud, server)
    volumes.check_records(cloud, server, "/data")


DIE = "__import__('os')._exit(1)"
DEATHS = {
    "with two attachments": f"nova.volume.cinder:API.attachment_delete=lambda *_: {DIE}",
    "with the wrong one noted": (
        "nova.volume.cinder:API.attachment_delete="
        f"lambda *words, real=API.attachment_delete: (real(*words), {DIE})"
    ),
    "with one reserved": f"nova.network.neutron:API.migrate_instance_start=lambda *_: {DIE}",
    "on arrival": f"nova.volume.cinder:API.attachment_complete=lambda *_: {DIE}",
}


@pytest.mark.parametrize("when", DEATHS)
def test_a_worker_that_dies_in_a_move_leaves_the_volume_attached_once(
    cloud, make, vols, zone, when
):
    volume, script = vols.new(mount="/data"), volumes.WRITER.format(folder="/data")
    server = make.running(zone, script=script, block_device_mapping=[mapping(volume)])

    with guards.switched_off(cloud, "compute", DEATHS[when]):
        for host in cloud.owner.nested_compute.hosts(zone_id=zone.id):
            cloud.host_with(host, "READY")
        until(lambda: volumes.answers(cloud, server))
        cloud.admin.compute.migrate_server(server)
        until(lambda: cloud.listeners(host) == 0)

    assert cloud.settled(server, "ACTIVE", 240).compute_host == server.compute_host
    volumes.goes_on(cloud, server)
    volumes.check_records(cloud, server, "/data")
    assert (vols.status(volume), len(vols.exports(volume))) == ("in-use", 1)
    make.delete_server(server)
    vols.wait(volume, "available")
