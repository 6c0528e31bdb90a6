"""What the cloud makes of a container's settings, and of a host's word on how it has ended."""

import base64

import pytest
from msgspec.structs import replace

from nova_nested.protocol import messages
from tests.inprocess import machine

CONFIG = base64.b64encode(b"#container-config\nenv: {A: b}\nrestart: always\n").decode()


def report(world, host, server, ended):
    host.agent.registry.exits[server] = ended
    world.session(host).suspect()
    world.run(60)


def actions(world, server):
    listed = world.owner.get(f"/servers/{server}/os-instance-actions").json()["instanceActions"]
    return sorted(each["action"] for each in listed)


def test_a_servers_settings_follow_it_to_another_host(world):
    server = world.server(on=world.first, user_data=CONFIG)

    world.act(server, "migrate")

    wanted = messages.ContainerConfig(env={"A": "b"}, restart="always")
    assert world.second.agent.registry.records[server].spec.container == wanted


def test_an_agent_that_would_ignore_the_settings_does_not_get_the_server(world, monkeypatch):
    real = machine.host.Host._report
    monkeypatch.setattr(
        machine.host.Host, "_report", lambda *given: replace(real(*given), capabilities=())
    )
    for each in world.machines:
        each.disconnect()
    world.converge()

    with pytest.raises(AssertionError, match="too old for #container-config"):
        world.server(user_data=CONFIG)

    assert world.disks(world.servers[-1]) == []
    assert world.status(world.server()) == "ACTIVE"


def test_a_host_that_reports_restart_after_restart_adds_one_action_an_hour(world):
    for count in range(1, 6):
        report(world, world.first, world.resident, messages.Exit(1, restarts=count))

    assert actions(world, world.resident) == ["create", "restarted"]
    assert "status 1. Restarts so far: 1." in world.errors(world.resident)


def test_a_hosts_word_on_the_end_of_another_hosts_server_counts_for_nothing(world):
    report(world, world.second, world.resident, messages.Exit(137, True, restarts=1))

    assert actions(world, world.resident) == ["create"]
    assert world.status(world.resident) == "ACTIVE"
