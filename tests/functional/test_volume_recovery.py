"""Volumes after failures, and copies of volumes, with a real Cinder. The lab needs --volumes."""

import pytest
from openstack import exceptions

from tests.functional import guards
from tests.functional.harness import is_gone, unique, until
from tests.functional.volumes import mapping

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("host")]

DIE = "__import__('os')._exit(1)"
CINDER = "nova.volume.cinder:API"


@pytest.fixture(autouse=True)
def _no_ports(make):
    make.with_ports = False


def dying(method, after=False):
    call = "real(*words), " * after
    return f"{CINDER}.{method}=lambda *words, real=API.{method}: ({call}{DIE})"


def volumes_of(cloud, server):
    return [each["id"] for each in cloud.server(server).attached_volumes]


def is_mounted(cloud, server):
    return " /data " in cloud.in_guest(server, "cat /proc/mounts")


@pytest.mark.parametrize(
    ("in_attach", "in_detach"),
    [
        (dying("attachment_complete"), dying("attachment_delete")),
        (dying("attachment_update", after=True), dying("attachment_delete", after=True)),
    ],
    ids=["before Cinder is told", "after Cinder is told"],
)
def test_a_worker_that_dies_in_an_attach_or_a_detach_finishes_it(
    cloud, make, vols, zone, host, in_attach, in_detach
):
    volume, server, compute = vols.new(mount="/data"), make.running(zone), cloud.owner.compute

    with guards.switched_off(cloud, "compute", in_attach):
        compute.create_volume_attachment(server, volume=volume.id)
        until(lambda: cloud.listeners(host) == 0)
        assert vols.status(volume) == "attaching"
    vols.wait(volume, "in-use")
    assert is_mounted(cloud, server)
    cloud.in_guest(server, "echo kept >/data/file")

    with guards.switched_off(cloud, "compute", in_detach):
        compute.delete_volume_attachment(server.id, volume.id)
        until(lambda: cloud.listeners(host) == 0)
        assert volumes_of(cloud, server) == [volume.id]
    until(lambda: not volumes_of(cloud, server))
    assert (vols.status(volume), vols.exports(volume)) == ("available", [])

    vols.attach(server, volume)
    assert cloud.in_guest(server, "cat /data/file") == "kept\n"


def test_a_detach_that_the_agent_does_not_answer_is_finished(cloud, make, vols, zone):
    volume = vols.new(mount="/data")
    server = make.running(zone, block_device_mapping=[mapping(volume)])

    with cloud.agent_down("host-1"):
        cloud.owner.compute.delete_volume_attachment(server.id, volume.id)
        until(lambda: "the cloud keeps trying" in cloud.errors(server))
        assert vols.status(volume) == "detaching"

    vols.wait(volume, "available")
    until(lambda: not volumes_of(cloud, server))
    assert vols.exports(volume) == []


def test_a_copy_is_mounted_where_its_source_was(cloud, make, vols, zone):
    cinder, source = cloud.owner.block_storage, vols.new(mount="/data")
    server = make.running(zone, block_device_mapping=[mapping(source)])
    cloud.exec(server, "echo kept >/data/file")
    vols.detach(server, source)
    snapshot = cinder.wait_for_status(cinder.create_snapshot(volume_id=source.id))
    clone = vols.new(source_volume_id=source.id)
    orphan = vols.new(source_volume_id=clone.id)

    vols.attach(server, clone)
    assert cloud.exec(server, "cat /data/file") == "kept\n"
    restored = mapping(snapshot, "snapshot", volume_size=1, delete_on_termination=True)
    second = make.running(zone, block_device_mapping=[restored])
    assert cloud.exec(second, "cat /data/file") == "kept\n"

    vols.detach(server, clone)
    cinder.delete_volume(clone)
    until(lambda: is_gone(cinder.get_volume, clone.id))
    with pytest.raises(exceptions.HttpException, match="nested:mount=PATH"):
        vols.attach(server, orphan)


