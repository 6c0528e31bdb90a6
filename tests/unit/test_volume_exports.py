"""How exports reach storage. QEMU is real. os-brick's connector is a fake, and so is the disk."""

import os
from unittest import mock

import pytest

os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"

from os_brick import privileged
from oslo_privsep import priv_context

from nova_nested.common.exceptions import Unusable
from nova_nested.compute.exceptions import Explained
from nova_nested.compute.volumes import backends, brick, nbd_server, rbd
from tests.unit import exporters
from tests.unit.exporters import READ, TRIM, WRITE, attachment, export, serve


@pytest.fixture
def workers(conf, database, tmp_path, monkeypatch):
    monkeypatch.setattr(priv_context, "_HELPER_COMMAND_PREFIX", ["sudo"])
    conf.set_override("backends", ["rbd", "os-brick"], "volume")
    conf.set_override("root_helper", "doas -u root", "volume")
    with exporters.Workers(conf, database, tmp_path) as made:
        yield made


@pytest.fixture
def table(workers):
    return workers.start()


@pytest.fixture
def connector(monkeypatch):
    disk = backends.Opened({"driver": "null-co"})
    monkeypatch.setattr(
        nbd_server, "start", lambda _, *rest, real=nbd_server.start: real(disk, *rest)
    )
    fake = mock.Mock(**{"connect_volume.return_value": {"path": "/dev/null"}})
    monkeypatch.setattr(brick.connector.InitiatorConnector, "factory", lambda *_, **__: fake)
    return fake


def test_os_brick_starts_its_helper_as_the_operator_says(table):
    assert privileged.default.helper_command("socket")[:4] == [
        "doas",
        "-u",
        "root",
        "privsep-helper",
    ]


ISCSI = {"target_iqn": "iqn.a", "target_iqns": ["iqn.a", "iqn.b"], "target_luns": [1, 2]}


@pytest.mark.parametrize(
    ("kind", "source", "destination", "is_shared"),
    [
        ("iscsi", ISCSI, {"target_iqn": "iqn.b", "target_lun": 2}, True),
        ("iscsi", ISCSI, {"target_iqn": "iqn.a", "target_lun": 2}, False),
        ("fibre_channel", *[{"target_wwn": ["50:0A", "50:0B"], "target_lun": 3}] * 2, True),
        ("nvmeof", *[{"target_nqn": "nqn.a", "vol_uuid": "1"}] * 2, True),
        ("nvmeof", {"nqn": "nqn.a", "ns_id": 1}, {"nqn": "nqn.a", "ns_id": 2}, False),
    ],
)
def test_a_live_migration_within_a_worker_disconnects_no_device_that_the_vm_uses(
    connector, workers, table, kind, source, destination, is_shared
):
    export(table, attachment(kind=kind, **source))
    table.add_beside(arriving := attachment(host="second", kind=kind, **destination))
    serve(table, arriving)
    table = workers.start()

    table.end("volume", "first")
    assert connector.disconnect_volume.call_count == (0 if is_shared else 1)

    table.end("volume", "second")
    assert connector.disconnect_volume.call_args.args[0] == destination


def test_a_device_that_was_not_disconnected_is_tried_again_and_given_to_no_other_volume(
    connector, table
):
    export(table, attachment("former"))
    connector.disconnect_volume.side_effect = OSError("the map is in use")
    table.end("former", "first")

    with pytest.raises(Explained, match="cannot open volume latter"):
        export(table, attachment("latter"))
    assert not table.held.is_disconnected("former")

    connector.disconnect_volume.side_effect = None
    assert table.held.is_disconnected("former")
    export(table, attachment("latter"))


def test_two_clusters_of_one_name_are_told_apart_by_their_secrets(conf, tmp_path):
    conf.set_override("ceph_config_dir", str(tmp_path), "volume")
    for name in ("ceph", "second"):
        (tmp_path / f"{name}.conf").touch()
        (tmp_path / f"{name}.client.cinder.keyring").touch()
    data = {"name": "pool/volume", "hosts": [], "ports": [], "cluster_name": "ceph"}
    data |= {"auth_enabled": True, "auth_username": "cinder"}

    def files(secret):
        opened = rbd.RbdBackend(conf).connect({"data": data | {"secret_uuid": secret}})
        return [each.name for each in opened.files.values()]

    assert files("second") == ["second.conf", "second.client.cinder.keyring"]
    assert files("first") == files(None) == ["ceph.conf", "ceph.client.cinder.keyring"]


@pytest.fixture
def limited(workers, table, monkeypatch):
    """Opens a real export with QoS specs, and gives a client that says what was answered first."""
    disk = backends.Opened({"driver": "null-co", "size": 2**30, "read-zeroes": True})
    monkeypatch.setattr(rbd.RbdBackend, "connect", lambda *_: disk)
    monkeypatch.setattr(rbd.RbdBackend, "clients", lambda *_: [])
    # A server that holds requests back does not end by itself.
    monkeypatch.setattr(nbd_server, "_STOP_SECONDS", 0)
    return lambda **specs: (
        workers.dial(export(table, attachment(kind="rbd", qos_specs=specs))).first_answered
    )


@pytest.mark.parametrize(
    ("specs", "slow", "free"),
    [
        ({"write_bytes_sec": "512", "minIOPS": "for the back end"}, WRITE, READ),
        ({"read_bytes_sec": 512, "read_bytes_sec_max": "1024"}, READ, WRITE),
        ({"write_iops_sec": "1", "size_iops_sec": "512"}, WRITE, READ),
    ],
)
def test_a_request_beyond_the_qos_is_held_back_while_others_pass(limited, specs, slow, free):
    first_answered = limited(**specs)
    # It uses up half an hour's allowance.
    first_answered((slow, 2**20))

    assert first_answered((slow, 512), (free, 512)) == free
    assert [first_answered((free, 512)) for _ in range(20)] == [free] * 20


def test_a_discard_does_not_use_up_the_qos(limited):
    first_answered = limited(total_bytes_sec="4096")

    first_answered((TRIM, 2**30))

    assert first_answered((WRITE, 512)) == WRITE


@pytest.mark.parametrize(
    ("specs", "words"),
    [
        ({"total_iops_sec": "fast"}, "total_iops_sec is not a whole number"),
        ({"total_iops_sec": "1", "read_iops_sec": "1"}, "both read_iops_sec and total_iops_sec"),
        ({"read_bytes_sec_max": "1"}, "read_bytes_sec_max needs a read_bytes_sec"),
        ({"read_iops_sec": "2", "read_iops_sec_max": "1"}, "that is no higher"),
    ],
)
def test_a_qos_that_cannot_be_enforced_is_refused(table, specs, words):
    with pytest.raises(Unusable, match=words):
        table.add(attachment(kind="rbd", qos_specs=specs))
