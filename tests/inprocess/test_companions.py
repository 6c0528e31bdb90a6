"""Hints and server groups in a drain, and what its dry run says of them."""

import pytest

from tests.inprocess import test_placing, test_published_ports
from tests.inprocess.users import NEW


def hinted(world, fields=None, **hints):
    """A server on the first host."""
    response = test_placing.create(world, {"nested_host": world.first.id, **hints}, **fields or {})
    server_id = response.json()["server"]["id"]
    assert world.host_of(server_id) is world.first, world.show(server_id).get("fault")
    return server_id


def group(world, policy):
    asked = {"server_group": {"name": policy, "policy": policy}}
    return world.owner.post("/os-server-groups", json=asked).json()["server_group"]["id"]


def leave_room(world, host, gigabytes):
    world.api.ok(f"PATCH /v1/hosts/{host.id}", {"reserved_disk_gb": 1024 - gigabytes})
    world.converge()


def dry_run(world):
    """The obstacles by server."""
    steps = world.api.ok(f"GET /v1/hosts/{world.first.id}/drain", **NEW)["servers"]
    assert all(each["is_checked"] for each in steps)
    return {each["id"]: each["obstacle"] for each in steps if each["obstacle"]}


def drain(world):
    """Drain the first host as far as that goes. Return why it is stuck, if it is."""
    world.api.ok(f"POST /v1/hosts/{world.first.id}/drain")
    for _ in range(10):
        world.converge()
        if "Emptying" not in (false := world.conditions(world.first)):
            return false.get("Stuck")
    raise AssertionError(false)


def test_a_server_whose_same_host_names_a_deleted_one_is_drained(world):
    follower = hinted(world, same_host=world.resident)
    world.owner.delete(f"/servers/{world.resident}")
    world.run()

    assert dry_run(world) == {}
    assert test_placing.migrations(world) == [] and not world.consumers(world.second)
    assert drain(world) is None
    assert world.host_of(follower) is world.second


@pytest.mark.slow
def test_servers_with_same_host_are_drained_to_a_host_with_room_for_all(world):
    follower = hinted(world, same_host=[world.resident])
    last = hinted(world, same_host=follower)
    third = world.host()
    # The scheduler prefers the second, which has room for only two.
    world.api.ok(f"PATCH /v1/hosts/{third.id}", {"reserved_memory_mb": 1024})
    world.converge()
    test_placing.on(world, third.id)
    leave_room(world, world.second, 2)

    assert dry_run(world) == {}
    assert drain(world) is None
    assert {world.host_of(each) for each in (world.resident, follower, last)} == {third}
    assert {status for _, status in test_placing.migrations(world)} == {"confirmed"}


@pytest.mark.slow
def test_a_follower_that_will_not_fit_beside_its_server_is_foreseen(world):
    follower = hinted(world, same_host=world.resident)
    world.host()
    for host in world.machines[1:]:
        leave_room(world, host, 1)

    assert dry_run(world).keys() == {follower}
    assert "new fits on no other host" in drain(world)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 3])
def test_an_affinity_group_is_drained_to_one_host(world, size):
    world.host()
    world.converge()
    together = group(world, "affinity")
    members = [hinted(world, group=together) for _ in range(size)]

    assert dry_run(world) == {}
    assert drain(world) is None
    assert len({world.host_of(each) for each in members}) == 1


@pytest.mark.slow
def test_an_affinity_group_is_evacuated_to_one_host(world):
    world.host()
    world.converge()
    together = group(world, "affinity")
    members = [hinted(world, group=together) for _ in range(2)]
    world.lose(world.first)

    world.api.ok(f"POST /v1/hosts/{world.first.id}/evacuate")
    for _ in range(4):
        world.converge()

    (host,) = {world.host_of(each) for each in members}
    assert host is not world.first


@pytest.mark.slow
def test_an_affinity_group_is_never_split(world):
    world.owner.delete(f"/servers/{world.resident}")
    together = group(world, "affinity")
    members = {hinted(world, group=together) for _ in range(2)}
    assert "Drain the host" in test_placing.refused(world, 409, min(members))
    leave_room(world, world.second, 1)

    foreseen = dry_run(world)

    assert foreseen.keys() == members and "room for all 2 servers" in str(foreseen)
    assert "has to stay with" in drain(world)
    assert {world.host_of(each) for each in members} == {world.first}


@pytest.mark.slow
def test_a_follower_moves_alone_only_after_the_server_that_it_names(world):
    follower = hinted(world, same_host=world.resident)
    assert "Move that one first" in test_placing.refused(world, 409, follower)

    for each in (world.resident, follower):
        test_placing.move(world, each)
        assert test_placing.outcome(world, each)["host_id"] == world.second.id


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["hint different_host", "anti-affinity group"])
def test_the_dry_run_names_the_hint_that_rules_out_every_host(world, kind):
    apart = {"group": group(world, "anti-affinity")} if "group" in kind else {}
    made = test_placing.create(world, {"nested_host": world.second.id, **apart})
    bound = hinted(world, **apart or {"different_host": made.json()["server"]["id"]})

    foreseen = dry_run(world)

    assert foreseen.keys() == {bound} and f"ruled out by its {kind}" in foreseen[bound]
    assert "new fits on no other host" in drain(world)


@pytest.mark.slow
def test_the_dry_run_names_a_published_port_that_is_taken(world):
    world.server(on=world.second, **test_published_ports.publishing())
    web = hinted(world, test_published_ports.publishing())

    foreseen = dry_run(world)

    assert foreseen.keys() == {web} and "port 8080/tcp is taken" in foreseen[web]


@pytest.mark.slow
def test_a_server_that_was_forced_onto_its_host_is_drained(world):
    server = {"name": "forced", "flavorRef": "small", "imageRef": world.services.glance.container}
    zone = f"{world.zone['availability_zone']}:{world.first.name}"
    world.api.ok(f"PATCH /v1/zones/{world.zone['id']}", {"public": True}, roles="admin")
    world.converge()
    body = {"server": server | {"networks": "none", "availability_zone": zone}}
    forced = world.admin.post("/servers", json=body).json()["server"]["id"]
    world.run()
    assert world.host_of(forced) is world.first

    assert dry_run(world) == {}
    assert drain(world) is None


def test_the_dry_run_counts_the_room_that_earlier_servers_take(crowded):
    leave_room(crowded, crowded.second, 1)

    (obstacle,) = dry_run(crowded).values()

    assert "servers that move before it" in obstacle


@pytest.mark.slow
def test_the_dry_run_names_what_else_would_stop_a_drain(crowded):
    world = crowded
    world.act(world.resident, "pause")
    world.act(world.neighbour, "migrate")

    foreseen = dry_run(world)
    assert "It is PAUSED" in foreseen[world.resident]
    assert "Its old disk is here" in foreseen[world.neighbour]

    world.lose(world.first)
    assert "not connected" in dry_run(world)[world.resident]
    older = {"OpenStack_API_Version": "nested-compute 1.6"}
    assert "obstacle" not in world.api(f"GET /v1/hosts/{world.first.id}/drain", **older).text
