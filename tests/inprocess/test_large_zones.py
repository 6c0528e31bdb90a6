"""What a zone keeps in Nova's aggregates, and how the released format gets there."""

import base64
import itertools

import pytest
from nova import context, objects
from nova.scheduler.client import report

from nova_nested.cloud import rest
from nova_nested.cmd import recovery
from nova_nested.common import aggregate_metadata, names
from nova_nested.controller import marking, steps
from nova_nested.scheduler import room
from tests.inprocess import scenes
from tests.inprocess.test_members import answer, invite, members_of, server_of
from tests.inprocess.test_monitoring import OTHER
from tests.unit import samples

STRANGER = "c" * 32


def shared_stack(stage):
    world = stage.world(scenes.parent_with_child)
    invite(world)
    answer(world, "accepted")
    return world


@pytest.fixture
def stacked(stage):
    """`resident` is the parent of a host, which has a child. The project OTHER is a member."""
    return stage.world(shared_stack)


def aggregates(world):
    """The zone's first and second. Either may be None."""
    by_name = {
        each["name"]: each for each in world.admin.get("/os-aggregates").json()["aggregates"]
    }
    return [by_name.get(f(world.zone["id"])) for f in (names.aggregate_name, names.details_name)]


def write(world, aggregate, items):
    body = {"set_metadata": {"metadata": items}}
    world.admin.post(f"/os-aggregates/{aggregate['id']}/action", json=body)


def as_released(world, members=(OTHER,), keep_second=False):
    """Leave the zone's aggregate as the released controller writes it."""
    first, second = aggregates(world)
    per_host = ("nested:reach:", "nested:lineage:", "nested:parent:")
    items = {key: value for key, value in second["metadata"].items() if key.startswith(per_host)}
    items |= {f"nested:member:{each}": "accepted" for each in members}
    items |= dict.fromkeys(("nested:prepaid", "nested:public", "nested:trusted"), "false")
    write(world, first, items | {"nested:packing": "spread", "nested:details": None})
    if not keep_second:
        world.admin.delete(f"/os-aggregates/{second['id']}")


def sees_zone(world, project):
    listed = world.services.client("nova", "compute", "2.88", project).get("/os-availability-zone")
    return world.zone["availability_zone"] in listed.text


def is_guarded(world):
    return world.owner.delete(f"/servers/{world.resident}", raise_exc=False).status_code == 409


def test_the_aggregate_that_has_the_hosts_gains_no_item_for_a_host_or_a_member(stage):
    small = set(aggregates(stage.world(scenes.one_server))[0]["metadata"])

    first, second = aggregates(stage.world(shared_stack))

    assert set(first["metadata"]) == small and len(small) <= 6
    assert (len(first["hosts"]), second["hosts"], second["availability_zone"]) == (3, [], None)


def test_a_zone_in_the_released_format_works_before_the_controller_is_upgraded(stacked):
    as_released(stacked)

    assert stacked.status(server_of(stacked, OTHER)) == "ACTIVE"
    assert is_guarded(stacked) and not sees_zone(stacked, STRANGER)


def test_the_released_format_is_moved_whole_however_often_that_is_interrupted(stacked, monkeypatch):
    before = aggregates(stacked)
    as_released(stacked)
    monkeypatch.setattr(marking, "_MOST_CHANGES", 4)
    real, calls = steps.SetMetadata.run, itertools.count(1)

    def run_one_and_fail(*arguments):
        if next(calls) % 2:
            return real(*arguments)
        assert sees_zone(stacked, OTHER) and not sees_zone(stacked, STRANGER)
        assert is_guarded(stacked)
        raise rest.CloudError("Interrupted")

    monkeypatch.setattr(steps.SetMetadata, "run", run_one_and_fail)
    for _ in range(8):
        stacked.new_controller().converge()

    first, second = aggregates(stacked)
    assert second["metadata"] == before[1]["metadata"]
    assert first["metadata"] == before[0]["metadata"] | {"nested:details": second["uuid"]}
    assert next(calls) > 8 and not any(map(stacked.conditions, stacked.machines))


