"""What keeps many hosts cheap: batched heartbeats, polls that follow changes, quiet returns."""

import contextlib
import datetime

import pytest
from nova import availability_zones, context, objects
from nova.compute import api as compute_api
from nova.compute import power_state
from nova.conf import CONF

from nova_nested.cloud import changes, services
from nova_nested.common import names
from nova_nested.compute.worker import heartbeats
from nova_nested.controller import state
from nova_nested.middleware import zone_check
from nova_nested.protocol import messages
from tests.inprocess import fakes, scenes
from tests.unit import samples

OTHER_GROUP = samples.an_id(950)


def service_of(machine):
    return objects.Service.get_by_compute_host(context.get_admin_context(), machine.name)


def test_one_call_records_the_heartbeats_of_the_hosts_that_are_connected(world):
    for each in world.machines:
        service = service_of(each)
        service.last_seen_up -= datetime.timedelta(days=1)
        service.save()
    world.second.kill_agent()

    heartbeats.send(world.cloud, world.worker.beating())

    listed = world.admin.get("/os-services?binary=nova-compute").json()["services"]
    up = {each["host"]: each["state"] for each in listed}
    assert up == {world.first.name: "up", world.second.name: "down"}
    assert world.broker.deliver() == 0


def test_our_routes_in_nova_are_for_administrators_and_for_delegated_hosts(world):
    body = {"hosts": [world.first.name]}
    assert world.owner.put(names.HEARTBEATS_PATH, json=body, raise_exc=False).status_code == 404
    assert world.owner.get(names.SERVICES_PATH, raise_exc=False).status_code == 404
    odd = ["compute-1", 7, names.service_name(samples.an_id(9)), world.first.name]
    assert services.report_up(world.cloud, odd) == [world.first.name]


def test_services_are_listed_as_nova_lists_them_and_by_nova_while_a_cell_is_down(world):
    world.admin.put(f"/os-services/{service_of(world.first).uuid}", json={"status": "disabled"})
    novas = world.admin.get("/os-services?binary=nova-compute").json()["services"]
    fields = ("id", "host", "status", "state", "forced_down", "disabled_reason")

    ours, default_zone = services.listed(world.cloud, "nova-compute", dict)

    assert {tuple(each[f] for f in fields) for each in ours} == {
        tuple(each[f] for f in fields) for each in novas
    }
    assert default_zone == "nova"
    with world.services.cell_down():
        found, _ = services.listed(world.cloud, "nova-compute", state.Service)
    assert [each.status for each in found] == ["UNKNOWN"] * 2


def test_a_create_finds_the_zones_that_nova_would_without_its_list_of_services(world, monkeypatch):
    admin, novas = context.get_admin_context(), compute_api.HostAPI()
    objects.Service(admin, host="own", binary="nova-compute", topic="compute").create()
    objects.Service(admin, host="own", binary="nova-conductor", topic="conductor").create()
    for each in (None, *world.machines):
        if each:
            world.admin.put(f"/os-services/{service_of(each).uuid}", json={"status": "disabled"})
        found = availability_zones.get_availability_zones(admin, zone_check.ZoneLister(novas))
        assert found == availability_zones.get_availability_zones(admin, novas)
    world.admin.put(f"/os-services/{service_of(world.first).uuid}", json={"status": "enabled"})
    world.run()

    monkeypatch.delattr(compute_api.HostAPI, "service_get_all")
    assert world.status(world.server()) == "ACTIVE"


def test_a_host_that_returns_unchanged_is_asked_one_thing_and_costs_the_cloud_nothing(world):
    world.run(5)
    world.first.requests.clear()
    world.neutron.listed.clear()
    world.first.disconnect()

    world.run()

    assert list(map(type, world.first.requests)) == [messages.Describe]
    assert not world.neutron.listed
    assert world.status(world.server(on=world.first)) == "ACTIVE"


@pytest.mark.parametrize(("silence", "is_set_up"), [(0.75, False), (1.05, True)])
@pytest.mark.parametrize("is_batch_first", [False, True])
def test_one_that_returns_late_is_set_up_again_only_if_nova_may_have_called_it_down(
    world, monkeypatch, silence, is_set_up, is_batch_first
):
    world.run(5)
    session, set_up = world.session(world.first), []
    monkeypatch.setattr(session._reconciler, "start_over", set_up.append)
    session._service._seen_at -= silence * CONF.service_down_time
    beats = service_of(world.first).report_count
    if is_batch_first:
        heartbeats.send(world.cloud, world.worker.beating())
    world.first.disconnect()

    world.run()

    assert bool(set_up) == is_set_up
    # Only a host's own heartbeats are counted.
    assert service_of(world.first).report_count == beats + (not is_batch_first)


