"""A server goes only to a host with the features it needs, and a refusal says what is lacking."""

import bz2
import io
import lzma
import os
import tarfile

import pytest
from msgspec.structs import replace

from nova_nested.common import names
from nova_nested.protocol import messages
from nova_nested.protocol.features import Feature
from tests.inprocess import machine, test_live_migration, test_volumes, vms

NEW = {"OpenStack_API_Version": "nested-compute 1.7"}
VOLUMES, REMEDY = Feature.CONTAINER_VOLUMES, "run 'nova-nested-agent check' there"
NO_VOLUMES = "lack support for volumes in containers"

vols = test_volumes.vols


@pytest.fixture(autouse=True)
def _any_image_or_root_volume_starts(monkeypatch):
    def create(runtime, record, places, usual=machine.FakeRuntime.create):
        places.disk.touch() if record.spec.boots_from_volume else usual(runtime, record, places)

    monkeypatch.setattr(machine.FakeRuntime, "create", create)
    monkeypatch.setattr(machine.FakeRuntime, "import_image", lambda *given: given[3].touch())


def lack(world, hosts, *features):
    for each in hosts:
        each.lack(*features)
    world.run(60)
    world.converge()


def tar_of(name):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return data.getvalue()


def image_of(world, data):
    glance = world.services.glance
    made = glance.create(None, {"name": "image", "properties": {"hw_vm_mode": "exe"}})["id"]
    glance.update(None, made, {"disk_format": "raw", "container_format": "bare"}, io.BytesIO(data))
    return made


def built(world, **fields):
    server = world.request_server(**fields)
    world.run()
    return server


def fault(world, server):
    return world.owner.get(f"/servers/{server}").json()["server"]["fault"]["message"]


def shown(world, host):
    return world.api.ok(f"GET /v1/hosts/{host.id}", **NEW)


@pytest.mark.parametrize("is_root", [True, False])
def test_a_container_with_a_volume_passes_over_a_host_without_volumes(vols, world, is_root):
    # The emptier host, which the scheduler would choose.
    lack(world, [world.second], VOLUMES)
    source = world.services.glance.container if is_root else vols.cinder.new("/data")

    server = vols.boot(source, "image" if is_root else "volume", is_root)

    assert world.host_of(server) is world.first
    assert not world.second.asked(messages.CreateServer)
    assert world.host_of(world.server()) is world.second


def test_the_fault_names_what_is_lacking_until_a_host_gains_it(vols, world):
    lack(world, world.machines, VOLUMES, Feature.XZ_IMAGES)
    assert shown(world, world.first)["missing_features"] == ["container-volumes", "xz-images"]

    said = fault(world, vols.boot(vols.cinder.new("/data")))
    assert NO_VOLUMES + ". " in said
    assert said.endswith(f"{REMEDY}, and install what it names.")

    lack(world, [world.first])
    assert "container-volumes" in shown(world, world.first)["features"]
    assert world.status(vols.boot(vols.cinder.new("/data"))) == "ACTIVE"


def test_a_trusted_host_without_volumes_takes_no_such_server_by_default(vols, world):
    admin = {"X_Roles": "admin,member,reader"}
    world.api.ok(f"PATCH /v1/zones/{world.zone['id']}", {"trusted": True}, **admin)
    for each in world.machines:
        world.api.ok(f"PATCH /v1/hosts/{each.id}", {"approved": True}, **admin)
    lack(world, [world.second], VOLUMES)
    image = world.services.glance.container
    local = {"uuid": image, "source_type": "image", "destination_type": "local", "boot_index": 0}
    data = {"uuid": vols.cinder.new("/d"), "source_type": "volume", "destination_type": "volume"}
    server = {"name": "any", "flavorRef": "small", "networks": "none", "imageRef": image}
    server["block_device_mapping_v2"] = [local, data]

    made = world.owner.post("/servers", json={"server": server}).json()["server"]["id"]
    world.broker.deliver()

    assert world.host_of(made) is world.first
    assert "build_and_run" not in world.errors(made)


def test_a_hot_attach_is_refused_before_anything_changes(vols, world):
    lack(world, [world.first], VOLUMES)
    volume = vols.cinder.new("/data")

    answer = vols.ask_to_attach(volume)

    assert answer.status_code == 400
    assert "The host lacks support for volumes in containers" in answer.text
    assert vols.state(volume) == test_volumes.FREE


@pytest.mark.parametrize("way", ["migrate", "evacuate", "unshelve"])
def test_a_server_with_a_volume_is_not_moved_to_a_host_without_volumes(vols, world, way):
    vols.attach()
    if way == "unshelve":
        world.act(world.resident, "shelve")
    lack(world, world.machines, VOLUMES)
    if way == "evacuate":
        world.lose(world.first)
    asked = len(world.second.asked(messages.CreateServer))

    answer = world.ask(world.resident, way, {} if way == "evacuate" else None)
    world.run()

    assert NO_VOLUMES in answer.text + world.errors(world.resident)
    assert len(world.second.asked(messages.CreateServer)) == asked


