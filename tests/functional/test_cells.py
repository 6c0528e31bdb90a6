"""Delegated hosts in a cell of their own, which ordinary scheduling does not read."""

import contextlib

import pytest

from nova_nested.lab import cells, settings
from tests.functional import harness

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _needs_cells(cloud):
    """The usual lab has one cell, without which the tests of placement would prove nothing."""
    if not settings.Settings.load(cloud.lab).cells:
        pytest.skip("Run 'tox -e cells'.")


def nova_manage(cloud, *words):
    files = ("--config-file", cloud.lab.etc / "nova.conf")
    return cloud.run("exec", "--", "nova-manage", *files, "cell_v2", *words)


@contextlib.contextmanager
def cell_down(cloud):
    folder = (cloud.lab.data / cells.DATABASE).parent
    with cloud.stopped(cells.CONDUCTOR):
        away = folder.rename(folder.with_name("away"))
        try:
            yield
        finally:
            away.rename(folder)


def test_a_zone_in_the_disabled_cell_takes_servers_and_moves_them(cloud, make, zone, host):
    child = make.running(zone)
    second = make.host(zone, "host-2")
    make.cleanup.callback(make.delete_server, child)

    cloud.admin.compute.migrate_server(child)

    assert cloud.settled(child, "VERIFY_RESIZE").compute_host == second.compute_host
    cloud.admin.compute.confirm_server_resize(child)
    cloud.settled(child, "ACTIVE")
    (row,) = (each for each in nova_manage(cloud, "list_cells").splitlines() if " nested " in each)
    assert row.split("|")[-2].strip() == "True"
    assert host.compute_host in nova_manage(cloud, "list_hosts", "--cell_uuid", row.split()[3])


def test_a_trusted_zone_there_takes_a_container_that_names_no_zone(cloud, make, zone, host):
    ours = cloud.admin.nested_compute
    ours.update_zone(zone, trusted=True)
    make.cleanup.callback(cloud.host_with, host, "READY")
    make.cleanup.callback(ours.update_zone, zone, trusted=False)
    ours.update_host(host, approved=True)
    trusted = "/resource_providers?required=CUSTOM_NESTED_HOST,!CUSTOM_NESTED_UNTRUSTED"
    harness.until(lambda: cloud.placement(trusted)["resource_providers"])
    cloud.host_with(host, "READY")

    assert make.running(networks="none").compute_host == host.compute_host
    assert make.running(who="other", networks="none").compute_host == "fake-compute"


@pytest.fixture
def vm_image(make, tmp_path):
    (tmp_path / "disk").write_bytes(bytes(4096))
    return make.image(tmp_path / "disk")


def test_a_trusted_zone_there_takes_a_vm_once_the_enabled_cells_are_full(cloud, make, vm_image):
    zone = make.zone("admin", trusted=True, public=True)
    host = make.host(zone, who="admin")
    make.adopt_host(host, "host-2")
    cloud.agent("host-2", "join", host.join_token)
    cloud.host_with(host, reason="AwaitingApproval")
    cloud.admin.nested_compute.update_host(host, approved=True)
    cloud.host_with(host, "READY")

    filler = make.running(image=vm_image, flavor="huge", networks="none")

    assert filler.compute_host == "fake-compute"
    assert make.running(image=vm_image, networks="none").compute_host == host.compute_host


def test_with_that_cell_down_ordinary_servers_are_still_created(cloud, make, zone, host):
    child = make.running(zone, networks="none")

    with cell_down(cloud):
        for named in (None, "nova"):
            assert make.running(named).compute_host == "fake-compute"
        shown = cloud.admin.compute.get(f"/servers/{child.id}", microversion="2.69").json()
        assert shown["server"]["status"] == "UNKNOWN"

    cloud.host_with(host, "READY")
    assert cloud.settled(child).status == "ACTIVE"


def test_setting_the_cell_up_again_keeps_it_and_a_shared_database_is_refused(cloud):
    manage = ("exec", "--", "nova-nested-manage", "cell", "create")
    manage += ("--nova-conf", cloud.lab.etc / "nova.conf", "--cell-conf")

    assert "Kept the cell nested" in cloud.run(*manage, cloud.lab.etc / cells.FILE)
    assert "of its own" in cloud.run(*manage, cloud.lab.etc / "nova-cpu-cell.conf", ok=False)
