"""What the cloud makes of a container's settings, and of a host's word on how it has ended."""

import base64

import pytest

from nova_nested.protocol import messages

CONFIG = base64.b64encode(b"#container-config\nenv: {A: b}\nrestart: always\n").decode()


def report(world, host, server, ended):
    host.agent.registry.exits[server] = ended
    world.session(host).look_at_moves_soon()
    world.run(60)


def actions(world, server):
    listed = world.owner.get(f"/servers/{server}/os-instance-actions").json()["instanceActions"]
    return sorted(each["action"] for each in listed)


def test_a_servers_settings_follow_it_to_another_host(world):
    server = world.server(on=world.first, user_data=CONFIG)

    world.act(server, "migrate")

    wanted = messages.ContainerConfig(env={"A": "b"}, restart="always")
    assert world.second.agent.registry.records[server].spec.container == wanted


def test_a_host_that_reports_restart_after_restart_adds_one_action_an_hour(world):
    for count in range(1, 6):
        report(world, world.first, world.resident, messages.Exit(1, restarts=count))

    assert actions(world, world.resident) == ["create", "restarted"]
    assert "status 1. Restarts so far: 1." in world.errors(world.resident)


def test_a_hosts_word_on_the_end_of_another_hosts_server_counts_for_nothing(world):
    report(world, world.second, world.resident, messages.Exit(137, True, restarts=1))

    assert actions(world, world.resident) == ["create"]
    assert world.status(world.resident) == "ACTIVE"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def spec_of(world, server):
    return world.host_of(server).agent.registry.records[server].spec


def test_settings_below_a_document_marker_reach_the_host(world):
    server = world.server(user_data=encoded("---\n#container-config\nrestart: Always\n"))

    assert spec_of(world, server).container == messages.ContainerConfig(restart="always")


def test_settings_without_their_header_are_refused(world):
    with pytest.raises(AssertionError, match="Make #container-config its first line"):
        world.server(user_data=encoded("env: {A: b}\n"))

    assert world.disks(world.servers[-1]) == []


def test_a_rebuild_with_settings_that_lack_their_header_leaves_the_disk(world):
    image, server = world.services.glance.container, world.resident

    answer = world.ask(server, "rebuild", {"imageRef": image, "user_data": encoded("env: {A: b}")})
    world.run()

    assert answer.status_code == 400
    assert "Make #container-config its first line" in answer.text
    assert (world.status(server), world.disks(server)) == ("ACTIVE", [server])


@pytest.mark.parametrize("way", ["rebuild", "migrate", "unshelve", "evacuate"])
def test_cloud_config_needs_a_system_only_where_its_user_can_give_other_user_data(world, way):
    server = world.server(on=world.first, user_data=encoded("#cloud-config\npackages: [git]\n"))
    assert spec_of(world, server).needs_system
    if way == "unshelve":
        world.act(server, "shelve")
    elif way == "evacuate":
        world.lose(world.first)

    arguments = {"rebuild": {"imageRef": world.services.glance.container}, "evacuate": {}}
    world.act(server, way, arguments.get(way))

    assert spec_of(world, server).needs_system == (way == "rebuild")
