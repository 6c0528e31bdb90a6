"""Names and places of disks, and exports. Those are real, of a loop device that os-brick opens."""
# ruff: noqa: E402

import os
import subprocess
import time
import types

import pytest

os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"

from nova import objects

objects.register_all()

from nova_nested.common.exceptions import (
    ConfigError,
    Unusable,
)
from nova_nested.compute.exceptions import Explained
from nova_nested.compute.volumes import (
    backends,
    block_devices,
)
from nova_nested.sandbox import volumes
from tests.unit import exporters


def mapping(source="volume", destination="volume", **fields):
    usual = {"boot_index": None, "device_name": None, "guest_format": None, "volume_size": 1}
    return objects.BlockDeviceMapping(
        source_type=source, destination_type=destination, **usual | fields
    )


def instance(**size):
    return types.SimpleNamespace(flavor=objects.Flavor(**{"ephemeral_gb": 0, "swap": 0, **size}))


def test_disks_are_named_in_the_order_in_which_a_vm_finds_them():
    mappings = [
        mapping(device_name="/dev/sdz"),
        mapping("blank", "local", guest_format="swap", boot_index=-1),
        mapping("blank", "local", id=1, boot_index=-1),
        mapping(boot_index=0),
    ]

    block_devices.name_all(server := instance(ephemeral_gb=1, swap=1), mappings)

    assert [each.device_name[-3:] for each in mappings] == ["vde", "vdd", "vdc", "vda"]
    assert block_devices.next_name(server, mappings) == "/dev/vdf"


def test_every_volume_has_a_slot_on_the_bridge_and_one_too_many_is_refused():
    server, mappings = instance(), []
    for _ in range(24):
        mappings.append(mapping(device_name=block_devices.next_name(server, mappings)))

    assert list(map(block_devices.slot_of, mappings)) == list(range(7, 31))
    with pytest.raises(Unusable, match="at most 24"):
        block_devices.next_name(server, mappings)


@pytest.mark.parametrize(
    ("named", "place"), [(" //srv/my data/ ", "/srv/my data"), ("", "/mnt/volumes/id")]
)
def test_a_mount_point_is_read_as_it_was_meant(named, place):
    assert volumes.mount_point("id", {"nested:mount": named}) == place


@pytest.mark.parametrize("named", ["/", "data", "/a/../etc", "//proc", "/dev/x", "/a\nb"])
def test_a_mount_point_that_is_no_ordinary_folder_is_refused(named):
    with pytest.raises(Unusable, match="nested:mount of volume id"):
        volumes.mount_point("id", {"nested:mount": named})


def test_an_encrypted_volume_is_refused():
    with pytest.raises(Unusable, match="encrypted"):
        volumes.check_kind(is_encrypted=True, is_multiattach=False)


def test_a_back_end_that_is_not_installed_is_named(conf):
    conf.set_override("backends", ["rbd", "tape"], "volume")

    with pytest.raises(ConfigError, match="Cannot load tape"):
        backends.Backends(conf)


@pytest.fixture
def workers(conf, database, tmp_path):
    conf.set_override("backends", ["rbd", "os-brick"], "volume")
    conf.set_override("exports_per_host", 2, "volume")
    with exporters.Workers(conf, database, tmp_path) as made:
        yield made


@pytest.fixture
def table(workers):
    return workers.start()


def attachment(volume="volume", host="first", kind="local", path="/dev/null"):
    return exporters.attachment(volume, host, kind, device_path=path)


def test_a_volume_is_exported_to_one_host_whatever_a_starting_worker_had_read(table):
    table.add(attachment())
    read_at = time.monotonic()

    table.add(attachment(host="second"))

    with pytest.raises(Explained, match="no longer attached"):
        exporters.serve(table, attachment())
    table.end("volume", "second")
    table.restore(attachment(), read_at)
    assert table.of_host("first") == {}
    table.restore(attachment(), time.monotonic())
    assert list(table.of_host("first")) == ["volume"]


def test_a_host_has_a_limited_number_of_exports_of_the_kinds_that_are_enabled(table):
    for each in ("a", "b", "b"):
        table.add(attachment(each))

    with pytest.raises(Unusable, match="may have 2 volumes"):
        table.add(attachment("c"))
    with pytest.raises(Unusable, match="do not reach this volume's storage"):
        table.add(attachment("c", "second", kind="nfs"))


def test_a_volume_that_does_not_open_is_reported_without_its_address(table):
    with pytest.raises(Explained, match="cannot open volume volume") as caught:
        exporters.export(table, attachment(path="/dev/secret"))

    assert "secret" not in str(caught.value)


@pytest.mark.skipif(os.geteuid() != 0, reason="A loop device needs root.")
def test_a_device_of_os_brick_is_exported_until_it_is_detached(workers, table, tmp_path):
    (disk := tmp_path / "disk").write_bytes(bytes(2**20))
    loop = subprocess.check_output(["losetup", "--find", "--show", disk], text=True).strip()
    try:
        client = workers.dial(exporters.export(table, attachment(path=loop)))
        assert (client.size, client.writes()) == (2**20, True)
        table.end("volume", "first")
        assert not client.writes()
    finally:
        subprocess.run(["losetup", "--detach", loop], check=True)

    assert disk.read_bytes()[:513] == b"x" * 512 + b"\0"
