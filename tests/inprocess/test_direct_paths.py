"""What each host is told of its peers' ports, and what users see of its direct paths."""

import pytest

from nova_nested.agent.network.direct import state
from nova_nested.agent.state import stored
from nova_nested.cloud import changes, rest
from nova_nested.compute.worker.direct_watch import DirectWatch
from nova_nested.db import hosts, port_bindings, tunnels
from nova_nested.protocol import messages
from nova_nested.protocol.messages import Capability, Policy, Rule
from tests.inprocess import fakes, tunnel_services
from tests.unit import samples

NEWEST = {"OpenStack_API_Version": "nested-compute 1.7"}


class Site(tunnel_services.Site):
    """With a server on each host."""

    def __init__(self, stage, patch, folder):
        super().__init__(stage, patch, folder)
        self.watch = DirectWatch(self.world.shared, self.world.worker)
        self.web, self.db = (self.start(each) for each in self.world.machines)
        self.look()

    def start(self, machine):
        server_id = self.world.server(with_port=True, on=machine)
        return next(p for p in self.world.neutron.ports.values() if p["device_id"] == server_id)

    def look(self):
        self.world.run()
        self.watch.look()

    def table(self, machine):
        """As the host has stored it."""
        return stored.read(state.Files(machine.config).table, state.Table) or state.Table()

    def places(self, machine):
        return {p.id: p.host_id for each in self.table(machine).networks for p in each.ports}

    def policy(self, machine, port):
        (network,) = self.table(machine).networks
        return next(network.policies[p.policy] for p in network.ports if p.id == port["id"])

    def paths(self, machine):
        shown = self.world.api.ok(f"GET /v1/hosts/{machine.id}", **NEWEST)["peers"]
        return {each["id"]: each["path"] for each in shown}


@pytest.fixture
def site(stage, monkeypatch, tmp_path):
    return Site(stage, monkeypatch, tmp_path)


def test_two_hosts_learn_of_each_others_ports_once_and_share_a_secret(site):
    first, second = site.world.machines

    site.look()

    assert site.places(first) == {site.web["id"]: None, site.db["id"]: second.id}
    assert site.places(second) == {site.web["id"]: first.id, site.db["id"]: None}
    (one,), (other,) = site.table(first).peers, site.table(second).peers
    assert (one.host_id, other.host_id, one.secret) == (second.id, first.id, other.secret)
    assert len(first.asked(messages.SetDirectPaths)) == 1


def test_host_show_says_which_peers_are_direct_and_believes_a_host_only_about_those(site):
    world, (first, second) = site.world, site.world.machines
    assert site.paths(first) == {second.id: "relay"}

    claim = messages.PeersConnected((second.id, first.id, samples.an_id(5)))
    first.tricks[messages.DescribePeers] = lambda _: claim
    site.look()

    assert (site.paths(first), site.paths(second)) == ({second.id: "direct"}, {first.id: "relay"})
    older = {"OpenStack_API_Version": "nested-compute 1.6"}
    assert "peers" not in world.api.ok(f"GET /v1/hosts/{first.id}", **older)
    first.kill_agent()
    site.look()
    assert site.paths(first) == {second.id: "unknown"}


@pytest.mark.parametrize("is_many", [False, True], ids=["few ports", "many ports"])
def test_a_revoked_rule_and_a_port_that_is_shut_reach_the_hosts(site, monkeypatch, is_many):
    monkeypatch.setattr(changes, "FEW", 0 if is_many else changes.FEW)
    world = site.world
    site.look()
    assert site.policy(world.first, site.db) == Policy((Rule("ingress", 4, 6, 22),))

    group = world.neutron.tables["security-groups"][fakes.GROUP]
    group |= {"security_group_rules": [], "revision_number": 2}
    site.look()
    assert site.policy(world.first, site.db) == Policy()

    site.db["admin_state_up"] = False
    site.look()
    assert site.table(world.first) == state.Table()


