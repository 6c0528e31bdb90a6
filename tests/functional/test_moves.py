"""Servers between the two hosts of a zone."""

import contextlib
import os

import pytest

from tests.functional import guards, networks
from tests.functional.guests import CONTAINER, COUNT_BOOTS, both
from tests.functional.harness import until

pytestmark = pytest.mark.slow

MACHINES = ("host-1", "host-2")


@pytest.fixture(scope="module", autouse=True)
def hosts(make_for_module, zone):
    return {machine: make_for_module.host(zone, machine) for machine in MACHINES}


def copies(cloud, server):
    return sorted(
        f"{f.parts[-4]}/{f.parts[-2]}" for f in cloud.lab.run.glob(f"hosts/*/state/*/{server.id}")
    )


@both
@pytest.mark.in_ci("container")
def test_a_migrated_server_keeps_its_files_their_owners_and_its_port(cloud, make, nets, zone, kind):
    server = kind.start(make, zone, COUNT_BOOTS)
    cloud.console_with(server, "boot 1")
    port = nets.port_of(server)

    cloud.admin.compute.migrate_server(server)
    moved = cloud.settled(server, "VERIFY_RESIZE")
    cloud.admin.compute.confirm_server_resize(server)

    cloud.settled(server, "ACTIVE")
    assert moved.compute_host != server.compute_host
    assert "owner 1234:567, boot 2" in cloud.console_with(server, "boot ")
    assert nets.port_of(server).id == port.id
    nets.port_with(server, "ACTIVE")
    cloud.run("exec", "--", "busybox", "ping", "-c3", "-W10", networks.address(server))
    assert copies(cloud, server) == [f"{cloud.machine_of(server)}/servers"]
    assert list(cloud.admin.image.images(tag="nova-nested-move")) == []


@both
def test_a_resize_gives_the_new_size_and_a_revert_the_old_disk(cloud, make, zone, hosts, kind):
    size = "df -m / | sed -n 's/^[^ ]* *\\([0-9][0-9]*\\) .*/disk \\1/p'"
    compute, server = cloud.owner.compute, kind.start(make, zone, f"{size}\n{COUNT_BOOTS}")
    cloud.console_with(server, "boot 1")
    larger = compute.find_flavor(make.flavor(ram=kind.ram * 2, disk=5))

    # On its own host, a container would keep what it writes.
    with disabled(cloud, hosts[cloud.machine_of(server)]):
        compute.resize_server(server, larger.id)
        cloud.settled(server, "VERIFY_RESIZE")
    assert int(cloud.console_with(server, "boot 2").rpartition("\ndisk ")[2].split()[0]) > 4500
    compute.revert_server_resize(server)

    back = cloud.settled(server, "ACTIVE")
    assert (back.compute_host, back.flavor.ram) == (server.compute_host, kind.ram)
    assert "boot 3" not in cloud.console_with(server, "boot 2")
    assert len(copies(cloud, server)) == 1


@contextlib.contextmanager
def disabled(cloud, host):
    cloud.owner.nested_compute.update_host(host, disabled=True)
    try:
        cloud.host_with(host, "DISABLED")
        yield
    finally:
        cloud.owner.nested_compute.update_host(host, disabled=False)
        cloud.host_with(host, "READY")


@contextlib.contextmanager
def failing(cloud, step):
    fail = "lambda *_: (_ for _ in ()).throw(OSError('the disk is full'))"
    with guards.switched_off(cloud, "agent", f"nova_nested.agent.{step}={fail}"):
        yield


@pytest.mark.parametrize(
    ("source", "step"),
    [("host-1", "moves.exports:Exports.send"), ("host-2", "network.ports:Ports.plug")],
)
def test_a_move_that_fails_half_way_leaves_the_server_whole_on_its_source(
    cloud, make, zone, hosts, source, step
):
    (other,) = (hosts[each] for each in MACHINES if each != source)
    # Spreading would not do: until its next audit, Nova may still count a deleted server.
    with disabled(cloud, other):
        server = CONTAINER.start(make, zone, COUNT_BOOTS)
    cloud.console_with(server, "boot 1")

    with failing(cloud, step):
        cloud.admin.compute.migrate_server(server)
        until(lambda: cloud.moves(server) in (["error"], ["reverted"]))
        back = cloud.settled(server, "ACTIVE")

    assert back.compute_host == server.compute_host
    assert "owner 1234:567, boot 2" in cloud.console_with(server, "boot 2")
    assert copies(cloud, server) == [f"{source}/servers"]
    assert list(cloud.placement(f"/allocations/{server.id}")["allocations"]) == [hosts[source].id]


