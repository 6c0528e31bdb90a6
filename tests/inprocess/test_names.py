"""Which names each host is told, and how it follows their changes."""

import uuid

import pytest

from nova_nested.agent.network import name_table
from nova_nested.cloud import changes, rest
from nova_nested.compute.worker.name_watch import NameWatch
from nova_nested.protocol import messages, names
from tests.inprocess import fakes
from tests.inprocess.test_members import answer, invite, server_of
from tests.inprocess.test_monitoring import OTHER
from tests.unit import samples


class Site:
    """With `web` on the first host, and `db` on the second."""

    def __init__(self, world):
        self.world, self.watch = world, NameWatch(world.shared, world.worker)
        self.web = world.server(with_port=True, on=world.first, name="web")
        self.db = world.server(with_port=True, on=world.second, name="db")

    def port(self, server):
        return next(p for p in self.world.neutron.ports.values() if p["device_id"] == server)

    def address(self, server):
        return self.port(server)["fixed_ips"][0]["ip_address"]

    def add_port(self, **fields):
        """Of a server that is not a child."""
        usual = {"network_id": fakes.NETWORK, "project_id": samples.OWNER}
        usual |= {"device_id": str(uuid.uuid4()), "device_owner": "compute:nova"}
        made = self.world.cloud.neutron.send("POST", "/v2.0/ports", {"port": usual | fields})
        return self.world.neutron.ports[made["port"]["id"]]

    def seen_by(self, server, look=True):
        """The address of each name, from what its host has stored."""
        if look:
            self.world.run()
            self.watch.look()
        machine = self.world.host_of(server)
        lines = name_table.read(machine.config).lines_for(
            machine.agent.registry.record(server).spec
        )
        split = map(str.split, lines.decode().splitlines())
        return {name: address for address, *its_names in split for name in its_names}


@pytest.fixture
def site(world):
    return Site(world)


@pytest.fixture(params=["few", pytest.param("many", marks=pytest.mark.slow)])
def any_site(request, world, monkeypatch):
    """With many ports, only those that have changed are read."""
    if request.param == "many":
        monkeypatch.setattr(changes, "FEW", 1)
    return Site(world)


def test_names_follow_creates_renames_moves_and_deletes(any_site):
    site, world = any_site, any_site.world
    assert site.seen_by(site.db, look=False)["web"] == site.address(site.web)
    assert site.seen_by(site.web)["db"] == site.address(site.db)

    rename = {"server": {"hostname": "primary"}}
    world.owner.put(f"/servers/{site.db}", json=rename, microversion="2.90")
    assert site.seen_by(site.web).keys() & {"db", "primary"} == {"primary"}

    world.act(site.web, "migrate")
    assert site.seen_by(site.web, look=False)["primary"] == site.address(site.db)

    world.owner.delete(f"/servers/{site.db}")
    assert "primary" not in site.seen_by(site.web)


@pytest.mark.slow
def test_names_agree_with_neutrons_dns_also_for_servers_that_are_not_children(any_site):
    site = any_site
    site.world.neutron.tables["networks"][fakes.NETWORK]["dns_domain"] = "site.example."
    site.port(site.db).update(dns_name="pg", dns_assignment=[{"fqdn": "pg.example.org."}])
    ordinary = site.add_port(dns_name="legacy")

    seen = site.seen_by(site.web)

    assert {seen[each] for each in ("pg", "pg.example.org", "pg.site.example")} == {
        site.address(site.db)
    }
    assert "db" not in seen and seen["legacy"] == ordinary["fixed_ips"][0]["ip_address"]


def test_a_host_learns_no_name_of_another_project_or_network(site):
    world = site.world
    invite(world)
    answer(world, "accepted")
    site.add_port(dns_name="secret-project", project_id=OTHER)
    site.add_port(dns_name="secret-network", network_id=samples.an_id(5))
    stranger = server_of(world, OTHER, on=world.second, name="secret-server")
    site.add_port(device_id=stranger)
    site.add_port(device_id="../os-services")

    assert "db" in site.seen_by(site.web)
    assert "secret" not in repr(world.first.requests)


