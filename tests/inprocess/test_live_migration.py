"""Whatever fails in a live migration, its VM ends up running on one host. The hosts are fakes."""

import pytest
from msgspec.structs import replace

from nova_nested.compute.moves import states
from nova_nested.db import port_bindings
from nova_nested.protocol import hardware, messages
from tests.inprocess import vms

LIVE = {"host": None, "block_migration": "auto"}


class Crash(BaseException):
    """Ends the worker where it is raised."""


def crash():
    raise Crash


class Migration:
    def __init__(self, world):
        self.world = world
        self.source, self.destination = map(vms.VmHost, world.machines)
        world.converge()
        image = vms.image(world.services.glance)
        self.vm = world.request_server(with_port=True, on=world.first, imageRef=image)
        world.run()
        assert world.status(self.vm) == "ACTIVE", world.show(self.vm).get("fault")

    def run(self):
        self.world.act(self.vm, "os-migrateLive", LIVE)

    def crashes(self):
        with pytest.raises(Crash):
            self.run()
        self.world.restart()

    def record(self):
        (found,) = self.world.admin.get("/os-migrations").json()["migrations"]
        return found

    def ends(self, on, ending):
        world = self.world
        world.run()
        world.settle()
        other = self.source if on is self.destination else self.destination
        assert (on.vms, other.vms) == ({self.vm: "running"}, {})
        assert (world.status(self.vm), world.host_of(self.vm)) == ("ACTIVE", on.machine)
        assert self.record()["status"] == ending
        assert (world.consumers(on.machine), world.consumers(other.machine)) == ({self.vm}, set())
        with world.database.transaction() as connection:
            (binding,) = port_bindings.find(connection, server_id=self.vm)
        assert (binding.host_id, binding.other) == (on.machine.id, None)


def two_hosts(stage):
    world = stage.empty_world()
    world.host()
    world.host()
    world.converge()
    return world


@pytest.fixture
def migration(stage):
    return Migration(stage.world(two_hosts))


def test_a_vm_moves_with_its_port_and_its_allocation(migration):
    migration.run()

    migration.ends(migration.destination, "completed")
    assert not migration.world.errors(migration.vm)


def test_a_vm_with_bridge_windows_goes_only_to_an_agent_that_knows_them(migration, monkeypatch):
    world, destination = migration.world, migration.destination
    monkeypatch.setattr(vms, "_PLATFORM", replace(vms._PLATFORM, has_bridge_windows=True))

    migration.run()

    assert "agent is older than the VM's" in world.errors(migration.vm)
    assert (migration.source.vms, destination.vms) == ({migration.vm: "running"}, {})

    features = (hardware.BRIDGE_WINDOWS, *destination.qemu.features)
    destination.qemu = replace(destination.qemu, features=features)
    destination.machine.disconnect()
    world.converge()
    migration.run()
    world.settle()

    assert destination.vms == {migration.vm: "running"}


@pytest.mark.parametrize(
    ("side", "step", "cause"),
    [
        ("destination", messages.ExpectVm, messages.Cause.HOST),
        ("source", messages.FollowVm, messages.Cause.HOST),
        ("destination", messages.RunVm, messages.Cause.NOT_RECEIVED),
    ],
)
def test_a_vm_stays_if_a_host_fails_at_a_step(migration, side, step, cause):
    getattr(migration, side).before[step] = lambda: messages.Failure(cause, "out of memory")

    migration.run()

    migration.ends(migration.source, "failed")
    assert "out of memory" in migration.world.errors(migration.vm)


@pytest.mark.parametrize(
    ("side", "step", "winner", "ending"),
    [
        ("source", messages.SendVm, "source", "failed"),
        ("source", messages.DestroyServer, "destination", "completed"),
    ],
)
def test_a_crash_of_the_worker_is_undone_before_the_switch_and_finished_after_it(
    migration, side, step, winner, ending
):
    getattr(migration, side).before[step] = crash

    migration.crashes()

    migration.ends(getattr(migration, winner), ending)


@pytest.mark.parametrize(
    ("before", "winner", "ending"),
    [("post-migrating", "source", "failed"), ("completed", "destination", "completed")],
)
def test_a_crash_before_a_status_is_stored_leaves_one_vm(
    migration, monkeypatch, before, winner, ending
):
    advance = states.advance

    with monkeypatch.context() as patch:
        patch.setattr(states, "advance", lambda m, s: crash() if s == before else advance(m, s))
        migration.crashes()

    migration.ends(getattr(migration, winner), ending)


def test_an_abort_keeps_the_vm_on_its_source(migration):
    def abort():
        world = migration.world
        world.admin.delete(f"/servers/{migration.vm}/migrations/{migration.record()['id']}")
        world.broker.deliver()
        return messages.MigrationProgress(memory_total=1)

    migration.source.before[messages.FollowVm] = abort

    migration.run()

    migration.ends(migration.source, "cancelled")
