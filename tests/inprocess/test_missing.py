"""A connected host lacks servers that Nova places on it."""

import shutil

from nova.compute import manager

from nova_nested.common import pki
from tests.inprocess import machine


def join_another_machine(stage, world):
    """As the first host. Return the machine that was that host."""
    former = world.first
    former.disconnect()
    folder = stage.folder / "hosts" / "another"
    world.machines[0] = machine.Machine(folder, former.id, pki.new_key().public_key(), {}, {})
    world.join(world.first)
    world.converge()
    return former


def status(world, host):
    return world.api.ok(f"GET /v1/hosts/{host.id}")["status"]


def test_servers_are_in_error_until_the_machine_that_has_them_joins_again(stage, crowded):
    world, servers = crowded, (crowded.resident, crowded.neighbour)
    world.act(world.neighbour, "os-stop")

    former = join_another_machine(stage, world)

    assert [world.status(each) for each in servers] == ["ERROR", "ERROR"]
    assert "join the first one again" in world.show(world.resident)["fault"]["message"]
    assert status(world, former) == "ERROR"
    assert world.resident in world.conditions(former)["ServersMissing"]

    world.first.kill_agent()
    world.machines[0] = former
    world.join(former)
    world.run(3600)
    world.converge()

    assert [world.status(each) for each in servers] == ["ACTIVE", "SHUTOFF"]
    assert (status(world, former), world.disks(world.resident)) == ("READY", [world.resident])


def test_a_machine_whose_owner_rebuilds_the_servers_on_it_becomes_the_host(stage, world):
    join_another_machine(stage, world)

    world.act(world.resident, "rebuild", {"imageRef": world.services.glance.container})
    world.converge()

    assert (world.status(world.resident), world.conditions(world.first)) == ("ACTIVE", {})


def test_one_missing_server_does_not_close_its_host(crowded):
    host = crowded.first
    host.power_off()
    shutil.rmtree(host.folder(crowded.neighbour))
    host.start_agent()

    crowded.converge()

    assert [crowded.status(each) for each in crowded.servers] == ["ACTIVE", "ERROR"]
    assert status(crowded, host) == "READY"
    assert crowded.neighbour in crowded.conditions(host)["ServersMissing"]


def test_a_server_that_is_deleted_before_its_resize_is_confirmed_is_never_missing(
    moved, monkeypatch
):
    """Nova confirms the resize first, which clears the task that says that it is being deleted."""
    seen, deallocate = [], manager.ComputeManager._try_deallocate_network

    def look_meanwhile(*arguments):
        moved.tend(moved.second)
        seen.append(
            (moved.status(moved.resident), moved.session(moved.second).host.record.leftovers)
        )
        deallocate(*arguments)

    monkeypatch.setattr(manager.ComputeManager, "_try_deallocate_network", look_meanwhile)

    moved.owner.delete(f"/servers/{moved.resident}")
    moved.run()

    assert (seen, moved.status(moved.resident)) == ([("ACTIVE", None)], "DELETED")
