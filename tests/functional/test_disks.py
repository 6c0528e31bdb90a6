"""What becomes of a server's data: through moves, crashes and a full disk."""

import tarfile

import pytest

from tests.functional import archives, guests, trees
from tests.functional.guards import switched_off
from tests.functional.guests import COUNT_BOOTS, TICK, both
from tests.functional.harness import unique, until

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))]


@pytest.fixture(scope="module")
def hosts(cloud, make_for_module, zone):
    make_for_module.cleanup.enter_context(cloud.own_disk("host-1", "12G"))
    return [make_for_module.host(zone, each, disk_ratio=9) for each in ("host-1", "host-2")]


@pytest.fixture
def first(cloud, make, hosts):
    """The host on host-1, which alone takes servers."""
    cloud.owner.nested_compute.update_host(hosts[1], disabled=True)
    make.cleanup.callback(cloud.host_with, hosts[1], "READY")
    make.cleanup.callback(cloud.owner.nested_compute.update_host, hosts[1], disabled=False)
    cloud.host_with(hosts[1], "DISABLED")
    return cloud.host_with(hosts[0], "READY")


def snapshot(cloud, make, server):
    image = cloud.owner.compute.create_server_image(server, unique("copy"), wait=True, timeout=600)
    make.cleanup.callback(cloud.owner.image.delete_image, image.id)
    return image


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_tree_is_the_same_after_every_way_of_moving(
    cloud, make, zone, hosts, tmp_path, seed
):
    make.with_ports = False
    beyond = archives.member("srv/private", content=b"x", uid=100999, gid=100999, mode=0o640)
    image = make.image(archives.busybox_with(cloud, tmp_path / "image", beyond), hw_vm_mode="exe")
    compute, server = cloud.admin.compute, make.running(zone, image=image)
    larger = compute.find_flavor(make.flavor(disk=2)).id
    before = trees.of_server(cloud, server, "grow", seed)

    for act, status in (
        (compute.migrate_server, "VERIFY_RESIZE"),
        (compute.confirm_server_resize, "ACTIVE"),
        (lambda server: compute.resize_server(server, larger), "VERIFY_RESIZE"),
        (compute.revert_server_resize, "ACTIVE"),
        (cloud.owner.compute.shelve_server, "SHELVED_OFFLOADED"),
        (cloud.owner.compute.unshelve_server, "ACTIVE"),
    ):
        act(server)
        cloud.settled(server, status)
        if status != "SHELVED_OFFLOADED":
            assert trees.differences(before, trees.of_server(cloud, server)) == {}, act

    copied = snapshot(cloud, make, server)
    copy = make.running(zone, image=copied.id)
    renamed = trees.differences(before, trees.of_server(cloud, copy))
    assert renamed.keys() == {"b'/etc/hostname'", "b'/etc/hosts'"}
    assert cloud.in_guest(copy, "cat /etc/hostname") == f"{copy.name}\n"
    cloud.owner.image.download_image(copied.id, output=str(tmp_path / "snapshot"))
    with tarfile.open(tmp_path / "snapshot") as edited:
        assert edited.getmember("./srv/private").uid == 100999


@pytest.mark.slow
def test_moves_give_no_more_disk_than_the_flavors_and_a_full_server_is_unshelved(
    cloud, make, zone, hosts
):
    compute, server = cloud.admin.compute, make.running(zone, networks="none")
    write = "yes | head -c 750000000 >/data-$RANDOM$RANDOM"
    cloud.in_guest(server, write)

    compute.migrate_server(server)
    cloud.settled(server, "VERIFY_RESIZE", 600)
    compute.confirm_server_resize(server)
    cloud.settled(server, "ACTIVE")
    cloud.in_guest(server, write, ok=False)
    assert int(cloud.in_guest(server, "cat /data-* | wc -c")) in range(900_000_000, 2**30)
    before = cloud.in_guest(server, "sync; md5sum /data-*")
    cloud.owner.compute.shelve_server(server)
    cloud.settled(server, "SHELVED_OFFLOADED", 600)
    cloud.owner.compute.unshelve_server(server)

    cloud.settled(server, "ACTIVE", 600)
    assert cloud.in_guest(server, "md5sum /data-*") == before


@pytest.mark.slow
def test_a_guests_own_resolver_file_is_spared_also_after_a_move(cloud, make, nets, zone, hosts):
    network = nets.rack("10.71.0.0/24", subnet={"dns_nameservers": ["10.71.0.53"]})
    cloud.admin.nested_compute.update_zone(zone, networks=[network.id])
    until(lambda: all(network.id in cloud.host(each).networks for each in hosts))
    keys = [f"nested:reach:{each.id}" for each in hosts]
    until(lambda: all(network.id[:8] in cloud.zone_metadata(zone)[key] for key in keys))
    server = make.running(zone, networks=[{"uuid": network.id}])
    assert "nameserver 10.71.0.53" in cloud.in_guest(server, "cat /etc/resolv.conf")
    cloud.in_guest(server, "echo nameserver 10.71.0.99 >/etc/resolv.conf")

    cloud.admin.compute.migrate_server(server)
    cloud.settled(server, "VERIFY_RESIZE")

    assert cloud.in_guest(server, "cat /etc/resolv.conf") == "nameserver 10.71.0.99\n"


