"""A healing pool replaces a host only for silence of its own, and keeps the disks that it had."""

import datetime

import pytest
from msgspec.structs import replace

from nova_nested.cloud import rest
from nova_nested.cmd import recovery
from nova_nested.common import pki
from nova_nested.controller import plan
from nova_nested.db import hosts, pools, records
from tests.inprocess import fakes, machine, scenes
from tests.unit import samples

LONG = datetime.timedelta(minutes=4)
ADMIN = {"roles": "admin,member,reader"}


class Pool:
    """A healing pool of one, in a zone of its own. Its parents run in the zone of `world`."""

    def __init__(self, stage, world=None):
        """It is added to `world`. Without one it comes from a saved scene, which is quicker."""
        self.world, self._folder = world or stage.world(pooled), stage.folder / "hosts"
        self.world.cloud.nova_by_trust = lambda trust_id: rest.Service(self.world.owner)
        self.world.worker.lease_keeper.gateways["gateway"] = records.now() - LONG
        self.world.worker.lease_keeper.lease.renew()
        if world:
            self._create(world)
        self.record = self.world.database.run(pools.get, samples.an_id(5))
        self.host, self.child = self.world.machines[-1], self.world.servers[-1]
        self.parent = self.show(self.host)["parent_id"]

    def _create(self, world):
        below, world.zone = world.zone, world.api.ok("POST /v1/zones", {"name": "pooled"})
        self.record = records.Pool(
            id=samples.an_id(5),
            zone_id=world.zone["id"],
            project_id=samples.OWNER,
            name="pool",
            created_at=records.now(),
            updated_at=records.now(),
            trust_id="trust",
            flavor_id="large",
            image_id=world.services.glance.container,
            network_id=fakes.NETWORK,
            availability_zone=below["availability_zone"],
            heal=True,
        )
        with world.database.transaction() as connection:
            pools.add(connection, self.record)
        self.converge()
        self.join_newest()
        world.server()

    def converge(self, times=3):
        for _ in range(times):
            self.world.converge()

    def hosts(self):
        return self.world.api.ok(f"GET /v1/hosts?pool_id={self.record.id}")["hosts"]

    def show(self, host):
        return self.world.api.ok(f"GET /v1/hosts/{host.id}")

    def reasons(self):
        shown = self.world.api.ok(f"GET /v1/pools/{self.record.id}")
        return {shown["status"], *(c["reason"] for c in shown["conditions"] if not c["status"])}

    def join_newest(self):
        (host_id,) = {e["id"] for e in self.hosts()} - {e.id for e in self.world.machines}
        self.world.api.ok(f"PATCH /v1/hosts/{host_id}", scenes.NO_RESERVES)
        joined = machine.Machine(self._folder, host_id, pki.new_key().public_key(), {}, {})
        self.world.machines.append(joined)
        self.world.join(joined)
        self.converge(2)
        return joined

    def witness(self):
        """Another host of the zone, on which the pool's server does not fit."""
        joined = self.world.host(reserved_disk_gb=2**20)
        self.converge(1)
        return joined

    def wait(self):
        """For longer than [pool] heal_after."""
        self.converge(1)
        with self.world.database.transaction() as connection:
            for host in hosts.find(connection):
                aged = tuple(replace(each, since=each.since - LONG) for each in host.conditions)
                hosts.update(connection, host.id, conditions=aged)
        self.converge()

    def is_untouched(self):
        world = self.world
        seen = (world.status(self.parent), world.status(self.child), world.host_of(self.child))
        return seen == ("ACTIVE", "ACTIVE", self.host) and not self.show(self.host)["disabled"]

    def heal(self):
        self.world.lose(self.host)
        self.wait()
        replacement = self.join_newest()
        self.wait()
        self.converge()
        return replacement


def pooled(stage):
    return Pool(stage, stage.world(scenes.one_server)).world


@pytest.fixture
def pool(stage):
    return Pool(stage)


@pytest.mark.slow
def test_a_pool_of_one_leaves_its_host_alone_while_no_other_can_connect(pool):
    pool.host.kill_agent()

    pool.wait()
    assert pool.is_untouched() and "NoOtherHost" in pool.reasons()

    pool.host.start_agent()
    pool.converge()
    assert pool.is_untouched() and pool.show(pool.host)["status"] == "READY"
    assert [each["status"] for each in pool.hosts()[1:]] in ([], ["RECLAIMING"])


