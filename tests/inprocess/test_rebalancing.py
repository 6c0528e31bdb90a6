"""A zone's owner rebalances it."""

import pytest

from nova_nested.cloud import scheduling
from nova_nested.cmd import recovery
from nova_nested.protocol import messages
from tests.inprocess import (
    scenes,
    test_companions,
    test_drain_health,
    test_live_migration,
    test_members,
    test_placing,
    test_published_ports,
    vms,
)
from tests.inprocess.test_monitoring import OTHER
from tests.inprocess.test_placing import migrations
from tests.inprocess.users import NEW


def call(world, method, body=None):
    return world.api.ok(f"{method} /v1/zones/{world.zone['id']}/rebalance", body, **NEW)


def start(world, cold=True):
    return call(world, "POST", {"cold": cold})


def dry_run(world, cold=True):
    return world.api.ok(f"GET /v1/zones/{world.zone['id']}/rebalance-plan?cold={cold}", **NEW)


def staying(plan):
    return {each["server_id"]: each["reason"] for each in plan["staying"]}


def outcome(world):
    """Every pass has a new controller."""
    for _ in range(20):
        world.new_controller().converge()
        world.run()
        if (shown := call(world, "GET"))["state"] not in ("running", "cancelling"):
            return shown
    raise AssertionError(shown)


def pin(world, server, value="True"):
    world.admin.post(f"/servers/{server}/metadata", json={"metadata": {"nested:pinned": value}})


def set_packing(world, packing):
    world.api.ok(f"PATCH /v1/zones/{world.zone['id']}", {"packing": packing})
    world.converge()


def places(world):
    return sorted(world.machines.index(world.host_of(each)) for each in world.servers)


def four_servers(stage):
    world = stage.world(scenes.two_servers)
    for _ in range(2):
        world.server(on=world.first)
    return world


@pytest.fixture
def lopsided(stage):
    """Four containers on the first host, and none on the second."""
    return stage.world(four_servers)


def two_vms(stage):
    """The hosts, and two VMs on the first."""
    live = test_live_migration.Migration(world := stage.world(test_live_migration.two_hosts))
    world.request_server(with_port=True, on=world.first, imageRef=vms.image(world.services.glance))
    world.run()
    return live


def test_a_rebalance_stops_a_server_only_when_told_to_and_survives_every_crash(crowded):
    world = crowded
    assert all("would have to be stopped" in e for e in staying(dry_run(world, False)).values())
    unasked = call(world, "POST", {})
    assert (unasked["state"], len(unasked["staying"]), unasked["moves"]) == ("done", 2, [])
    (foreseen,) = dry_run(world)["moves"]
    assert foreseen["host_id"] == world.second.id and "container" in foreseen["stop_reason"]
    assert migrations(world) == [] and not world.consumers(world.second)

    assert start(world)["moves"] == [foreseen]
    shown = outcome(world)

    assert (shown["state"], shown["message"]) == ("done", "Moved 1 of 1 server(s).")
    assert world.host_of(foreseen["server_id"]) is world.second
    assert migrations(world) == [("migration", "confirmed")]
    assert dry_run(world)["moves"] == dry_run(world)["staying"] == []


@pytest.mark.slow
def test_a_pack_zone_empties_the_host_that_costs_least(crowded):
    world = crowded
    lone = world.server(on=world.second)
    set_packing(world, "pack")

    assert [each["server_id"] for each in start(world)["moves"]] == [lone]
    assert outcome(world)["state"] == "done" and places(world) == [0, 0, 0]


@pytest.mark.slow
def test_vms_move_live_without_permission(stage):
    live = two_vms(stage)

    (move,) = start(live.world, cold=False)["moves"]

    assert move["stop_reason"] is None and outcome(live.world)["state"] == "done"
    assert migrations(live.world) == [("live-migration", "completed")]


@pytest.mark.slow
def test_a_vm_that_turns_out_not_to_move_live_is_not_stopped(stage):
    world = (live := two_vms(stage)).world
    world.second.fail(messages.CheckPlatform)
    start(world, cold=False)

    shown = outcome(world)

    assert shown["state"] == "failed" and "may not stop it" in shown["message"]
    assert {kind for kind, _ in migrations(world)} == {"live-migration"}
    assert list(live.source.vms.values()) == ["running"] * 2


@pytest.mark.slow
def test_the_dry_run_says_why_each_server_stays(crowded):
    world = crowded
    pin(world, world.resident)
    world.act(world.neighbour, "lock")
    together, apart = (test_companions.group(world, e) for e in ("affinity", "anti-affinity"))
    members = [test_companions.hinted(world, group=together) for _ in range(2)]
    elsewhere = {"nested_host": world.second.id, "group": apart}
    test_placing.create(world, elsewhere, **test_published_ports.publishing())
    rival = test_companions.hinted(world, group=apart)
    web = test_companions.hinted(world, test_published_ports.publishing())

    plan = dry_run(world)

    expected = {world.resident: "pinned", world.neighbour: "locked", web: "its ports"}
    expected |= {rival: "its group", **dict.fromkeys(members, "keeps it with another")}
    assert plan["moves"] == [] and staying(plan).keys() == expected.keys()
    assert all(words in staying(plan)[server] for server, words in expected.items())


