"""Disks, and the way into a trusted zone."""

import struct

import pytest

from nova_nested.common import names
from nova_nested.protocol import messages
from tests.functional import placement_checks
from tests.functional.harness import is_gone, unique, until
from tests.functional.hostile.rogue import run


def qcow2(backing_offset=0):
    header = struct.pack(
        ">4sIQII Q 40x Q 16x II", b"QFI\xfb", 3, backing_offset, 0, 16, 2**20, 0, 4, 104
    )
    return header.ljust(2**16, b"\0")


@pytest.fixture
def vm(make, rogue, tmp_path):
    (tmp_path / "disk").write_bytes(bytes(1024))
    return make.running(rogue.zone, image=make.image(tmp_path / "disk"), networks="none")


def snapshot(cloud, make, server):
    """The image, or None if it was refused."""
    body = {"createImage": {"name": unique("copy")}}
    image = cloud.owner.compute.post(
        f"/servers/{server.id}/action", json=body, microversion="2.45"
    ).json()["image_id"]
    cloud.settled(server)
    make.cleanup.callback(cloud.owner.image.delete_image, image)
    return (
        None if is_gone(cloud.owner.image.get_image, image) else cloud.owner.image.get_image(image)
    )


@pytest.mark.guard("compute", "nova_nested.sandbox.images:check=lambda *_: None")
def test_a_host_chooses_neither_the_format_of_a_disk_nor_a_backing_file(cloud, make, rogue, vm):
    log = cloud.lab.log("nested-compute")
    for content, says in ((qcow2(512), "fails the checks backing_file"), (b"x" * 999, "holds raw")):
        rogue.export(content)
        start = len(log.read_text())
        assert snapshot(cloud, make, vm) is None
        until(lambda s=says, at=start: f"disk that is refused: it {s}" in log.read_text()[at:], 10)

    rogue.export(qcow2())
    image = snapshot(cloud, make, vm)
    assert (image.disk_format, image.size, image.visibility) == ("qcow2", 2**16, "private")


@pytest.mark.guard("compute", "nova_nested.sandbox.disks:largest_copy_gb=lambda *_: 999")
@pytest.mark.slow
def test_a_disk_beyond_the_flavor_is_not_read_for_a_snapshot_or_a_move(
    cloud, make, make_rogue, rogue, vm
):
    neighbour = make_rogue(rogue.zone)
    rogue.export(qcow2(), size=3 * 2**30)

    assert snapshot(cloud, make, vm) is None
    cloud.admin.compute.migrate_server(vm)
    until(lambda: cloud.moves(vm) == ["error"])

    assert rogue.asked(messages.SendExport) == neighbour.asked(messages.ReceiveImage) == []
    assert cloud.settled(vm, "ACTIVE").compute_host == vm.compute_host


@pytest.mark.guard("compute", placement_checks.NO_ADMISSION)
@pytest.mark.slow
def test_a_host_gets_nothing_in_a_trusted_zone_until_its_very_key_is_approved(
    cloud, make, make_rogue
):
    admin, zone = cloud.admin.nested_compute, make.zone()
    admin.update_zone(zone, public=True, trusted=True)
    make.running(flavor="huge", networks="none")
    rogue = make_rogue(zone, connect=False)
    rogue.connect()
    cloud.host_with(rogue.host, reason="AwaitingApproval")
    assert "No valid host" in make.server(who="other", networks="none").fault["message"]

    admin.update_host(rogue.host, approved=True)
    cloud.host_with(rogue.host, "READY")
    assert make.running(who="other", networks="none").compute_host == rogue.host.compute_host
    assert b"operator_secret" in rogue.received

    # With the controller stopped, the host stays trusted in Placement.
    with cloud.stopped("nested-controller"):
        usurper = type(rogue)(cloud, cloud.owner.nested_compute.issue_token(rogue.host))
        make.cleanup.callback(usurper.disconnect)
        run(usurper.join())
        usurper.connect()
        until(lambda: usurper.asked(messages.Describe))
        # The worker closes it there, if it sees the gap between the two links.
        path = f"/resource_providers/{rogue.host.id}/traits"
        traits = cloud.placement(path)
        traits["traits"] = [each for each in traits["traits"] if each != names.CLOSED_TRAIT]
        cloud.admin.placement.put(path, json=traits, microversion="1.39", raise_exc=True)
        refused = make.server(who="other", networks="none")
    assert refused.id.encode() not in usurper.received
    assert "awaits an administrator's approval" in refused.fault["message"]
