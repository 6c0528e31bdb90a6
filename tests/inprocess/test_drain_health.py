"""A drain waits for a moved server to be healthy before it moves the next."""

import pytest

from nova_nested.protocol.health import Health


def report(world, host, states):
    """Have a host say this of those of the servers that run on it."""
    host.agent.supervisor.health.states = lambda: {
        key: Health(each) for key, each in states.items() if host.guest(key)
    }
    world.session(host).look_at_moves_soon()
    world.run(60)


def on_second(world):
    return [each for each in world.servers if world.host_of(each) is world.second]


def start_drain(world):
    report(world, world.first, dict.fromkeys(world.servers, "healthy"))
    report(world, world.second, dict.fromkeys(world.servers, "starting"))
    world.api.ok(f"POST /v1/hosts/{world.first.id}/drain")
    for _ in range(4):
        world.converge()
        world.controller = world.new_controller()
    (moved,) = on_second(world)
    return moved


def test_servers_with_a_check_move_one_by_one_each_once_the_last_is_healthy(crowded):
    world = crowded
    moved = start_drain(world)
    assert "is not healthy yet" in world.conditions(world.first)["Emptying"]

    report(world, world.second, dict.fromkeys(world.servers, "starting") | {moved: "healthy"})
    for _ in range(3):
        world.converge()
    assert len(on_second(world)) == 2
    assert "is not healthy yet" in world.conditions(world.first)["Emptying"]

    report(world, world.second, dict.fromkeys(world.servers, "healthy"))
    world.converge()
    assert world.conditions(world.first).keys() == {"DisabledByOwner"}


@pytest.mark.slow
def test_a_server_that_ends_after_its_move_stops_the_drain_until_it_is_deleted(crowded):
    world = crowded
    moved = start_drain(world)

    world.second.exit(moved, 1)
    for _ in range(2):
        world.converge()
    assert "after its move" in world.conditions(world.first)["Stuck"]
    assert on_second(world) == [moved]

    world.owner.delete(f"/servers/{moved}")
    for _ in range(2):
        world.converge()
    assert on_second(world) not in ([], [moved])