@pytest.mark.slow
def test_a_host_that_the_scheduler_refuses_is_left_out_of_the_plan(crowded):
    world, third = crowded, crowded.host()
    world.converge()

    def disable(host):
        """In Nova alone, so that only the scheduler knows."""
        (service,) = world.admin.get(f"/os-services?host={host.name}").json()["services"]
        world.admin.put(f"/os-services/{service['id']}", json={"status": "disabled"})
        assert scheduling.destination(world.cloud, world.resident, host.id).reason

    assert [each["host_id"] for each in dry_run(world)["moves"]] == [world.second.id]
    disable(world.second)
    assert [each["host_id"] for each in dry_run(world)["moves"]] == [third.id]
    disable(third)
    assert "The scheduler refuses" in staying(dry_run(world))[world.resident]


@pytest.mark.slow
def test_a_cancelled_rebalance_finishes_its_move_and_begins_no_other(lopsided):
    world = lopsided
    start(world)
    path = f"POST /v1/zones/{world.zone['id']}/rebalance"
    assert "already" in world.api.refused(409, path, {}, **NEW)
    world.controller.converge()

    assert call(world, "DELETE")["state"] == "cancelling"
    shown = outcome(world)

    assert [each["state"] for each in shown["moves"]] == ["done", "skipped"]
    assert shown["state"] == call(world, "DELETE")["state"] == "cancelled"
    assert migrations(world) == [("migration", "confirmed")]


@pytest.mark.slow
@pytest.mark.parametrize("change", ["pinned", "deleted", "filled", "disabled", "repacked"])
def test_a_move_that_the_zone_has_outdated_is_not_made(crowded, change):
    world = crowded
    (move,) = start(world)["moves"]
    if change == "pinned":
        pin(world, move["server_id"])
    elif change == "deleted":
        world.owner.delete(f"/servers/{move['server_id']}")
        world.run()
    elif change == "filled":
        world.server(on=world.second)
    elif change == "disabled":
        world.api.ok(f"PATCH /v1/hosts/{world.second.id}", {"disabled": True})
    else:
        set_packing(world, "pack")

    shown = outcome(world)

    assert shown["state"] == ("cancelled" if change == "repacked" else "done")
    assert shown["moves"][0]["state"] == "skipped" and migrations(world) == []


@pytest.mark.slow
def test_a_failed_move_ends_the_rebalance(lopsided):
    lopsided.first.fail(messages.BeginExport)
    start(lopsided)

    shown = outcome(lopsided)

    assert shown["state"] == "failed" and "it broke" in shown["message"]
    assert len(migrations(lopsided)) == 1 and places(lopsided) == [0] * 4


@pytest.mark.slow
def test_the_next_server_moves_only_once_the_last_is_healthy(lopsided):
    world = lopsided
    test_drain_health.report(world, world.second, dict.fromkeys(world.servers, "starting"))
    start(world)
    for _ in range(5):
        world.converge()
    assert "is not healthy yet" in call(world, "GET")["message"]

    test_drain_health.report(world, world.second, dict.fromkeys(world.servers, "unhealthy"))

    assert "is unhealthy after its move" in outcome(world)["message"]
    assert places(world) == [0, 0, 0, 1]


@pytest.mark.slow
def test_a_restored_database_resumes_no_rebalance(crowded):
    start(crowded)

    list(recovery.recover(crowded.database, crowded.cloud))

    assert crowded.api.refused(404, f"GET /v1/zones/{crowded.zone['id']}/rebalance", **NEW)


def test_only_the_zones_owner_rebalances_it_or_sees_the_plan(world):
    test_members.invite(world)
    test_members.answer(world, "accepted")
    path = f"/v1/zones/{world.zone['id']}/rebalance"
    reading, writing = (f"GET {path}", f"GET {path}-plan"), (f"POST {path}", f"DELETE {path}")
    start(world)

    for line in (*reading, *writing):
        body = {} if line.startswith("POST") else None
        assert world.api.refused(403, line, body, project=OTHER, **NEW)
        assert world.api.refused(404, line, body, project=test_placing.STRANGER, **NEW)
        assert "microversion 1.7" in world.api.refused(404, line, body)
        status = world.api(line, body, roles="reader", **NEW).status_int
        assert status == (200 if line in reading else 403)
    for body in ({"cold": "yes"}, {"dry_run": True}):
        assert world.api.refused(400, f"POST {path}", body, **NEW)