@pytest.mark.parametrize(
    ("data", "feature", "words"),
    [
        (lzma.compress(tar_of("etc")), Feature.XZ_IMAGES, "xz images"),
        (bz2.compress(tar_of("oci-layout")), Feature.OCI_IMAGES, "Docker and OCI images"),
        (b"hsqs" + os.urandom(2**21), Feature.SQUASHFS_IMAGES, "squashfs images"),
    ],
    ids=["xz", "oci", "squashfs"],
)
def test_an_image_goes_only_to_a_host_that_reads_its_format(world, data, feature, words):
    image = image_of(world, data)
    lack(world, [world.second], feature)
    assert world.host_of(built(world, imageRef=image)) is world.first
    assert not world.second.asked(messages.BeginImage)

    lack(world, [world.first], feature)
    assert f"lack support for {words}" in fault(world, built(world, imageRef=image))
    assert world.status(built(world)) == "ACTIVE"


def test_a_root_volume_goes_only_to_a_host_that_reads_its_image(vols, world):
    lack(world, world.machines, Feature.XZ_IMAGES)

    server = vols.boot(image_of(world, lzma.compress(b"")), "image", is_root=True)

    assert "lack support for xz images" in fault(world, server)


def test_no_image_is_read_while_every_host_has_every_format(world, monkeypatch):
    image, read = image_of(world, lzma.compress(b"")), []
    download = world.services.glance.download
    monkeypatch.setattr(
        type(world.services.glance),
        "download",
        lambda _, *given, **more: read.append(given) or download(*given, **more),
    )

    assert world.status(built(world, imageRef=image)) == "ACTIVE"
    assert len(read) == 1


def test_a_move_needs_no_image_format_but_an_evacuation_does(world):
    server = built(world, imageRef=image_of(world, lzma.compress(b"")), on=world.first)
    lack(world, world.machines, Feature.XZ_IMAGES)

    world.act(server, "migrate")
    world.act(server, "confirmResize")
    assert world.host_of(server) is world.second

    world.lose(world.second)
    answer = world.ask(server, "evacuate", {})
    world.run()
    assert "lack support for xz images" in answer.text + world.errors(server)


def test_a_rebuild_to_a_format_that_the_host_lacks_keeps_the_disk(world):
    image = image_of(world, lzma.compress(b""))
    lack(world, [world.first], Feature.XZ_IMAGES, Feature.ZSTD_IMAGES)

    answer = world.ask(world.resident, "rebuild", {"imageRef": image})
    world.run()

    assert answer.status_code == 400
    assert "Its host lacks support for xz images. " in answer.text
    assert world.disks(world.resident) == [world.resident]


def test_a_vm_with_uefi_is_made_and_moved_only_where_there_is_firmware(stage):
    world = stage.world(test_live_migration.two_hosts)
    first, second = map(vms.VmHost, world.machines)
    image = vms.image(world.services.glance)
    world.services.glance.images[image]["properties"] = {"hw_firmware_type": "uefi"}
    world.run(60)
    world.converge()
    assert "lack support for UEFI" in fault(world, built(world, imageRef=image))

    first.qemu = replace(first.qemu, features=(*first.qemu.features, "firmware.uefi"))
    world.first.disconnect()
    world.run(60)
    world.converge()
    server = built(world, imageRef=image)
    assert first.vms.keys() == {server}

    answer = world.ask(server, "migrate")
    world.run()
    assert "lack support for UEFI" in answer.text + world.errors(server)
    assert not second.vms


def test_a_host_whose_agent_reports_no_features_takes_every_container(vols, world):
    earlier = [each for each in messages.Capability if each != messages.Capability.FEATURE_CHECK]
    for each in world.machines:
        each.describe_as(capabilities=tuple(map(str, earlier)))
    world.run(60)
    world.converge()

    host = shown(world, world.first)
    assert (host["features"], host["missing_features"]) == ([], [])
    assert world.status(vols.boot(vols.cinder.new("/data"))) == "ACTIVE"
    assert world.status(built(world, imageRef=image_of(world, lzma.compress(b"")))) == "ACTIVE"


def test_a_host_invents_no_feature_and_no_trait(world):
    usual = tuple(map(str, messages.Capability))
    world.first.describe_as(capabilities=(*usual, "tpm", "xz-images", "CUSTOM_NESTED_GPU"))
    world.run(60)
    world.converge()

    assert shown(world, world.first)["features"] == ["xz-images"]
    assert "features" not in world.api.ok(f"GET /v1/hosts/{world.first.id}")
    path = f"/resource_providers/{world.first.id}/traits"
    traits = world.cloud.placement.get(path, dict)["traits"]
    assert {each for each in traits if each.startswith("CUSTOM")} <= names.TRAITS
