"""What a pool's drain may do, what a pin holds off, and the turns of a group's members."""

import datetime

import pytest
from msgspec.structs import replace

from nova_nested.controller.packing import consolidation, survey
from nova_nested.db import hosts, records, zones
from nova_nested.protocol import messages
from tests.inprocess import (
    on_demand,
    scenes,
    test_companions,
    test_drain_health,
    test_healing,
    test_placing,
    test_zone_healing,
)
from tests.inprocess.test_placing import migrations
from tests.inprocess.test_rebalancing import pin, places, two_vms
from tests.inprocess.users import NEW


def begin(world, consolidate, task=records.Task.DRAIN):
    """Empty the first host as a pool does."""
    drain = records.Drain(
        task=task, started_at=records.now(), by_pool=True, consolidate=consolidate
    )
    world.database.run(hosts.update, world.first.id, disabled=True, emptying=drain)


def drain_of(world):
    return world.database.run(hosts.get, world.first.id).emptying


def outcome(world):
    for _ in range(12):
        world.controller = world.new_controller()
        world.converge()
        if (drain := drain_of(world)).is_done or drain.is_stuck:
            return drain
    raise AssertionError(drain)


def test_a_container_is_stopped_to_save_room_only_with_the_policy_cold(world):
    zone = world.database.run(zones.get, world.zone["id"])
    layout = survey.Survey(world.cloud).read(zone, world.database.run(hosts.find))
    foreseen = {e: consolidation.cheapest(layout, [world.first.id], e) for e in ("live", "cold")}
    assert "have to be stopped" in foreseen["live"].obstacle and not foreseen["cold"].obstacle

    for policy, words in (("live", "is not stopped"), ("never", "moves no server")):
        begin(world, policy)
        assert words in outcome(world).progress and migrations(world) == []
    begin(world, "cold")

    assert outcome(world).is_done and places(world) == [1]


@pytest.mark.slow
def test_a_stopped_server_moves_under_the_policy_live(world):
    world.act(world.resident, "os-stop")
    begin(world, "live")

    assert outcome(world).is_done and world.status(world.resident) == "SHUTOFF"


@pytest.mark.slow
def test_vms_move_live_to_save_room(stage):
    world = two_vms(stage).world
    begin(world, "live")

    assert outcome(world).is_done
    assert migrations(world) == [("live-migration", "completed")] * 2


@pytest.mark.slow
@pytest.mark.parametrize("step", [messages.CheckPlatform, messages.ExpectVm])
def test_a_live_move_that_fails_or_is_turned_down_stops_no_vm(stage, monkeypatch, step):
    monkeypatch.setattr("nova_nested.controller.drain.drain_plan._RETRY", datetime.timedelta())
    world = (live := two_vms(stage)).world
    world.second.fail(step)
    begin(world, "live")

    drain = outcome(world)

    assert drain.is_stuck and "So the pool keeps the host" in drain.progress
    assert {kind for kind, _ in migrations(world)} == {"live-migration"}
    assert list(live.source.vms.values()) == ["running"] * 2


@pytest.mark.slow
def test_no_server_moves_to_save_room_unless_the_scheduler_has_a_host_for_each(world):
    rival = world.server(on=world.second)
    test_companions.hinted(world, different_host=rival)
    begin(world, "cold")

    assert "different_host" in outcome(world).progress and migrations(world) == []


@pytest.mark.slow
def test_a_drain_that_is_called_off_first_confirms_its_moves(crowded):
    world = crowded
    world.server(on=world.first)
    begin(world, "cold")
    while not migrations(world):
        world.controller.converge()
        world.run()
    called_off = replace(drain_of(world), called_off="The room is needed.")
    world.database.run(hosts.update, world.first.id, emptying=called_off)

    assert outcome(world).progress.startswith("The room is needed.")
    assert migrations(world) == [("migration", "confirmed")] * 2 and places(world) == [0, 1, 1]


def test_a_move_that_is_under_way_when_its_drain_is_ended_is_confirmed(world):
    world.api.ok(f"POST /v1/hosts/{world.first.id}/drain")
    while world.status(world.resident) == "ACTIVE":
        world.run()
        world.controller.converge()

    world.api.ok(f"PATCH /v1/hosts/{world.first.id}", {"disabled": False})
    world.converge()
    world.converge()

    assert (world.status(world.resident), world.host_of(world.resident)) == ("ACTIVE", world.second)