@both
def test_an_evacuated_servers_old_host_removes_its_copy_on_returning(
    cloud, make, zone, hosts, kind
):
    server = kind.start(make, zone, COUNT_BOOTS)
    machine = cloud.machine_of(server)
    host = hosts[machine]
    evacuate = ("owner", "nested", "host", "evacuate", "--wait", host.name)
    assert "Drain it instead" in cloud.openstack(*evacuate, ok=False)

    with cloud.stopped(machine):
        cloud.host_with(host, reason="Disconnected")
        cloud.openstack(*evacuate)
        assert cloud.settled(server, "ACTIVE").compute_host != server.compute_host
        cloud.console_with(server, "boot 1")
        assert len(copies(cloud, server)) == 2

    until(lambda: len(copies(cloud, server)) == 1)
    cloud.openstack("owner", "nested", "host", "set", "--enable", host.name)
    cloud.host_with(host, "READY")
    assert cloud.server(server).power_state == 1


def test_a_server_with_a_shared_kernel_and_a_withdrawn_image_is_drained_and_evacuated(
    cloud, make, zone, hosts, tmp_path
):
    """Both run as the service user, and the images are another project's."""
    ours, glance, project = (
        cloud.owner.nested_compute,
        cloud.admin.image,
        cloud.owner.current_project_id,
    )
    (tmp_path / "disk").write_bytes(os.urandom(2**20))
    usual = glance.find_image("debian-vm")
    glance.download_image(usual.kernel_id, output=str(tmp_path / "kernel"))
    kernel = glance.find_image(make.image(tmp_path / "kernel", "aki", visibility="shared"))
    disk = glance.find_image(
        make.image(tmp_path / "disk", visibility="shared", kernel_id=kernel.id)
    )
    for image in (kernel, disk):
        glance.add_member(image, member_id=project)
        cloud.owner.image.update_member(project, image, status="accepted")
    server = make.running(zone, image=disk.name, networks="none")
    glance.update_image(disk, visibility="private")
    first = hosts[cloud.machine_of(server)]
    for host in hosts.values():
        make.cleanup.callback(cloud.host_with, host, "READY")
        make.cleanup.callback(ours.update_host, host, disabled=False)

    cloud.openstack("owner", "nested", "host", "drain", "--wait", first.name)
    machine = cloud.machine_of(cloud.settled(server, "ACTIVE"))
    assert hosts[machine] is not first
    for cached in cloud.lab.run.glob("hosts/*/state/images/*"):
        cached.unlink()
    ours.update_host(first, disabled=False)
    cloud.host_with(first, "READY")
    with cloud.stopped(machine):
        cloud.host_with(hosts[machine], reason="Disconnected")
        cloud.openstack("owner", "nested", "host", "evacuate", "--wait", hosts[machine].name)

    assert cloud.settled(server, "ACTIVE").compute_host == first.compute_host


def test_a_drain_says_what_does_not_fit_and_goes_on_after_a_crash(cloud, make, zone, hosts):
    ours, (source, sink) = cloud.owner.nested_compute, hosts.values()
    ours.update_host(sink, disabled=True)
    cloud.host_with(sink, "DISABLED")
    small, large = (make.running(zone, flavor=make.flavor(ram=ram)) for ram in (64, 512))
    total = cloud.host(sink).capacity["memory_mb"] + 256
    ours.update_host(sink, disabled=False, reserved_memory_mb=total - 200)
    make.cleanup.callback(ours.update_host, source, disabled=False)
    cloud.host_with(sink, "READY")

    stuck = cloud.openstack("owner", "nested", "host", "drain", "--wait", source.name, ok=False)
    assert f"1 server(s) left. {large.name} fits on no other host" in stuck
    assert cloud.settled(small, "ACTIVE").compute_host == sink.compute_host

    ours.update_host(sink, reserved_memory_mb=256)
    until(lambda: cloud.server(large).task_state)
    with cloud.stopped("nested-controller"):
        cloud.settled(large, "VERIFY_RESIZE")
    cloud.host_with(source, "DISABLED", "Emptied")
    assert cloud.settled(large, "ACTIVE").compute_host == sink.compute_host
