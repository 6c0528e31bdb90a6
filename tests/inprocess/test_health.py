"""What the cloud makes of a host's word on its containers' health."""

from nova_nested.protocol import messages
from nova_nested.protocol.health import Health
from tests.inprocess.test_containers import actions

NEWEST = {"OpenStack_API_Version": "nested-compute 1.7", "X_Auth_Token": "admin"}


def report(world, host, server, health):
    host.agent.supervisor.health.states = lambda: {server: health}
    world.session(host).look_at_moves_soon()
    world.run(60)


def shown(world):
    (server,) = world.api.ok("GET /v1/servers", **NEWEST)["servers"]
    lines = world.api("GET /v1/metrics", X_Auth_Token="admin").text.splitlines()
    gauges = (each for each in lines if each.startswith("nested_server_") and "healthy{" in each)
    return server["health"], [float(each.split()[-1]) for each in gauges]


def history(world):
    events = world.api.ok(f"GET /v1/hosts/{world.first.id}/events", **NEWEST)["events"]
    return [each["type"] for each in reversed(events) if each["type"].startswith("server.")]


def test_health_shows_in_the_list_the_metrics_and_the_events(world):
    assert shown(world) == (None, [])

    for health, gauges in (("starting", [0, 0]), ("unhealthy", [0, 1]), ("healthy", [1, 0])):
        report(world, world.first, world.resident, Health(health))
        assert shown(world) == (health, gauges)

    assert actions(world, world.resident) == ["create", "healthy", "unhealthy"]
    assert "'openstack nested server logs' says why" in world.errors(world.resident)
    assert history(world) == ["server.unhealthy", "server.healthy"]
    older = NEWEST | {"OpenStack_API_Version": "nested-compute 1.6"}
    assert "health" not in world.api.ok("GET /v1/servers", **older)["servers"][0]


def test_health_that_keeps_changing_adds_one_pair_of_events_an_hour(world):
    for health in (Health.UNHEALTHY, Health.HEALTHY) * 4 + (Health.UNHEALTHY,):
        report(world, world.first, world.resident, health)
    assert history(world) == ["server.unhealthy", "server.healthy"]

    world.run(3600)
    report(world, world.first, world.resident, Health.UNHEALTHY)

    assert history(world)[2:] == ["server.unhealthy"]


def test_a_restart_that_was_over_before_the_host_was_asked_still_shows_its_cause(world):
    world.first.agent.registry.exits[world.resident] = messages.Exit(0, restarts=1, unhealthy=True)

    report(world, world.first, world.resident, Health.STARTING)

    assert actions(world, world.resident) == ["create", "restarted", "unhealthy"]
    assert "restarted: The container was stopped as unhealthy" in world.errors(world.resident)


def test_a_hosts_word_on_the_health_of_another_hosts_server_counts_for_nothing(world):
    world.second.describe_as(health={world.resident: Health.UNHEALTHY})
    world.converge()

    assert shown(world) == (None, [])
    assert actions(world, world.resident) == ["create"]


def test_the_last_word_of_a_host_that_is_not_connected_is_not_shown(world):
    report(world, world.first, world.resident, Health.HEALTHY)

    world.first.kill_agent()
    world.run()

    assert shown(world) == (None, [])
