"""A zone's owner names the host of a new server, and moves a server to one."""

import pytest

from nova_nested.db import server_moves
from nova_nested.protocol import messages
from tests.inprocess import test_live_migration, test_members
from tests.inprocess.test_monitoring import OTHER
from tests.inprocess.users import NEW

STRANGER = "d" * 32


def create(world, hints, project=None, **fields):
    """Return the API's response. The server is built if that is a success."""
    client = world.services.client("nova", "compute", "2.88", project) if project else world.owner
    server = {"name": "new", "flavorRef": "small", "imageRef": world.services.glance.container}
    body = {"server": server | {"networks": "none"} | fields, "os:scheduler_hints": hints}
    response = client.post("/servers", json=body, raise_exc=False)
    world.broker.deliver()
    return response


def on(world, host, **fields):
    response = create(world, {"nested_host": host}, **fields)
    assert response.ok, response.text
    return response.json()["server"]["id"]


def name_of(world, host):
    return world.api.ok(f"GET /v1/hosts/{host.id}")["name"]


def admit_member(world):
    test_members.invite(world)
    test_members.answer(world, "accepted")


def move(world, server, to=None):
    return world.api.ok(f"POST /v1/servers/{server}/move", {"host_id": to and to.id}, **NEW)


def refused(world, status, server, to=None, **options):
    body = {"host_id": to and to.id}
    return world.api.refused(status, f"POST /v1/servers/{server}/move", body, **NEW, **options)


def outcome(world, server, between=lambda: None):
    for _ in range(8):
        world.controller.converge()
        between()
        world.run()
        if (shown := world.api.ok(f"GET /v1/servers/{server}/move", **NEW))["state"] != "moving":
            return shown
    raise AssertionError(shown)


def migrations(world):
    found = world.admin.get("/os-migrations").json()["migrations"]
    return [(each["migration_type"], each["status"]) for each in reversed(found)]


def test_the_owner_names_a_host_under_novas_own_policy_and_it_binds_no_later_move(world):
    # The scheduler by itself would spread to the second.
    with world.services.forbidding("compute:servers:create:requested_destination"):
        by_name = on(world, name_of(world, world.first))
        by_id = on(world, [world.first.id], availability_zone=world.zone["availability_zone"])
    assert world.host_of(by_name) is world.host_of(by_id) is world.first

    world.act(by_name, "migrate")

    assert world.host_of(by_name) is world.second


@pytest.mark.slow
def test_the_hint_binds_neither_an_unshelve_nor_an_evacuation(world):
    shelved, lost = (on(world, world.first.id) for _ in range(2))
    world.act(shelved, "shelve")
    world.lose(world.first)
    world.converge()

    world.act(shelved, "unshelve")
    world.act(lost, "evacuate", {})

    assert world.host_of(shelved) is world.host_of(lost) is world.second


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "words"),
    [({"disabled": True}, "offline or disabled"), ({"reserved_disk_gb": 1023}, "has no room")],
)
def test_a_named_host_that_cannot_take_the_server_says_why(world, change, words):
    world.api.ok(f"PATCH /v1/hosts/{world.first.id}", change)
    world.converge()

    shown = world.show(on(world, world.first.id))

    assert shown["status"] == "ERROR" and words in shown["fault"]["message"]


@pytest.mark.slow
def test_novas_filters_still_judge_a_named_host(world):
    hints = {"nested_host": world.first.id, "different_host": world.resident}

    assert world.status(create(world, hints).json()["server"]["id"]) == "ERROR"


def test_the_hint_tells_a_member_and_a_stranger_nothing_of_hosts(world):
    admit_member(world)
    real = (world.first.id, name_of(world, world.first))

    answers = {
        (response.status_code, response.text)
        for project in (OTHER, STRANGER)
        for host in (*real, "none-such")
        for zone in (world.zone["availability_zone"], "none-such")
        if (response := create(world, {"nested_host": host}, project, availability_zone=zone))
        is not None
    }

    ((status, text),) = answers
    assert status == 400 and "Only a zone's owner can name a host" in text


def test_a_hint_that_cannot_be_honoured_is_refused(world):
    host = world.first.id
    for hint, fields, words in (
        ([host, world.second.id], {}, "once, with a host's name"),
        ({"a": 1}, {}, "once, with a host's name"),
        ("x" * 256, {}, "once, with a host's name"),
        ("\ud800%", {}, "names no host"),
        (host, {"availability_zone": "nova"}, world.zone["availability_zone"]),
        (host, {"host": world.second.name}, "only once"),
    ):
        response = create(world, {"nested_host": hint}, **fields)
        assert response.status_code == 400 and words in response.text, hint


