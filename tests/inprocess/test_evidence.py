"""A disk or a server goes only when Nova says that it was deleted, or is safely elsewhere."""

import shutil

import pytest

from nova_nested.db import pending_deletes
from nova_nested.protocol import messages
from tests.unit import samples


def test_the_source_of_an_unconfirmed_move_is_not_reclaimed(moved):
    refusal = moved.api.refused(409, f"DELETE /v1/hosts/{moved.first.id}")

    assert f"server {moved.resident}" in refusal and "confirmed or reverted" in refusal
    assert moved.first.disks(moved.resident) == {"aside": moved.resident}


def test_a_drain_is_not_done_while_the_host_keeps_the_disk_of_an_unconfirmed_resize(moved):
    moved.age_moves()
    moved.api.ok(f"POST /v1/hosts/{moved.first.id}/drain")

    moved.converge()
    assert "confirmed or reverted" in moved.conditions(moved.first)["Stuck"]

    moved.act(moved.resident, "confirmResize")
    moved.converge()
    assert moved.conditions(moved.first).keys() == {"DisabledByOwner"}


def test_an_agent_that_is_released_keeps_the_disks_that_it_has(moved):
    answer = moved.first.answer(messages.Release())

    assert isinstance(answer, messages.Failure)
    assert moved.first.disks(moved.resident) == {"aside": moved.resident}


@pytest.mark.parametrize("trouble", ["has lost its copy", "is off"])
def test_a_revert_keeps_the_only_copy_within_reach(moved, trouble):
    server, source = moved.resident, moved.first
    source.power_off()
    if trouble == "has lost its copy":
        shutil.rmtree(source.folder(server, "aside"))
        source.start_agent()
    moved.run()

    moved.act(server, "revertResize")

    assert moved.second.disks(server) == {"servers": server} and moved.second.guest(server)
    assert moved.status(server) == "VERIFY_RESIZE"
    assert "revertResize: The server cannot go back" in moved.errors(server)


def test_a_move_from_a_host_that_is_given_up_for_lost_is_confirmed(moved):
    moved.lose(moved.first)

    moved.api.ok(f"DELETE /v1/hosts/{moved.first.id}?force=true")
    moved.converge()

    assert (moved.status(moved.resident), moved.disks(moved.resident)[1]) == (
        "ACTIVE",
        moved.resident,
    )
    assert moved.consumers(moved.first) == set()


def test_a_move_to_a_host_that_is_evacuated_goes_back_to_its_disk(moved):
    moved.lose(moved.second)

    moved.api.ok(f"POST /v1/hosts/{moved.second.id}/evacuate")
    moved.converge()

    assert (moved.status(moved.resident), moved.host_of(moved.resident)) == ("ACTIVE", moved.first)
    assert moved.first.disks(moved.resident) == {"servers": moved.resident}


def test_a_failed_move_does_not_bring_back_the_disk_of_an_earlier_one(world):
    server, host = world.resident, world.first
    host.kill_agent()
    shutil.copytree(host.folder(server), host.folder(server, "aside"))
    world.write(server, "newer")
    host.start_agent()
    host.fail(messages.DropAside)
    host.fail(messages.BeginExport)
    world.run()

    world.act(server, "migrate")

    assert (world.status(server), host.disks(server)["servers"]) == ("ACTIVE", "newer")


@pytest.mark.parametrize("kind", ["servers", "aside"])
def test_a_disk_that_nova_knows_nothing_of_is_kept_and_shown(world, kind):
    stranger, host = samples.an_id(7), world.first
    shutil.copytree(host.folder(world.resident), host.folder(stranger, kind))
    host.kill_agent()
    host.start_agent()

    world.converge()

    assert host.disks(stranger) == {kind: world.resident}
    assert stranger in world.conditions(host)["UnknownDisks"]


@pytest.mark.parametrize("damage", ["emptied", "removed"])
def test_a_server_whose_record_is_lost_keeps_its_disk_and_runs_again(crowded, damage):
    server, host = crowded.resident, crowded.first
    host.power_off()
    record = host.folder(server) / "server.json"
    record.write_text("") if damage == "emptied" else record.unlink()

    host.start_agent()
    assert host.guest(crowded.neighbour) and host.disks(server) == {"servers": server}
    crowded.run()

    assert host.guest(server) and len(host.plugged) == 2
    assert "record of the server" in crowded.errors(server)


def test_a_host_that_returns_keeps_a_server_until_its_evacuation_is_done(world):
    server, host = world.resident, world.first
    world.lose(host)
    world.ask(server, "evacuate", {})
    world.broker.waiting.clear()

    host.start_agent()
    world.run()

    assert host.disks(server) == {"servers": server}


def test_an_evacuation_that_ends_after_the_host_has_returned_removes_its_copy(world):
    server, host = world.resident, world.first
    world.lose(host)
    world.second.before(messages.CreateServer, lambda: (host.start_agent(), world.tend(host)))

    world.act(server, "evacuate", {})
    world.settle()

    assert (host.disks(server), world.consumers(host)) == ({}, set())
    assert world.second.guest(server)


def test_a_pending_delete_from_a_backup_spares_a_server_that_has_come_back(world):
    with world.database.transaction() as connection:
        pending_deletes.add(connection, world.first.id, world.resident)

    world.restart()
    world.run()

    assert world.disks(world.resident) == [world.resident]


def test_a_drain_is_not_done_because_the_cell_is_down(world):
    world.api.ok(f"POST /v1/hosts/{world.first.id}/drain")
    world.broker.losing.add("migrate_server")
    world.converge()

    with world.services.cell_down():
        world.controller.converge()
        world.controller.converge()
        world.api.refused(503, f"DELETE /v1/hosts/{world.first.id}")

    assert world.conditions(world.first).keys() & {"Emptying", "Stuck"}


def test_a_forced_reclaim_deletes_nothing_when_nova_ignores_the_host_filter(world):
    world.lose(world.second)
    world.api.ok(f"DELETE /v1/hosts/{world.second.id}?force=true")

    with world.services.forbidding("os_compute_api:servers:allow_all_filters"):
        world.converge()

    assert (world.status(world.resident), world.disks(world.resident)) == (
        "ACTIVE",
        [world.resident],
    )


def test_a_port_that_a_list_leaves_out_stays_on_its_server(world):
    world.poll_ports()

    world.neutron.lists_ports = False
    world.poll_ports()
    world.restart()
    world.converge()

    assert len(world.first.plugged) == 1
