"""One server's trouble stays its own."""

from unittest import mock

import oslo_messaging
import pytest
from nova import context
from nova.compute import manager, rpcapi

from nova_nested.protocol import messages
from tests.inprocess import fakes


@pytest.mark.parametrize("troubled", [0, 1])
def test_a_server_whose_ports_keep_failing_does_not_keep_a_neighbours_rule_open(crowded, troubled):
    host, server = crowded.first, crowded.servers[troubled]
    crowded.poll_ports()
    host.fail(messages.SetPorts, server)

    crowded.neutron.tables["security-groups"][fakes.GROUP]["security_group_rules"] = []
    crowded.poll_ports()

    assert sorted(len(port.firewall.rules) for port in host.plugged.values()) == [0, 1]
    crowded.run(5)
    assert "it broke" in crowded.errors(server)
    host.tricks.clear()
    crowded.run(60)
    assert [port.firewall.rules for port in host.plugged.values()] == [(), ()]


def test_a_server_that_cannot_be_destroyed_does_not_cost_the_link(crowded):
    host, server = crowded.first, crowded.resident
    host.fail(messages.DestroyServer, server)
    crowded.owner.delete(f"/servers/{server}")
    crowded.run()

    host.disconnect()
    crowded.converge()

    assert host.channel.is_open
    assert crowded.conditions(host).keys() == {"NotRemoved"}
    host.tricks.clear()
    crowded.run(600)
    assert host.disks(server) == {}


def test_an_old_disk_that_cannot_be_dropped_does_not_cost_the_link(moved):
    moved.first.fail(messages.DropAside)
    moved.act(moved.resident, "confirmResize")

    moved.settle()

    assert moved.first.channel.is_open


def test_a_server_that_nova_cannot_pick_up_does_not_keep_the_service_from_starting(crowded):
    crowded.age_servers()
    crowded.restart()

    with mock.patch.object(manager.ComputeManager, "_retry_reboot", side_effect=ValueError):
        crowded.converge()

    assert crowded.conditions(crowded.first) == {}


def test_an_unconfirmed_resize_is_not_polled(moved):
    moved.settle()

    for session in map(moved.session, moved.machines):
        # A routine look comes at a random time of the hour, so one pause may be short.
        first = session.step()
        moved.clock.skipped += first
        assert max(first, session.step()) > 60


def test_messages_are_answered_or_kept_while_the_hosts_service_fails_to_start(world):
    world.restart()
    with mock.patch.object(manager.ComputeManager, "init_host", side_effect=ValueError):
        world.run()
        world.act(world.resident, "os-stop")
        with pytest.raises(Exception, match="service") as raised:
            rpcapi.ComputeAPI().get_host_uptime(context.get_admin_context(), world.first.name)
    assert not isinstance(raised.value, oslo_messaging.MessagingTimeout)

    world.run(10)

    assert world.status(world.resident) == "SHUTOFF"