def test_the_end_of_a_lost_links_grace_wakes_only_a_host_that_is_still_away(world):
    world.first.disconnect()
    world.second.kill_agent()
    world.run()

    woken = []
    for session in map(world.session, (world.first, world.second)):
        session.host.woken.clear()
        session.note_loss()
        woken.append(session.host.woken.is_set())

    assert woken == [False, True]


def test_a_host_that_returns_while_it_queues_to_be_let_go_is_kept(world, monkeypatch):
    session, starting = world.session(world.first), world.worker._throttles.starting
    channel = world.first.channel
    world.first.disconnect()
    session.connection.look()
    session.connection._lost_at -= 2 * CONF.service_down_time

    def return_meanwhile():
        channel.is_open = True
        world.worker.attach(channel)
        return True

    with monkeypatch.context() as patch:
        patch.setattr(starting, "_has_room", return_meanwhile)
        session.step()

    assert not session.is_leaving
    resident = objects.Instance.get_by_uuid(context.get_admin_context(), world.resident)
    assert resident.power_state == power_state.RUNNING


def test_one_that_returns_changed_is_brought_up_to_date(world):
    world.run(5)
    world.first.disconnect()
    world.first.agent.servers.stop(world.resident, 0)

    world.run()

    assert world.status(world.resident) == "SHUTOFF"


def test_a_woken_pass_opens_a_host_that_was_closed_and_is_back(world):
    for _ in range(2):
        world.controller.converge(follows_changes=True)
    world.first.disconnect()
    world.session(world.first).presence.check()
    world.run()

    world.controller.converge(follows_changes=True)

    assert world.status(world.server(on=world.first)) == "ACTIVE"


def test_a_crowd_of_hosts_that_wake_together_is_let_at_the_cloud_in_turns(world, monkeypatch):
    session, routine, seen = world.session(world.first), world.worker._throttles.routine, {}

    def note_turn(target, name):
        real = getattr(target, name)

        def noting(*arguments):
            seen[name] = len(routine._entered_at)
            return real(*arguments)

        monkeypatch.setattr(target, name, noting)

    note_turn(session, "_reload")
    note_turn(session.host.link, "refresh")
    note_turn(session._reconciler, "run")
    world.run(5)

    # A host that is slow to describe itself holds no turn meanwhile.
    assert seen == {"_reload": 1, "refresh": 0, "run": 1}


def test_leases_are_renewed_while_the_hosts_have_taken_the_whole_pool(world):
    engine = world.database._facade.writer.get_engine()
    most = engine.pool.size() + engine.pool._max_overflow
    world.clock.skipped += world.conf.compute.lease_lifetime
    assert world.worker.lease_keeper.lease.problem()

    with contextlib.ExitStack() as taken:
        for _ in range(most):
            taken.enter_context(engine.connect())
        world.worker.lease_keeper.lease.renew()

    assert not world.worker.lease_keeper.lease.problem()


@pytest.fixture
def many(stage, monkeypatch):
    """As if two ports were many. `resident` admits the members of another group."""
    monkeypatch.setattr(changes, "FEW", 1)
    world = stage.world(scenes.two_servers)
    groups = world.neutron.tables["security-groups"]
    rule = {**fakes.SSH_RULE, "remote_group_id": OTHER_GROUP}
    groups[samples.an_id(951)] = {"id": samples.an_id(951), "security_group_rules": [rule]}
    port_of(world, world.resident)["security_groups"] = [samples.an_id(951)]
    add_port(world, 960, "10.0.9.1", OTHER_GROUP)
    for _ in range(2):
        world.poll_ports()
    world.neutron.listed.clear()
    world.first.requests.clear()
    return world


def port_of(world, server_id):
    return next(each for each in world.neutron.ports.values() if each["device_id"] == server_id)


def add_port(world, number, address, *groups):
    port = {
        "id": samples.an_id(number),
        "network_id": fakes.NETWORK,
        "mac_address": "",
        "device_id": "",
    }
    port |= {"fixed_ips": [{"ip_address": address}], "security_groups": list(groups)}
    world.neutron.ports[port["id"]] = port


