"""Invitations, shares, and the names of projects."""

import pytest

from nova_nested.api.handlers import member
from tests.inprocess.test_monitoring import OTHER, leave_room_for
from tests.unit import samples

NEWEST = {"OpenStack_API_Version": "nested-compute 1.6"}
THIRD = "c" * 32


def get(world, path, **options):
    return world.api.ok(f"GET /v1/{path}", X_Auth_Token="admin", **NEWEST, **options)


def members_of(world):
    return f"/v1/zones/{world.zone['id']}/members"


def invite(world, project=OTHER, **share):
    return world.api.ok(f"POST {members_of(world)}", {"project_id": project, **share}, **NEWEST)


def answer(world, status, project=OTHER):
    world.api.ok(f"PATCH {members_of(world)}/{project}", {"status": status}, project=project)
    world.converge()


def server_of(world, project, **fields):
    world.owner, own = world.services.client("nova", "compute", "2.88", project), world.owner
    server_id, world.owner = world.request_server(**fields), own
    world.run()
    return server_id


def refusal(world, status, project):
    return world.api.refused(status, f"POST {members_of(world)}", {"project_id": project})


@pytest.mark.parametrize("wrong", ["other", "d" * 32])
def test_an_invitation_that_would_reach_nobody_is_refused(world, wrong):
    said = refusal(world, 400, wrong)

    assert f"No project has the ID {wrong}" in said and "not its name" in said
    assert wrong not in world.api(f"GET {members_of(world)}").text
    invite(world)
    assert get(world, "zones?member_status=pending", project=OTHER)["zones"]


def test_nobody_is_invited_while_keystone_cannot_confirm_the_project(world):
    world.services.keystone.is_down = True
    assert "Try again" in refusal(world, 503, OTHER)

    world.services.keystone.is_down = False
    assert invite(world)["status"] == "pending"


def test_a_project_that_has_left_is_invited_again_and_has_to_accept_again(world):
    invite(world, max_servers=2, max_vcpus=3)
    answer(world, "accepted")
    answer(world, "rejected")

    again = invite(world, max_vcpus=4)

    assert (again["status"], again["max_servers"], again["max_vcpus"]) == ("pending", 2, 4)
    assert get(world, "zones", project=OTHER)["zones"] == []
    answer(world, "accepted")
    assert world.status(server_of(world, OTHER)) == "ACTIVE"


def test_each_needless_invitation_says_what_to_do_in_its_place(world, monkeypatch):
    monkeypatch.setattr(member, "_MOST_MEMBERS", 1)
    assert "Give another project's ID" in refusal(world, 409, samples.OWNER)
    invite(world)
    assert "Ask one of its users to accept" in refusal(world, 409, OTHER)
    answer(world, "accepted")
    assert "change its share" in refusal(world, 409, OTHER)
    assert world.api.ok(f"PATCH {members_of(world)}/{OTHER}", {"max_vcpus": 9})["max_vcpus"] == 9
    assert "Remove one" in refusal(world, 409, THIRD)
    world.api.ok(f"DELETE {members_of(world)}/{OTHER}")
    assert invite(world, THIRD)["status"] == "pending"


def test_a_project_is_named_only_to_those_whom_it_has_dealt_with(world):
    zone = f"zones/{world.zone['id']}"
    world.api.ok(f"PATCH /v1/{zone}", {"public": True}, roles="admin")
    world.converge()
    server_of(world, THIRD)

    def names(kind, path=None, **options):
        listed = get(world, path or kind, X_Project_Name="mine", **options)[kind]
        return {each["project_id"]: each["project_name"] for each in listed}

    assert invite(world)["project_name"] is None
    assert names("members", f"{zone}/members") == {samples.OWNER: "mine", OTHER: None, THIRD: None}
    assert names("zones", project=OTHER) == {samples.OWNER: "owner"}
    assert names("zones", project=THIRD) == {samples.OWNER: None}

    answer(world, "accepted")
    server_of(world, OTHER)
    known = {samples.OWNER: "mine", OTHER: "other", THIRD: None}
    assert names("members", f"{zone}/members") == names("servers") == known
    as_admin = {"project": "admin", "roles": "admin"}
    for kind in ("zones", "hosts"):
        assert names(kind, f"{kind}?all_projects=true", **as_admin) == {samples.OWNER: "owner"}
    assert "project_name" not in world.api.ok(f"GET /v1/{zone}")


def test_names_cost_one_call_for_many_rows_and_outlast_keystone(world):
    keystone, projects = world.services.keystone, {f"{n:032x}": f"team-{n}" for n in range(8)}
    keystone.projects |= projects
    for each in projects:
        world.api.zone(f"z{each}", project=each)

    def names():
        listed = get(world, "zones?all_projects=true", project="admin", roles="admin")["zones"]
        return {each["project_name"] for each in listed}

    keystone.calls.clear()
    assert names() == names() == {"owner", *projects.values()}
    assert keystone.calls == ["/projects"]

    keystone.projects[samples.OWNER], keystone.is_down = "renamed", True
    world.clock.skipped += 301
    assert "owner" in names() & names()
    assert len(keystone.calls) == 2
    keystone.is_down = False
    world.clock.skipped += 31
    assert "renamed" in names()


@pytest.mark.parametrize("share", [{"max_servers": 2}, {"max_vcpus": 2}, {"max_memory_mb": 128}])
def test_a_member_is_told_only_of_room_that_its_share_leaves(world, share):
    leave_room_for(world, world.first, 1)
    leave_room_for(world, world.second, 6)
    zone = f"zones/{world.zone['id']}"
    invite(world, **share)
    answer(world, "accepted")

    def room(**options):
        fitting = get(world, f"{zone}/flavors", **options)["flavors"]
        return {each["name"]: each["room"] for each in fitting}.get("small", 0)

    for left in (2, 1):
        assert room(project=OTHER) == left
        assert world.status(server_of(world, OTHER)) == "ACTIVE"

    assert (room(project=OTHER), room()) == (0, 4)
    assert set(get(world, zone, project=OTHER)["free"].values()) == {0}
    assert get(world, zone)["free"]["disk_gb"] == 4
    assert world.status(server_of(world, OTHER)) == "ERROR"
