"""A stalled server says so in its events and in its host's conditions."""

from nova_nested.db.records import StallKind
from tests.inprocess.test_history import NEW


def note(world, kind, causes):
    world.session(world.first).host.stalls.note(kind, causes)
    world.converge()


def actions(world, server_id):
    shown = world.owner.get(f"/servers/{server_id}/os-instance-actions").json()
    return [each["action"] for each in shown["instanceActions"]]


def history(world):
    found = world.api.ok(f"GET /v1/hosts/{world.first.id}/events", **NEW)["events"]
    return [each["type"] for each in found if "stall" in each["type"]]


def test_a_stall_shows_with_its_cause_until_it_is_over(crowded):
    world = crowded

    note(world, StallKind.NETWORK, {world.resident: "The cable is out."})

    message = world.conditions(world.first)["NetworkStalled"]
    assert "The cable is out." in message
    assert (world.resident in message, world.neighbour in message) == (True, False)
    assert "network is stalled. The cable is out." in world.errors(world.resident)
    assert not world.errors(world.neighbour)
    assert world.api.ok(f"GET /v1/hosts/{world.first.id}")["status"] == "READY"

    note(world, StallKind.NETWORK, {})

    assert not world.conditions(world.first)
    assert "network-stall-over" in actions(world, world.resident)
    assert history(world) == ["host.stall_over", "host.stalled"]


def test_the_end_of_one_kind_of_stall_leaves_the_other(world):
    for kind in StallKind:
        note(world, kind, {world.resident: "The cable is out."})

    note(world, StallKind.NETWORK, {})

    assert set(world.conditions(world.first)) == {"VolumeStalled"}


def test_a_host_that_stalls_again_and_again_adds_few_events_to_its_server(world):
    for _ in range(3):
        for causes in ({world.resident: "The cable is out."}, {}):
            world.session(world.first).host.stalls.note(StallKind.VOLUME, causes)

    assert sum("volume" in each for each in actions(world, world.resident)) == 2


def test_the_next_worker_does_not_show_a_stall_that_it_has_not_seen(world):
    note(world, StallKind.VOLUME, {world.resident: "The cable is out."})

    world.restart()
    world.converge()

    assert not world.conditions(world.first)