def test_with_many_ports_neutron_is_asked_only_for_changes(site, monkeypatch):
    monkeypatch.setattr(changes, "FEW", 0)
    site.watch.look()
    site.world.neutron.listed.clear()

    site.watch.look()

    assert sum(site.world.neutron.listed.values()) == 0


@pytest.mark.parametrize(
    "change",
    [
        *("stopped", "detached", "qos", "other network", "migrating"),
        *("quarantined", "given up", "old agent", "other zone", "switched off"),
    ],
)
def test_a_port_that_may_not_be_reached_directly_leaves_every_table(site, change):
    world, (first, second) = site.world, site.world.machines
    of_host = {"quarantined": {"quarantine": "Why not."}, "given up": {"fenced": True}}
    if change == "stopped":
        world.act(site.db["device_id"], "os-stop")
    elif change == "detached":
        site.db["device_id"] = ""
    elif change == "qos":
        site.db["qos_policy_id"] = samples.an_id(904)
    elif change == "other network":
        site.db["network_id"] = samples.an_id(905)
    elif change == "migrating":
        binding = world.database.run(port_bindings.get, site.db["id"])
        world.database.run(port_bindings.update, binding, other=binding)
    elif change == "old agent":
        second.describe_as(capabilities=tuple(set(Capability) - {Capability.DIRECT_PATHS}))
        world.run()
        second.requests.clear()
    elif change == "other zone":
        zone = world.api.ok("POST /v1/zones", {"name": "other"})
        world.database.run(hosts.update, second.id, zone_id=zone["id"])
    elif change == "switched off":
        world.conf.set_override("direct_paths", False, "tunnel")
    else:
        world.database.run(hosts.update, second.id, **of_host[change])

    try:
        site.watch.look()
    finally:
        world.conf.clear_override("direct_paths", "tunnel")

    assert (site.table(first), site.paths(first)) == (state.Table(), {})
    assert site.paths(second) == {}
    assert second.requests == [] if change == "old agent" else site.places(second) == {}


def test_a_port_keeps_its_direct_paths_while_it_has_no_tunnel_service(site):
    site.world.database.run(tunnels.clear_taps, port_id=site.db["id"])

    site.watch.look()

    assert site.db["id"] in site.places(site.world.first)


def test_a_moved_port_is_its_new_hosts_alone(site):
    world, (first, second) = site.world, site.world.machines

    world.act(site.db["device_id"], "migrate")
    site.look()

    assert site.places(first) == {site.web["id"]: None, site.db["id"]: None}
    assert (site.table(first).peers, site.table(second)) == ((), state.Table())


def test_a_new_worker_takes_back_a_table_that_is_no_longer_true(site):
    world = site.world
    world.act(site.web["device_id"], "os-stop")

    world.restart()
    site.watch = DirectWatch(world.shared, world.worker)
    site.look()

    assert site.table(world.first) == state.Table()


def test_while_neutron_is_down_hosts_keep_their_tables_but_for_a_quarantine(site, monkeypatch):
    def fail(*arguments):
        raise rest.CloudError("Neutron is down.")

    def places_after(watch):
        with pytest.raises(rest.CloudError):
            watch.look()
        return len(site.places(world.first))

    world = site.world
    site.start(world.first)
    site.look()
    monkeypatch.setattr("nova_nested.cloud.neutron.search", fail)

    assert places_after(DirectWatch(world.shared, world.worker)) == places_after(site.watch) == 3
    world.database.run(hosts.update, world.second.id, quarantine="Why not.")
    assert places_after(site.watch) == 2


def test_a_host_that_fails_to_take_its_table_is_sent_it_again(site):
    world = site.world
    world.first.fail(messages.SetDirectPaths)
    site.db["admin_state_up"] = False
    site.watch.look()
    assert (len(site.places(world.first)), site.places(world.second)) == (2, {})

    del world.first.tricks[messages.SetDirectPaths]
    site.watch.look()

    assert site.places(world.first) == {}
