"""Where a server that publishes ports may go, by each way that there is of placing one."""

import base64
import types

import pytest

from nova_nested.agent.container.publishing import sole_publisher
from nova_nested.agent.errors import AgentError
from nova_nested.agent.network import listeners
from nova_nested.protocol import messages
from nova_nested.protocol.published_ports import CheckPorts, LimitPublishers
from nova_nested.protocol.settings import PublishedPort
from nova_nested.scheduler import ports
from tests.inprocess.test_members import answer, invite, server_of
from tests.inprocess.test_monitoring import OTHER
from tests.inprocess.test_updates import AS_OWNER, service  # noqa: F401
from tests.unit import samples

NEWEST = {"OpenStack_API_Version": "nested-compute 1.7"}
TAKEN = "port 8080/tcp is taken on the hosts that could take it"


def publishing(*named):
    text = f"#container-config\nports: {list(named or ['8080:80'])}\n"
    return {"user_data": base64.b64encode(text.encode()).decode()}


def fault(world, server):
    return world.show(server).get("fault", {}).get("message", "")


def attempt(world, **fields):
    server = world.request_server(**fields)
    world.run()
    return server


@pytest.fixture
def packed(world):
    """By itself, the scheduler would put every server on the first host."""
    world.api.ok(f"PATCH /v1/zones/{world.zone['id']}", {"packing": "pack"})
    world.converge()
    return world


@pytest.fixture
def unscheduled(packed, monkeypatch):
    """With only the worker's check."""
    monkeypatch.setattr(ports, "avoid_taken", lambda *_, **__: None)
    return packed


def test_each_server_gets_a_host_with_its_port_free_until_none_is_left(packed):
    world = packed
    first, second, third = (world.request_server(**publishing()) for _ in range(3))
    other_protocol = attempt(world, **publishing("8080:80/udp"))

    assert [world.host_of(each) for each in (first, second)] == [world.first, world.second]
    assert world.status(other_protocol) == "ACTIVE"
    assert TAKEN in fault(world, third)
    assert [each.server_id for each in world.first.asked(CheckPorts)].count(second) == 0

    world.owner.delete(f"/servers/{first}")
    assert world.host_of(attempt(world, **publishing())) is world.first


@pytest.mark.slow
def test_the_servers_of_one_request_get_a_host_each_or_none_is_made(packed):
    world = packed
    assert "2 can take one" in fault(world, attempt(world, min_count=3, **publishing()))

    attempt(world, min_count=2, **publishing())

    assert [len(each.asked(CheckPorts)) for each in world.machines] == [1, 1]
    assert [len(each.asked(messages.CreateServer)) for each in world.machines] == [1, 1]


@pytest.mark.slow
def test_a_create_waits_for_the_host_of_an_earlier_one_that_wants_its_port(packed, monkeypatch):
    world = packed
    earlier = world.request_server(**publishing())
    held = world.broker.waiting.pop()
    later = world.request_server(**publishing())

    def wait_once(check, *_):
        if not check():
            world.broker.consumers[held.queue](held)
            assert check()

    monkeypatch.setattr(ports, "threads", types.SimpleNamespace(poll=wait_once))
    world.run()

    assert [world.host_of(each) for each in (earlier, later)] == [world.first, world.second]


@pytest.mark.slow
def test_a_host_whose_own_program_has_the_port_is_avoided(packed, monkeypatch):
    world = packed
    monkeypatch.setattr(listeners, "in_use", lambda: {(8080, "tcp"), (22, "tcp")})
    world.first.agent.published.probe()
    world.run(60)

    assert world.host_of(attempt(world, **publishing())) is world.second
    assert not world.first.asked(CheckPorts)
    assert TAKEN in fault(world, attempt(world, **publishing()))


@pytest.mark.slow
def test_a_host_whose_agent_is_too_old_is_avoided(packed):
    world = packed
    older = [e.value for e in messages.Capability if e is not messages.Capability.PUBLISHED_PORTS]
    world.first.describe_as(capabilities=(*messages.BASE_CAPABILITIES, *older))
    world.run(60)

    assert world.host_of(attempt(world, **publishing())) is world.second
    world.api.ok(f"PATCH /v1/hosts/{world.second.id}", {"disabled": True})
    world.converge()
    assert "nested host upgrade" in fault(world, attempt(world, **publishing("81:81")))


def test_a_member_publishes_only_where_the_owner_allows_it(packed):
    world = packed
    invite(world)
    answer(world, "accepted")
    assert "--members-may-publish" in fault(world, server_of(world, OTHER, **publishing()))

    change = f"PATCH /v1/hosts/{world.second.id}", {"members_may_publish": True}
    world.api.refused(404, *change, project=OTHER, **NEWEST)
    world.api.refused(400, *change)
    assert world.api.ok(*change, **NEWEST)["members_may_publish"] is True
    world.run(60)

    assert world.host_of(server_of(world, OTHER, **publishing())) is world.second