def test_a_replaced_hosts_disks_are_kept_until_its_owner_lets_it_go(pool, monkeypatch):
    monkeypatch.setattr(plan, "SETTLING_TIME", datetime.timedelta())
    world, child = pool.world, pool.child

    replacement = pool.heal()
    assert (world.host_of(child), world.status(pool.parent)) == (replacement, "SHUTOFF")
    assert pool.reasons() == {"READY", "ParentsKept"}

    world.act(pool.parent, "os-start")
    pool.host.start_agent()
    pool.converge()
    assert pool.host.disks(child) == {"servers": child} and not pool.host.guest(child)
    assert "DisksKept" in world.conditions(pool.host)

    world.api.ok(f"DELETE /v1/hosts/{pool.host.id}")
    pool.wait()
    assert (world.status(pool.parent), pool.reasons()) == ("DELETED", {"READY"})


@pytest.mark.slow
def test_a_host_that_was_replaced_after_a_backup_still_keeps_its_disks(stage, pool):
    stage.back_up()
    pool.heal()

    stage.restore()
    list(recovery.recover(pool.world.database, pool.world.cloud))
    pool.world.restart()
    pool.world.act(pool.parent, "os-start")
    pool.host.start_agent()
    pool.converge()

    assert pool.host.disks(pool.child) == {"servers": pool.child}


def test_a_host_that_returns_while_its_replacement_boots_is_never_stopped(pool):
    pool.witness()
    pool.host.kill_agent()
    pool.wait()
    assert pool.show(pool.host)["status"] == "DRAINING"

    pool.host.start_agent()
    pool.converge()

    assert pool.is_untouched()


def test_a_host_that_returns_while_its_parent_is_being_stopped_is_started_again(pool):
    world = pool.world
    pool.witness()
    pool.host.kill_agent()
    pool.wait()
    with world.database.transaction() as connection:
        pools.update(connection, pool.record.id, failures=1)
    for _ in range(3):
        world.controller.converge()
    assert world.show(pool.parent)["OS-EXT-STS:task_state"] == "powering-off"

    pool.host.start_agent()
    world.tend(pool.host)
    world.controller.converge()
    world.broker.deliver()
    assert world.status(pool.parent) == "SHUTOFF"
    pool.converge()

    assert pool.is_untouched()


@pytest.mark.slow
def test_a_server_that_fitted_nowhere_is_active_again_when_its_host_returns(pool):
    world = pool.world
    pool.witness()
    world.lose(pool.host)
    pool.wait()
    with world.database.transaction() as connection:
        pools.update(connection, pool.record.id, failures=1)
    pool.converge(4)
    assert world.status(pool.child) == "ERROR"

    world.act(pool.parent, "os-start")
    pool.host.start_agent()
    pool.converge()

    assert pool.is_untouched() and pool.host.disks(pool.child) == {"servers": pool.child}


def test_a_host_whose_agent_is_too_old_to_connect_is_not_replaced(pool):
    pool.witness()
    pool.host.describe_as(capabilities=())
    pool.converge(1)

    pool.world.lose(pool.host)
    pool.wait()

    assert pool.is_untouched() and "AgentTooOld" in pool.world.conditions(pool.host)


def test_time_in_quarantine_does_not_count_as_silence(pool):
    path = f"PATCH /v1/hosts/{pool.host.id}"
    pool.witness()
    pool.world.api.ok(path, {"quarantined": True}, **ADMIN)
    pool.wait()
    assert pool.is_untouched()

    pool.host.kill_agent()
    pool.world.api.ok(path, {"quarantined": False}, **ADMIN)
    pool.converge()
    assert pool.is_untouched()


@pytest.mark.slow
def test_a_host_that_its_owner_enables_has_the_whole_time_to_connect(pool):
    path = f"PATCH /v1/hosts/{pool.host.id}"
    pool.witness()
    pool.world.api.ok(path, {"disabled": True})
    pool.host.kill_agent()
    pool.wait()

    pool.world.api.ok(path, {"disabled": False})
    pool.converge()

    assert pool.is_untouched()