@pytest.mark.slow
@both
def test_a_server_runs_on_after_the_agent_is_killed_during_its_snapshot(
    cloud, make, zone, first, kind
):
    server = kind.start(make, zone, TICK)
    cloud.console_with(server, "tick 1")
    # Only the pass for which the server stands still can be given up.
    die = (
        "nova_nested.agent.system.copies:Copy.update="
        "lambda _, source, is_given_up=None: is_given_up and os.kill(os.getpid(), 9)"
    )

    with switched_off(cloud, "agent", die):
        cloud.owner.compute.post(
            f"/servers/{server.id}/action", json={"createImage": {"name": "x"}}
        )
        until(lambda: cloud.agent_status("host-1")["pid"] == "none")

    cloud.settled(server, "ACTIVE")
    cloud.console_with(server, f"tick {cloud.console(server).count('tick') + 3}")
    for image in cloud.owner.image.images(name="x"):
        cloud.owner.image.delete_image(image)


@pytest.mark.slow
@both
def test_a_server_whose_record_is_lost_runs_again_and_so_do_the_others(
    cloud, make, zone, first, kind
):
    emptied, removed, whole = servers = [kind.start(make, zone, COUNT_BOOTS) for _ in range(3)]
    for server in servers:
        cloud.console_with(server, "boot 1", 120)

    with cloud.agent_down("host-1"):
        # As a power cut leaves them.
        kill = (
            "for file in ../standby */process; do kill -9 $(cut -d ' ' -f 1 $file); rm $file; done"
        )
        cloud.on("host-1", "sh", "-ec", f"cd /run/nova-nested-agent/servers; {kill}")
        (cloud.state("host-1") / "servers" / emptied.id / "server.json").write_text("")
        (cloud.state("host-1") / "servers" / removed.id / "server.json").unlink()

    until(lambda: all("record restored" in cloud.errors(each) for each in (emptied, removed)))
    for server in servers:
        assert "owner 1234:567, boot 2" in cloud.console_with(server, "boot 2", 120)
        cloud.settled(server, "ACTIVE")
    assert cloud.errors(whole).strip() == ""


@pytest.mark.slow
def test_saved_memory_that_does_not_load_is_kept_for_another_try(cloud, make, zone, first):
    compute, server = cloud.owner.compute, guests.VM.start(make, zone, TICK)
    cloud.console_with(server, "tick 1")
    compute.suspend_server(server)
    cloud.settled(server, "SUSPENDED")
    memory = cloud.state("host-1") / "servers" / server.id / "memory"
    whole = memory.read_bytes()

    memory.write_bytes(whole[: len(whole) // 2])
    compute.resume_server(server)
    until(lambda: "The saved memory did not load, and is kept" in cloud.errors(server))
    cloud.settled(server, "SUSPENDED")
    assert memory.stat().st_size == len(whole) // 2

    memory.write_bytes(whole)
    compute.resume_server(server)
    cloud.settled(server, "ACTIVE")
    assert (
        cloud.console_with(server, f"tick {cloud.console(server).count('tick') + 2}").count("is up")
        == 1
    )


@pytest.mark.slow
def test_on_a_nearly_full_host_a_snapshot_is_refused_and_harms_no_server(cloud, make, zone, first):
    make.with_ports = False
    large, other = make.running(zone), make.running(zone)
    cloud.in_guest(large, "head -c 200000000 /dev/zero | tr '\\0' x >/data; sync")

    with cloud.filled("host-1", leaving_mb=600):
        cloud.owner.compute.post(f"/servers/{large.id}/action", json={"createImage": {"name": "x"}})
        until(lambda: "MiB to spare, and a copy of the server's disk needs" in cloud.errors(large))
        cloud.in_guest(other, "head -c 20000000 /dev/urandom >/data; sync; echo more >/more")

    with cloud.filled("host-1", leaving_mb=0):
        cloud.host_with(first, "UNAVAILABLE", "DiskPressure")
        cloud.owner.compute.stop_server(large)
        cloud.settled(large, "SHUTOFF")

    cloud.host_with(first, "READY")
    record = cloud.state("host-1") / "servers" / large.id / "server.json"
    until(lambda: '"start_on_boot":false' in record.read_text())


@pytest.mark.slow
def test_a_vm_that_a_full_disk_has_stopped_goes_on_once_there_is_room(cloud, make, zone, first):
    script = "while head -c 300000 /dev/urandom >>/data; do sync; echo wrote; sleep 0.5; done"
    server = guests.VM.start(make, zone, script)
    cloud.console_with(server, "wrote", 120)

    with cloud.filled("host-1", leaving_mb=0):
        cloud.host_with(first, reason="DiskPressure")
    written = cloud.console(server).count("wrote")

    until(lambda: cloud.console(server).count("wrote") > written + 3)
    assert "error" not in cloud.console(server).lower()


@pytest.mark.slow
def test_a_disk_that_nova_does_not_know_is_shown_until_its_owner_discards_it(cloud, make, first):
    stranger = "00000000-0000-4000-8000-000000000007"
    with cloud.agent_down("host-1"):
        (cloud.state("host-1") / "servers" / stranger).mkdir()
        (cloud.state("host-1") / "servers" / stranger / "disk").write_text("data")

    shown = cloud.host_with(first, "READY", "UnknownDisks")
    assert stranger in shown.conditions[-1]["message"]
    assert "no such server" in cloud.agent("host-1", "discard", "../images", ok=False)
    cloud.agent("host-1", "discard", stranger)

    until(lambda: "Tidy" not in [each["type"] for each in cloud.host(first).conditions])
