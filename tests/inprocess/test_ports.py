"""What a host is told of a server's ports: their QoS, and which has the default route."""

import msgspec
import pytest

from nova_nested.agent.daemon import host
from nova_nested.protocol.messages import Capability, Qos, RateLimit
from tests.inprocess import fakes
from tests.unit import samples

SLOW = {"type": "bandwidth_limit", "direction": "egress", "max_kbps": 800, "max_burst_kbps": 80}
GUARANTEE = {"type": "minimum_bandwidth", "direction": "egress", "min_kbps": 800}


def policy(world, *rules):
    policies = world.neutron.tables["policies"]
    policy_id = samples.an_id(970 + len(policies))
    policies[policy_id] = {"id": policy_id, "rules": list(rules)}
    return policy_id


def give_network(world, *rules):
    world.neutron.tables["networks"][fakes.NETWORK]["qos_policy_id"] = policy(world, *rules)


def plugged(world, server_id):
    """In the order of their slots."""
    own = [key for key, each in world.neutron.ports.items() if each["device_id"] == server_id]
    return sorted((world.host_of(server_id).plugged[each] for each in own), key=lambda p: p.slot)


def attach(world, server_id):
    body = {"interfaceAttachment": {"net_id": fakes.NETWORK}}
    return world.owner.post(f"/servers/{server_id}/os-interface", json=body, raise_exc=False)


def detach(world, server_id, port):
    world.owner.delete(f"/servers/{server_id}/os-interface/{port.id}")
    world.run()


def age_agents(world, patch):
    """As those of the previous release, which know no QoS."""
    report = host.Host._report

    def without_qos(agent):
        own = report(agent)
        older = tuple(each for each in own.capabilities if each != Capability.PORT_QOS)
        return msgspec.structs.replace(own, capabilities=older)

    patch.setattr(host.Host, "_report", without_qos)
    reconnect(world)


def reconnect(world):
    for each in world.machines:
        each.disconnect()
    world.run(5)


def fault_of_new_server(world):
    server_id = world.request_server(with_port=True)
    world.run()
    return world.show(server_id).get("fault", {}).get("message", "")


def test_a_new_server_is_held_to_its_networks_policy(world):
    packets = {"type": "packet_rate_limit", "direction": "ingress", "max_kpps": 5}
    give_network(world, SLOW, packets, {"type": "dscp_marking", "dscp_mark": 26})

    (port,) = plugged(world, world.server(with_port=True))

    limits = RateLimit("egress", "bytes", 100_000, 10_000), RateLimit("ingress", "packets", 5000)
    assert port.qos == Qos(limits, dscp=26)


def test_a_ports_own_policy_replaces_its_networks_while_the_server_runs(world):
    give_network(world, SLOW)
    (port,) = plugged(world, world.resident)
    world.neutron.ports[port.id]["qos_policy_id"] = policy(world, SLOW | {"direction": "ingress"})

    world.poll_ports()

    assert [each.direction for each in plugged(world, world.resident)[0].qos.limits] == ["ingress"]


def test_a_guarantee_is_refused_to_a_new_server_and_to_a_new_port(world):
    give_network(world, GUARANTEE)

    assert "cannot guarantee" in fault_of_new_server(world)
    assert not attach(world, world.resident).ok
    assert len(plugged(world, world.resident)) == 1


def test_an_agent_without_qos_is_refused_a_server_with_a_limit(world, monkeypatch):
    age_agents(world, monkeypatch)
    give_network(world, SLOW)

    assert "upgrade its agent" in fault_of_new_server(world)
    world.act(world.resident, "migrate")
    world.settle()
    assert (world.host_of(world.resident), world.status(world.resident)) == (world.first, "ACTIVE")


def test_a_server_on_an_agent_without_qos_shows_that_and_is_limited_after_an_upgrade(world):
    with pytest.MonkeyPatch.context() as patch:
        age_agents(world, patch)
        give_network(world, SLOW)
        world.poll_ports()

        assert not plugged(world, world.resident)[0].qos
        assert "upgrade its agent" in world.errors(world.resident)

    reconnect(world)
    world.poll_ports()
    assert plugged(world, world.resident)[0].qos.limits


@pytest.mark.parametrize("is_deleted", [False, True])
def test_the_next_port_takes_the_default_route_and_keeps_it(world, is_deleted):
    def have_default():
        routes = (each.routes for each in plugged(world, world.resident))
        return [any(route.destination == "0.0.0.0/0" for route in each) for each in routes]

    for _ in range(2):
        assert attach(world, world.resident).ok
    assert have_default() == [True, False, False]

    first = plugged(world, world.resident)[0]
    if is_deleted:
        del world.neutron.ports[first.id]
        world.poll_ports()
    else:
        detach(world, world.resident, first)
    assert have_default() == [True, False]

    assert attach(world, world.resident).ok
    world.act(world.resident, "reboot", {"type": "HARD"})
    assert have_default() == ([True, False, False] if is_deleted else [False, True, False])