@pytest.mark.slow
def test_two_projects_on_one_host_and_network_each_see_only_their_own(site):
    world = site.world
    invite(world)
    answer(world, "accepted")

    theirs = server_of(world, OTHER, with_port=True, on=world.first, name="db")

    assert site.seen_by(theirs) == {"db": site.address(theirs)}
    assert site.seen_by(site.web)["db"] == site.address(site.db)


@pytest.mark.slow
def test_a_name_leads_to_the_newest_of_its_servers(site):
    restored = site.world.server(with_port=True, name="db")
    assert site.seen_by(site.web)["db"] == site.address(restored)

    site.world.owner.delete(f"/servers/{restored}")
    assert site.seen_by(site.web)["db"] == site.address(site.db)


@pytest.mark.slow
def test_a_name_that_could_do_harm_is_left_out(site):
    before = site.seen_by(site.web)
    for each in ("localhost", "a.localhost", "x\n1.2.3.4 db", "a b", "#", "é", "x" * 64):
        site.add_port(dns_name=each)

    assert site.seen_by(site.web) == before


@pytest.mark.slow
def test_a_name_stays_while_its_port_joins_a_trunk(site):
    before = site.seen_by(site.web)

    site.port(site.db)["device_id"] = ""

    assert site.seen_by(site.web) == before


@pytest.mark.slow
def test_hosts_keep_their_names_while_neutron_fails_and_over_a_restart_of_the_worker(
    site, monkeypatch
):
    def fail(*_, **__):
        raise rest.CloudError("down")

    before, world = site.seen_by(site.web), site.world
    world.restart()
    site.watch = NameWatch(world.shared, world.worker)
    with monkeypatch.context() as patch, pytest.raises(rest.CloudError):
        world.run()
        patch.setattr(world.cloud.neutron, "get", fail)
        site.watch.look()
    assert site.seen_by(site.web, look=False) == before

    world.server(with_port=True, on=world.first, name="cache")
    assert site.seen_by(site.web, look=False).keys() == {*before, "cache"}


@pytest.mark.slow
def test_a_host_has_no_table_once_its_last_port_has_gone_also_if_it_was_away_then(site):
    world = site.world
    world.second.kill_agent()
    world.owner.delete(f"/servers/{site.db}")
    for each in (site.web, world.resident):
        world.owner.delete(f"/servers/{each}")
    world.run()
    assert not name_table.read(world.first.config).lists

    world.second.start_agent()
    world.run()
    site.watch.look()
    assert not name_table.read(world.second.config).lists


@pytest.mark.slow
def test_an_agent_that_is_too_old_is_sent_no_names(site):
    world = site.world
    older = [each.value for each in messages.Capability if each is not messages.Capability.NAMES]
    world.first.describe_as(capabilities=(*messages.BASE_CAPABILITIES, *older))
    world.run(60)
    world.first.requests.clear()

    world.server(with_port=True, on=world.first)
    site.watch.look()

    assert not world.first.asked(names.SetNames)


@pytest.mark.slow
def test_beyond_the_limit_the_oldest_keep_their_names_and_a_new_server_says_so(site, monkeypatch):
    monkeypatch.setattr(names, "MAX_NAMED_PORTS", 3)

    late = site.world.server(with_port=True, name="late")

    assert site.seen_by(late).keys() & {"web", "db", "late"} == {"web", "db"}
    assert "finds only the oldest by name" in site.world.errors(late)


@pytest.mark.slow
def test_with_many_ports_a_look_reads_only_what_has_changed_and_tells_no_host_twice(site):
    world = site.world
    for number in range(200):
        site.add_port(dns_name=f"vm-{number}")
    for _ in range(3):
        assert len(site.seen_by(site.web)) > 200
    world.neutron.listed.clear()
    world.first.requests.clear()

    site.watch.look()

    assert world.neutron.listed["ports"] <= changes.FEW + 3
    assert not world.first.asked(names.SetNames)