@pytest.mark.slow
def test_the_worker_refuses_a_member_by_itself(unscheduled):
    world = unscheduled
    invite(world)
    answer(world, "accepted")

    server = server_of(world, OTHER, **publishing())

    assert "--members-may-publish" in fault(world, server)
    assert not any(each.asked(messages.CreateServer) for each in world.machines)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["migrate", "evacuate", "unshelve"])
def test_a_server_does_not_move_to_where_its_port_is_taken(world, way):
    mover = world.server(on=world.first, **publishing())
    if way == "unshelve":
        world.act(mover, "shelve")
        world.server(on=world.first, **publishing())
    blocker = world.server(on=world.second, **publishing())
    if way == "evacuate":
        world.lose(world.first)
    arguments = {} if way == "evacuate" else None

    answered = world.ask(mover, way, arguments).text
    world.run()

    assert world.host_of(mover) is not world.second
    assert TAKEN in answered + world.errors(mover)
    world.owner.delete(f"/servers/{blocker}")
    world.run()
    world.act(mover, way, arguments)
    assert world.host_of(mover) is world.second


@pytest.mark.slow
def test_a_server_keeps_its_port_on_its_former_host_until_its_move_is_confirmed(world):
    mover = world.server(on=world.first, **publishing())
    world.act(mover, "migrate")

    assert TAKEN in fault(world, attempt(world, **publishing()))
    world.act(mover, "confirmResize")
    assert world.host_of(attempt(world, **publishing())) is world.first


@pytest.mark.slow
def test_a_rebuild_onto_a_taken_port_changes_nothing(world, monkeypatch):
    server = world.server(on=world.first, **publishing("81:80"))
    world.server(on=world.first, **publishing())
    rebuild = {"imageRef": world.services.glance.container}

    answered = world.ask(server, "rebuild", rebuild | publishing())

    assert answered.status_code == 409 and "8080/tcp is taken on its host" in answered.text
    assert world.show(server)["OS-EXT-SRV-ATTR:user_data"] == publishing("81:80")["user_data"]
    monkeypatch.setattr(ports, "refusal_in_place", lambda *_: None)
    world.act(server, "rebuild", rebuild | publishing())
    assert "Another server has port 8080/tcp" in world.errors(server)
    assert (world.status(server), world.disks(server)) == ("ACTIVE", [server])


@pytest.mark.slow
def test_an_update_keeps_the_old_port_until_it_cannot_return_and_then_frees_it(service):  # noqa: F811
    world, check = service.world, service.host.agent.published.check
    service.update(config="#container-config\nports: ['8080:80']")

    service.on_trial(config="#container-config\nports: ['81:80']")
    with pytest.raises(AgentError, match="Another server has port 8080/tcp"):
        check(CheckPorts(world.resident, (PublishedPort(8080, 80),)))
    service.judged.set()
    service.until_over()

    assert world.status(attempt(world, on=service.host, **publishing())) == "ACTIVE"
    service.update(config="#container-config")
    assert world.status(attempt(world, on=service.host, **publishing("81:80"))) == "ACTIVE"


@pytest.mark.slow
def test_a_members_ports_close_while_the_owner_no_longer_allows_them(world):
    def allow(is_allowed):
        world.api.ok(f"PATCH /v1/hosts/{host.id}", {"members_may_publish": is_allowed}, **NEWEST)
        world.run(60)
        return sole_publisher(host.config)

    host = world.first
    invite(world)
    answer(world, "accepted")
    world.server(on=host, **publishing("81:80"))
    assert allow(False) is allow(True) is None
    server = server_of(world, OTHER, **publishing())
    assert host.agent.registry.record(server).spec.project_id == OTHER

    assert allow(False) == samples.OWNER
    assert allow(True) is None
    assert len(host.asked(LimitPublishers)) == 2


@pytest.mark.slow
def test_only_a_server_that_publishes_is_shown_its_hosts_addresses(world):
    server = world.server(on=world.first, **publishing())
    world.first.describe_as(addresses=("192.0.2.9",))
    world.run(60)

    shown = [world.api.ok(f"GET /v1/servers/{e}", **AS_OWNER) for e in (server, world.resident)]

    assert [each["host_addresses"] for each in shown] == [["192.0.2.9"], None]


@pytest.mark.slow
def test_a_worker_gives_a_port_to_one_of_two_servers_that_arrive_at_once(unscheduled):
    world, rival = unscheduled, []
    world.first.before(messages.BeginImage, lambda: rival.append(attempt(world, **publishing())))

    server = attempt(world, **publishing())

    assert [world.host_of(each) for each in (server, *rival)] == [world.first, world.second]


@pytest.mark.slow
def test_a_worker_keeps_a_port_for_a_server_whose_disk_is_on_its_way(unscheduled):
    world, rival = unscheduled, []
    mover = world.server(on=world.first, **publishing())
    create = lambda: rival.append(attempt(world, on=world.second, **publishing()))  # noqa: E731
    world.first.before(messages.StopServer, create)

    world.act(mover, "migrate")

    assert world.host_of(mover) is world.second
    assert "arriving on the host has port 8080/tcp" in fault(world, *rival)