def test_a_server_from_the_image_of_a_volume_backed_one_has_its_volumes_in_place(
    cloud, make, vols, zone
):
    root, data = vols.new(image="busybox"), vols.new(mount="/data")
    mappings = [mapping(root, boot=True), mapping(data)]
    server = make.running(zone, image=None, block_device_mapping=mappings)
    cloud.exec(server, "echo kept >/data/file")
    cloud.owner.compute.stop_server(server)
    cloud.settled(server, "SHUTOFF")
    image = cloud.owner.compute.create_server_image(server, unique("image"))
    make.cleanup.callback(cloud.owner.image.delete_image, image.id)
    cinder = cloud.owner.block_storage
    for each in (root, data):
        cinder.wait_for_status(next(cinder.snapshots(volume_id=each.id)))

    copy = make.running(zone, image=image.name)
    for each in volumes_of(cloud, copy):
        path = f"/servers/{copy.id}/os-volume_attachments/{each}"
        body = {"volumeAttachment": {"volumeId": each, "delete_on_termination": True}}
        cloud.owner.compute.put(path, json=body, microversion="2.85", raise_exc=True)

    assert cloud.exec(copy, "cat /data/file") == "kept\n"


def test_a_volume_of_a_barred_image_reaches_no_host(cloud, make, vols, zone):
    image = make.image(cloud.lab.run / "busybox.tar.gz", hw_vm_mode="exe", nested_barred="true")
    volume, server = vols.new(image=image), make.running(zone)
    clone = vols.new(source_volume_id=volume.id)
    cloud.owner.block_storage.delete_volume_image_metadata(clone)

    for each in (volume, clone):
        with pytest.raises(exceptions.HttpException, match="the operator has barred"):
            vols.attach(server, each)
    root = mapping(cloud.admin.image.find_image(image), "image", boot=True, volume_size=1)
    booted = make.server(zone, image=None, block_device_mapping=[root])

    assert "the operator has barred" in booted.fault["message"]


def test_the_qos_of_a_volumes_type_reaches_its_export(cloud, make, vols, zone):
    admin = cloud.admin.block_storage
    specs = {"name": unique("qos"), "consumer": "front-end", "total_iops_sec_per_gb": "900"}
    qos = admin.post("/qos-specs", json={"qos_specs": specs}, raise_exc=True).json()["qos_specs"]
    make.cleanup.callback(admin.delete, f"/qos-specs/{qos['id']}?force=true")
    limited = admin.find_type(vols.type())
    admin.get(f"/qos-specs/{qos['id']}/associate?vol_type_id={limited.id}", raise_exc=True)
    volume = vols.new(mount="/data", volume_type=limited.name)

    server = make.running(zone, block_device_mapping=[mapping(volume)])

    assert cloud.exec(server, "echo kept >/data/file; sync /data/file; cat /data/file") == "kept\n"
    (export,) = vols.exports(volume)
    assert '"iops-total": 900' in cloud.run("exec", "--", "cat", f"/proc/{export}/cmdline")


def test_a_host_that_is_forced_down_loses_a_volume_without_waiting_for_a_check(
    cloud, make, vols, zone, host
):
    compute, volume = cloud.admin.compute, vols.new()
    service = next(compute.services(host=host.compute_host))
    never = "nova_nested.compute.volumes.export_table:ExportTable.check_all=lambda _: None"

    with guards.switched_off(cloud, "compute", never):
        server = make.running(zone, block_device_mapping=[mapping(volume)])
        assert vols.exports(volume)
        compute.update_service_forced_down(service, forced=True)
        try:
            compute.delete_server(server)
            until(lambda: not vols.exports(volume))
        finally:
            compute.update_service_forced_down(service, forced=False)

    until(lambda: not (cloud.state("host-1") / "servers" / server.id).exists(), 180)