@pytest.mark.slow
def test_a_pinned_server_is_drained_by_a_person_and_not_by_a_pool(crowded):
    world = crowded
    pin(world, world.resident)
    begin(world, "cold")
    assert "is pinned" in outcome(world).progress and migrations(world) == []

    begin(world, None)
    assert "Drain the host yourself" in outcome(world).progress
    assert world.host_of(world.resident) is world.first and places(world) == [0, 1]

    (step,) = world.api.ok(f"GET /v1/hosts/{world.first.id}/drain", **NEW)["servers"]
    assert step["is_pinned"] and not step["obstacle"]
    assert test_companions.drain(world) is None and places(world) == [1, 1]


@pytest.mark.slow
def test_a_zone_heals_a_pinned_server_only_once_its_pin_is_gone(stage, monkeypatch):
    zone = test_zone_healing.HealingZone(world := stage.world(scenes.tunnel_hosts), monkeypatch)
    pin(world, server := zone.application())

    zone.lose(world.first)
    assert "is pinned" in world.conditions(world.first)["ServersWait"]
    assert "unset its metadata nested:pinned" in world.errors(server)

    pin(world, server, "false")
    zone.converge()
    assert world.host_of(server) is world.second


@pytest.mark.slow
def test_a_pool_neither_rebuilds_a_pinned_server_nor_stops_the_parent_for_it(stage):
    world = (pool := test_healing.Pool(stage)).world
    pin(world, pool.child)

    replacement = pool.heal()
    assert "evacuate it yourself" in world.conditions(pool.host)["Stuck"]
    assert (world.host_of(pool.child), world.status(pool.parent)) == (pool.host, "ACTIVE")

    world.api.ok(f"POST /v1/hosts/{pool.host.id}/evacuate")
    pool.converge(5)
    assert world.host_of(pool.child) is replacement


def members_on_two_hosts(world):
    world.owner.delete(f"/servers/{world.resident}")
    for _ in range(2):
        world.host()
    world.converge()
    apart = test_companions.group(world, "anti-affinity")
    made = [
        test_placing.create(world, {"nested_host": e.id, "group": apart})
        for e in world.machines[:2]
    ]
    world.servers[:] = [each.json()["server"]["id"] for each in made]


@pytest.mark.slow
@pytest.mark.parametrize("other", ["drain", "move"])
def test_members_of_a_group_move_one_at_a_time_also_from_two_hosts(world, other):
    members_on_two_hosts(world)
    world.api.ok(f"POST /v1/hosts/{world.first.id}/drain")
    if other == "drain":
        world.api.ok(f"POST /v1/hosts/{world.second.id}/drain")
    else:
        test_placing.move(world, world.neighbour, world.machines[3])

    most = 0
    for _ in range(8):
        world.controller.converge()
        most = max(most, sum(bool(world.show(e)["OS-EXT-STS:task_state"]) for e in world.servers))
        world.run()

    assert most == 1 and [status for _, status in migrations(world)] == ["confirmed"] * 2


@pytest.mark.slow
def test_a_member_waits_until_the_one_that_another_drain_has_moved_is_healthy(world):
    members_on_two_hosts(world)
    for number, host in enumerate(world.machines):
        state = "healthy" if number < 2 else "starting"
        test_drain_health.report(world, host, dict.fromkeys(world.servers, state))
    for host in world.machines[:2]:
        world.api.ok(f"POST /v1/hosts/{host.id}/drain")

    for _ in range(5):
        world.converge()

    assert len(migrations(world)) == 1
    assert "waits for another member" in str([*map(world.conditions, world.machines[:2])])


@pytest.mark.slow
def test_after_a_failed_move_the_pools_host_takes_servers_again(stage, monkeypatch):
    zone = on_demand.Zone(stage, world := stage.world(on_demand.empty_pool), monkeypatch)
    crowd = [zone.create() for _ in range(3)]
    joined = [zone.join(each) for each in zone.boots(2)]
    zone.until(lambda: {world.status(each) for each in crowd} == {"ACTIVE"})
    world.owner.delete(f"/servers/{crowd[0]}")
    for each in joined:
        each.fail(messages.BeginExport)

    zone.set(idle_minutes=0, consolidate="cold")
    # The pool starts to watch in the past, since a drain's start must not be after Nova's clock.
    world.controller = world.new_controller()
    for minutes in (-9, 3, 3, 3):
        zone.pass_minutes(minutes)

    def told():
        found = zone.call(f"GET /v1/zones/{world.zone['id']}/events")["events"]
        return [each["message"] for each in found if each["type"] == "host.reinstate"]

    zone.until(told, 20000)
    zone.until(lambda: [each["status"] for each in zone.hosts()] == ["READY"] * 2)
    assert "failed to move" in told()[0] and zone.pool()["size"] == 2
    assert len(migrations(world)) == 1 and {world.status(e) for e in crowd[1:]} == {"ACTIVE"}