def test_a_move_to_a_host_is_confirmed_though_the_controller_dies_at_every_step(world):
    assert move(world, world.resident, world.second)["state"] == "moving"
    assert "being moved already" in refused(world, 409, world.resident)

    def new_controller():
        world.controller = world.new_controller()

    shown = outcome(world, world.resident, new_controller)

    assert (shown["state"], shown["host_id"]) == ("done", world.second.id)
    assert (world.status(world.resident), world.host_of(world.resident)) == ("ACTIVE", world.second)
    assert migrations(world) == [("migration", "confirmed")]
    assert world.disks(world.resident) == [world.resident]


@pytest.mark.slow
def test_a_move_is_asked_for_again_if_the_controller_died_just_before_asking(world):
    move(world, world.resident)
    world.database.run(server_moves.update, world.resident, tries=1)

    assert outcome(world, world.resident)["state"] == "done"
    move(world, world.resident)
    assert outcome(world, world.resident)["host_id"] == world.first.id


@pytest.mark.slow
def test_a_move_that_fails_gives_the_cause_and_is_not_tried_again(world):
    world.first.fail(messages.BeginExport)
    move(world, world.resident)

    shown = outcome(world, world.resident)
    world.converge()

    assert shown["state"] == "failed" and "it broke" in shown["message"]
    assert len(migrations(world)) == 1 and world.host_of(world.resident) is world.first


@pytest.mark.slow
def test_a_resize_that_slips_in_before_a_move_is_left_to_its_user(world):
    move(world, world.resident)
    world.act(world.resident, "resize", {"flavorRef": "large"})

    assert outcome(world, world.resident)["state"] == "failed"
    assert world.status(world.resident) == "VERIFY_RESIZE"


@pytest.mark.slow
def test_a_vm_moves_live(stage):
    live = test_live_migration.Migration(world := stage.world(test_live_migration.two_hosts))
    move(world, live.vm, world.second)

    assert outcome(world, live.vm)["state"] == "done"
    assert migrations(world) == [("live-migration", "completed")]
    assert (live.source.vms, live.destination.vms) == ({}, {live.vm: "running"})


@pytest.mark.slow
def test_a_vm_that_the_hosts_turn_down_twice_is_moved_cold(stage):
    live = test_live_migration.Migration(world := stage.world(test_live_migration.two_hosts))
    world.second.fail(messages.CheckPlatform)
    move(world, live.vm)

    outcome(world, live.vm)

    assert [kind for kind, _ in migrations(world)] == [*["live-migration"] * 2, "migration"]


def test_a_move_that_is_bound_to_fail_is_refused_with_the_cause(world):
    server = world.resident
    assert "already" in refused(world, 409, server, world.first)
    for action, undo, words in (("lock", "unlock", "is locked"), ("pause", "unpause", "is PAUSED")):
        world.act(server, action)
        assert words in refused(world, 409, server)
        world.act(server, undo)
    world.api.ok(f"PATCH /v1/hosts/{world.second.id}", {"disabled": True})
    world.controller.converge()

    assert "named host is offline or disabled" in refused(world, 409, server, world.second)
    assert "other hosts are offline or disabled" in refused(world, 409, server)
    assert migrations(world) == []


@pytest.mark.slow
def test_only_the_zones_owner_moves_a_server_and_a_members_too(world):
    admit_member(world)
    theirs = test_members.server_of(world, OTHER)
    path = f"GET /v1/servers/{theirs}/move"

    assert "Only the owner of the server's zone" in refused(world, 403, theirs, project=OTHER)
    assert refused(world, 403, theirs, world.first, project=OTHER)
    assert refused(world, 404, world.resident, project=OTHER)
    assert refused(world, 404, theirs, project=STRANGER)
    assert refused(world, 403, theirs, roles="reader")
    move(world, theirs)
    assert outcome(world, theirs)["state"] == "done"
    assert world.api.ok(path, roles="reader", **NEW)
    for project in (OTHER, STRANGER):
        assert world.api.refused(404, path, project=project, **NEW)


def test_our_routes_in_nova_do_not_exist_for_a_tenant(world):
    body = {"action": "forged", "text": "words"}
    for route in ("os-nested-destination", "os-nested-incidents"):
        path = f"/servers/{world.resident}/{route}"
        assert world.owner.post(path, json=body, raise_exc=False).status_code == 404
        wrong = {"ignore": "all", "action": "No Such"}
        assert world.admin.post(path, json=wrong, raise_exc=False).status_code == 400
    assert "forged" not in world.errors(world.resident)