def peers(world):
    rules = world.first.plugged[port_of(world, world.resident)["id"]].firewall.rules
    return [peer for rule in rules for peer in rule.peers]


def test_with_many_ports_a_poll_reads_none_while_nothing_changes(many):
    many.poll_ports()

    assert (peers(many), sum(many.neutron.listed.values())) == (["10.0.9.1/32"], 0)


def test_a_changed_group_is_read_once_and_only_for_its_servers(many):
    many.neutron.tables["security-groups"][fakes.GROUP]["security_group_rules"] = []

    many.poll_ports()

    assert [each.server_id for each in many.first.asked(messages.SetPorts)] == [many.neighbour]
    assert not many.first.plugged[port_of(many, many.neighbour)["id"]].firewall.rules
    # Once as a change, and once for its rules.
    assert (many.neutron.listed["security-groups"], many.neutron.listed["ports"]) == (2, 1)


def test_ports_that_join_and_leave_a_remote_group_are_followed(many):
    add_port(many, 961, "10.0.9.3", OTHER_GROUP)
    many.neutron.ports[samples.an_id(960)]["security_groups"] = []

    many.poll_ports()

    assert peers(many) == ["10.0.9.3/32"]


def test_an_address_group_is_followed(many):
    listed = {"id": samples.an_id(952), "addresses": ["10.0.8.1/32"]}
    many.neutron.tables["address-groups"][listed["id"]] = listed
    rule = {**fakes.SSH_RULE, "remote_address_group_id": listed["id"]}
    many.neutron.tables["security-groups"][samples.an_id(951)]["security_group_rules"] = [rule]
    many.poll_ports()
    listed["addresses"] = ["10.0.8.2/32"]

    many.poll_ports()

    assert peers(many) == ["10.0.8.2/32"]


@pytest.mark.parametrize("lists_members", [True, False])
def test_a_deleted_members_address_goes_at_the_next_poll(many, lists_members):
    many.neutron.lists_members = lists_members
    del many.neutron.ports[samples.an_id(960)]

    many.poll_ports()

    assert peers(many) == []


@pytest.mark.parametrize("lists_members", [True, False])
def test_a_members_address_pair_opens_nothing_that_the_cloud_keeps_shut(many, lists_members):
    many.neutron.lists_members = lists_members
    many.neutron.ports[samples.an_id(960)]["allowed_address_pairs"] = [{"ip_address": "0.0.0.0/0"}]

    many.poll_ports()

    assert peers(many) == ["10.0.9.1/32"]


@pytest.mark.parametrize("few", [1, 60])
def test_a_member_that_came_and_went_between_two_polls_is_revoked(many, monkeypatch, few):
    monkeypatch.setattr(changes, "FEW", few)
    add_port(many, 961, "10.0.9.3", OTHER_GROUP)
    many.session(many.first).host.ports.mark_stale([many.resident])
    many.run()
    assert "10.0.9.3/32" in peers(many)
    del many.neutron.ports[samples.an_id(961)]

    many.poll_ports()

    assert peers(many) == ["10.0.9.1/32"]


def test_a_member_that_came_and_went_while_the_server_was_busy_is_never_admitted(many):
    with many.session(many.first).host.locks.hold(many.resident):
        add_port(many, 961, "10.0.9.3", OTHER_GROUP)
        many._port_watch.look()
        del many.neutron.ports[samples.an_id(961)]
        many._port_watch.look()

    many.run(5)

    assert peers(many) == ["10.0.9.1/32"]


def test_a_networks_qos_policy_is_followed_though_its_ports_do_not_change(many):
    rule = {"type": "bandwidth_limit", "direction": "egress", "max_kbps": 8}
    policy = {"id": samples.an_id(970), "rules": [rule]}
    many.neutron.tables["policies"][policy["id"]] = policy
    network = many.neutron.tables["networks"][fakes.NETWORK]

    def limits():
        many.poll_ports()
        qos = many.first.plugged[port_of(many, many.resident)["id"]].qos
        return [each.per_second for each in qos.limits] if qos else []

    network["qos_policy_id"] = policy["id"]
    assert limits() == [1000]
    rule["max_kbps"] = 16
    assert limits() == [2000]
    network["qos_policy_id"] = None
    assert limits() == []
