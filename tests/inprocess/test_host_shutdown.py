"""What an agent does to its guests unasked, and what it says while its host shuts down."""

import threading
from unittest import mock

from nova_nested.agent.daemon import host, shutdown
from nova_nested.agent.servers import quiescing
from nova_nested.protocol import messages


def test_nova_keeps_a_server_active_that_its_host_shuts_down(world):
    machine, server = world.first, world.resident
    with (
        mock.patch.object(host, "Host", shutdown.StoppingHost),
        mock.patch("nova_nested.agent.servers.lifecycle.Servers.start_after_boot"),
    ):
        machine.start_agent()

    machine.agent.servers.shut_down_all(1)
    machine.disconnect()
    world.run(120)

    assert not machine.guest(server)
    assert world.owner.get(f"/servers/{server}").json()["server"]["status"] == "ACTIVE"
    assert world.errors(server) == ""
    assert "shutting down" in machine.answer(messages.StartServer(server, ())).message


def test_a_guest_is_thawed_when_its_snapshot_never_ends(world, monkeypatch):
    asked, is_thawed = [], threading.Event()

    def quiesce(places, frozen):
        asked.append(frozen)
        if not frozen:
            is_thawed.set()

    monkeypatch.setattr(quiescing, "_MOST_SECONDS", 0)
    monkeypatch.setattr(world.first.runtime, "quiesce", quiesce)

    world.first.answer(messages.Quiesce(world.resident, True))

    assert is_thawed.wait(60)
    assert asked == [True, False]