def test_a_member_that_the_released_controller_has_removed_is_not_admitted_by_our_copy(stacked):
    stacked.api.ok(f"DELETE {members_of(stacked)}/{OTHER}")
    as_released(stacked, members=(), keep_second=True)

    assert f"nested:member:{OTHER}" in aggregates(stacked)[1]["metadata"]
    assert not sees_zone(stacked, OTHER)
    stacked.converge()
    assert not sees_zone(stacked, OTHER)


def test_a_member_goes_even_while_nova_refuses_the_second_aggregate(stacked):
    as_released(stacked)
    stacked.api.ok(f"DELETE {members_of(stacked)}/{OTHER}")

    with stacked.services.forbidding("os_compute_api:os-aggregates:create"):
        stacked.converge()

    assert not sees_zone(stacked, OTHER) and is_guarded(stacked)


@pytest.mark.parametrize("is_moved_first", [False, True])
def test_a_host_that_the_records_lack_is_recovered_from_the_released_format(
    stage, stacked, is_moved_first
):
    as_released(stacked)
    stage.restore_scene(scenes.one_server)
    if is_moved_first:
        stacked.new_controller().converge()

    list(recovery.recover(stacked.database, stacked.cloud))

    shown = stacked.api.ok(f"GET /v1/hosts/{stacked.machines[2].id}")
    assert shown["parent_id"] == stacked.resident and is_guarded(stacked)


def test_without_its_second_aggregate_a_zone_admits_no_member_until_that_is_back(stacked):
    before = aggregates(stacked)[1]
    stacked.admin.delete(f"/os-aggregates/{before['id']}")
    assert not sees_zone(stacked, OTHER) and sees_zone(stacked, samples.OWNER)

    stacked.converge()

    assert aggregates(stacked)[1]["metadata"] == before["metadata"] and sees_zone(stacked, OTHER)


def test_a_zone_that_has_lost_its_owner_admits_nobody(stacked):
    write(stacked, aggregates(stacked)[0], {"nested:owner": None, "nested:public": "true"})

    assert not any(sees_zone(stacked, each) for each in (samples.OWNER, OTHER, STRANGER))


def test_a_member_of_one_zone_is_a_stranger_in_another(stacked):
    stacked.zone = stacked.api.ok("POST /v1/zones", {"name": "other"})
    stacked.host()
    stacked.converge()

    assert sees_zone(stacked, samples.OWNER) and not sees_zone(stacked, OTHER)


def test_a_deleted_zone_leaves_no_aggregate(world):
    world.zone = world.api.ok("POST /v1/zones", {"name": "brief"})
    world.converge()
    assert all(aggregates(world))

    world.api.ok(f"DELETE /v1/zones/{world.zone['id']}")
    world.converge()

    assert aggregates(world) == [None, None]


def test_a_host_is_added_without_novas_join_and_while_others_are_still_to_be_described(
    world, monkeypatch
):
    joined, numbers, real = world.host(), itertools.count(), steps.SetMetadata.run

    def delegate_another(*arguments):
        real(*arguments)
        world.api.ok("POST /v1/hosts", {"zone_id": world.zone["id"], "name": f"n{next(numbers)}"})

    monkeypatch.setattr(steps.SetMetadata, "run", delegate_another)
    monkeypatch.setattr("nova_nested.controller.loop._MOST_ROUNDS", 3)
    monkeypatch.delattr(objects.Aggregate, "add_host")
    world.converge()

    assert world.conditions(joined) == {}
    assert world.services._scheduler.host_manager.host_aggregates_map[joined.name]


def test_only_an_administrator_enrols_a_host_and_only_in_its_own_zone(world):
    other = world.api.ok("POST /v1/zones", {"name": "other"})
    world.converge()
    own, second = aggregates(world)
    admin = context.get_admin_context()
    objects.Aggregate.get_by_id(admin, own["id"]).delete_host(world.second.name)
    (foreign,) = objects.AggregateList.get_by_metadata(admin, aggregate_metadata.ZONE, other["id"])

    def enrol(client, aggregate_uuid, host_id=world.second.id):
        path = names.ENROLMENT_PATH.format(id=aggregate_uuid, host_id=host_id)
        return client.put(path, json={}, raise_exc=False).status_code

    assert enrol(world.owner, own["uuid"]) == 404
    assert {enrol(world.admin, each) for each in (foreign.uuid, second["uuid"], "é")} == {404}
    assert {enrol(world.admin, own["uuid"], each) for each in (samples.an_id(9), "é")} == {404}
    assert aggregates(world)[0]["hosts"] == [world.first.name]
    assert [enrol(world.admin, own["uuid"]) for _ in range(2)] == [200, 200]
    assert len(aggregates(world)[0]["hosts"]) == 2


def test_our_route_shows_an_aggregate_as_nova_does_and_only_to_an_administrator(world):
    for each in aggregates(world):
        path = names.AGGREGATE_PATH.format(id=each["uuid"])
        ours = world.admin.get(path).json()["aggregate"]

        assert sorted(ours.pop("hosts")) == sorted(each["hosts"])
        assert ours == {name: each[name] for name in ("id", "uuid", "name", "metadata")}
        assert world.owner.get(path, raise_exc=False).status_code == 404


def test_in_a_large_zone_placement_is_asked_about_all_hosts_only_if_a_sample_has_no_room(
    world, monkeypatch
):
    asked, real = [], room._get
    monkeypatch.setattr(room, "_LARGE_ZONE", 1)
    monkeypatch.setattr(room, "_SAMPLED", 1)
    monkeypatch.setattr(room, "_get", lambda path, query: asked.append(query) or real(path, query))

    world.server()
    assert ["in_tree" in each for each in asked] == [True]

    monkeypatch.setattr(room.random, "sample", lambda *_: [world.first.name])
    world.api.ok(f"PATCH /v1/hosts/{world.first.id}", {"disabled": True})
    world.converge()
    assert world.host_of(world.server()) is world.second


@pytest.mark.slow
def test_placement_is_not_asked_about_each_host_for_a_server_with_ports(world, monkeypatch):
    placement, asked = report.report_client_singleton(), []
    config = base64.b64encode(b'#container-config\nports: ["8080:80"]').decode()
    first = world.server(user_data=config)
    real = placement.get
    monkeypatch.setattr(placement, "get", lambda url, **k: asked.append(url) or real(url, **k))

    second = world.server(user_data=config)

    assert world.host_of(first) is not world.host_of(second)
    assert asked and not [each for each in asked if each.endswith("/allocations")]


@pytest.mark.parametrize("taken", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_an_anti_affinity_group_uses_one_of_the_hosts_that_share_a_machine(stage, taken):
    world = stage.world(scenes.trunk_host)
    world.api.ok(f"PATCH /v1/hosts/{world.second.id}", {"disabled": True})
    world.converge()
    body = {"server_group": {"name": "apart", "policy": "anti-affinity"}}
    group = world.owner.post("/os-server-groups", json=body).json()["server_group"]["id"]

    def member(**fields):
        server = {"name": "member", "flavorRef": "small", "networks": "none", **fields}
        server["imageRef"] = world.services.glance.container
        server["availability_zone"] = world.zone["availability_zone"]
        body = {"server": server, "os:scheduler_hints": {"group": group}}
        made = world.owner.post("/servers", json=body).json()["server"]["id"]
        world.run()
        return world.status(made)

    assert [member(host=world.machines[taken].name), member()] == ["ACTIVE", "ERROR"]


def test_the_scheduler_moves_no_parent_onto_the_host_that_it_is(stage):
    world = stage.world(scenes.trunk_host)

    def destination(host):
        path = names.DESTINATION_PATH.format(id=world.resident)
        return world.admin.post(path, json={"host": host.id}).json()["host_id"]

    assert list(map(destination, world.machines[1:])) == [world.second.id, None]


def test_the_scheduler_passes_over_a_host_that_lacks_the_network(world):
    write(world, aggregates(world)[1], {f"nested:reach:{world.second.id}": ""})

    assert world.host_of(world.server(with_port=True)) is world.first
