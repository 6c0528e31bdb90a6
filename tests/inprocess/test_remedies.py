"""Each false condition of a host or a zone is brought about, and cleared by doing what it says."""

import datetime
import re
import shutil
import time
from unittest import mock

import nova.conf
import pytest
from nova import context, objects
from nova.scheduler.client import report

from nova_nested.api.refusals import Refusal
from nova_nested.cloud import keystone
from nova_nested.cmd import recovery
from nova_nested.compute.worker import capacity
from nova_nested.controller import plan
from nova_nested.controller.drain import drain_plan, drainer
from nova_nested.controller.reasons import Reason
from nova_nested.controller.remedies import Remedy
from nova_nested.db import tables
from nova_nested.db.records import StallKind, Task
from nova_nested.protocol import messages
from nova_nested.scheduler import heartbeat
from tests.inprocess import (
    test_companions,
    test_drain_health,
    test_healing,
    test_packing,
    test_rebalancing,
    test_zone_healing,
    users,
)
from tests.inprocess.users import ADMIN
from tests.unit import samples

# By function: the reasons whose usual remedy it follows, and the other remedies that it follows.
CASES = {}
# Those of pools come last, and have tests of their own.
OF_HOSTS_AND_ZONES = list(Reason)[: list(Reason).index(Reason.AtSize)]


def case(*advice):
    return lambda function: CASES.setdefault(function, set(advice))


class Reader(users.User):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.advice, self.seen = set(), []

    def messages(self, subject, reason):
        shown = self.find(subject) or {"conditions": []}
        return [each["message"] for each in shown["conditions"] if each["reason"] == reason.name]

    def reads(self, subject, reason, remedy=None, words=None):
        """`words` are those of the message that the case goes on to act on."""
        expected = [words or "", remedy or (reason.remedy if words is None else "")]

        def is_shown():
            found = self.messages(subject, reason)
            return found and all(part in each for each in found for part in expected)

        for _ in range(4):
            if not is_shown():
                self.world.converge()
        assert is_shown(), self.find(subject)["conditions"]
        self.advice.add(remedy or reason)
        self.seen.append((subject, reason))

    def remaining(self):
        return [message for each in self.seen for message in self.messages(*each)]


def mend(host):
    """And restart its agent."""
    host.tricks.clear()
    host.kill_agent()
    host.start_agent()


# Zones.


@case(Reason.NoHosts, Reason.NoHostReady, Reason.AwaitingJoin, Remedy.JoinFirst)
def a_new_zone(user, world):
    world.zone = zone = user.call("POST /v1/zones", {"name": "new"})
    user.reads(zone, Reason.NoHosts)
    host = user.delegate()
    user.reads(zone, Reason.NoHostReady)
    user.reads(host, Reason.AwaitingJoin)
    deadline = host.invitation["join_token_expires_at"][:16].replace("T", " ")
    user.reads(host, Reason.AwaitingJoin, words=f"{deadline} UTC")
    user.reads(host, Reason.Disconnected, Remedy.JoinFirst)
    user.join(host)


@case(Reason.NameTaken)
def a_name_that_the_operator_has(user, world):
    world.zone = zone = user.call("POST /v1/zones", {"name": "gold"})
    theirs = {"name": "gold", "availability_zone": zone["availability_zone"]}
    world.admin.post("/os-aggregates", json={"aggregate": theirs})
    user.join(host := user.delegate())
    user.reads(zone, Reason.NameTaken)
    user.reads(host, Reason.NameTaken)
    user.reclaim(host)
    user.call(f"DELETE /v1/zones/{zone['id']}")
    other = user.call("POST /v1/zones", {"name": "silver"})
    user.until_gone(zone)
    assert user.find(other)["status"] == "EMPTY"


@case(Reason.CloudRefused, Remedy.ZoneDeleting)
def a_change_that_nova_refuses(user, world):
    zone = user.call("POST /v1/zones", {"name": "new"})
    with world.services.forbidding("os_compute_api:os-aggregates:create"):
        user.reads(zone, Reason.CloudRefused)
    user.wait(passes=1)
    assert not user.remaining()
    user.call(f"DELETE /v1/zones/{zone['id']}")
    with world.services.forbidding("os_compute_api:os-aggregates:delete"):
        user.reads(zone, Reason.NoHosts, Remedy.ZoneDeleting)


@case(Reason.Orphaned, Remedy.ZoneOrphaned)
def a_deleted_project(user, world):
    zone = user.call("POST /v1/zones", {"name": "new"})
    user.patch.setattr(keystone, "deleted_among", lambda cloud, project_ids: project_ids)
    world.restart()
    user.reads(zone, Reason.Orphaned)
    user.reads(zone, Reason.NoHosts, Remedy.ZoneOrphaned)
    user.call(f"DELETE /v1/zones/{zone['id']}", project="c" * 32, **ADMIN)


@case(Reason.UnknownHosts)
def a_restored_database(user, world):
    user.stage.back_up()
    world.host()
    world.converge()
    user.stage.restore()
    world.restart()
    user.reads(world.zone, Reason.UnknownHosts)
    list(recovery.recover(world.database, world.cloud))


@case(Reason.QuotaReached)
def a_zone_at_its_quota(user, world):
    user.set_quota(zone_vcpus=1)
    for subject in (world.zone, world.first, world.second):
        user.reads(subject, Reason.QuotaReached)
        user.reads(subject, Reason.QuotaReached, words="zone_vcpus")
    user.set_quota(zone_vcpus=10**4)


# Joining and connecting.


@case(Reason.TokenExpired)
def an_expired_token(user, world):
    host = user.delegate()
    expired = tables.join_tokens.update().values(expires_at=samples.NOW.replace(year=2000))
    world.database.run(lambda connection: connection.execute(expired))
    user.reads(host, Reason.TokenExpired)
    user.join_anew(host)


@case(Reason.Disconnected)
def a_silent_host(user, world):
    for each in world.machines:
        each.power_off()
        user.reads(each, Reason.Disconnected)
    world.first.start_agent()
    user.reclaim(world.second)


@case(Reason.ParentStopped, Remedy.ParentFirst)
def a_stopped_parent(user, world):
    host = user.on_parent()
    world.act(host.parent, "os-stop")
    host.power_off()
    user.reads(host, Reason.ParentStopped)
    user.reads(host, Reason.Disconnected, Remedy.ParentFirst)
    world.act(host.parent, "os-start")
    host.start_agent()


@case(Reason.ParentGone, Remedy.ParentGone)
def a_deleted_parent_and_a_forced_reclaim(user, world):
    child = world.server(on=(host := user.on_parent()))
    user.lose_parent(host)
    user.reads(host, Reason.ParentGone)
    user.reads(host, Reason.Disconnected, Remedy.ParentGone)
    user.reclaim(host, force=True)
    user.until_gone(host)
    assert world.status(child) == "DELETED"


@case(Remedy.OnlyReclaim)
def a_deleted_parent_and_an_evacuation(user, world):
    child = world.server(on=(host := user.on_parent()))
    user.lose_parent(host)
    user.evacuate(host)
    user.until_empty(host)
    user.reads(host, Reason.DisabledByOwner, Remedy.OnlyReclaim)
    user.reclaim(host)
    assert world.status(child) == "ACTIVE"


@case(Reason.Quarantined, Remedy.QuarantineFirst)
def a_quarantine(user, world):
    user.administer(world.first, quarantined=True)
    user.reads(world.first, Reason.Quarantined)
    user.reads(world.first, Reason.Disconnected, Remedy.QuarantineFirst)
    user.administer(world.first, quarantined=False)
    # A refused agent dials again.
    world.first.disconnect()


@case(Reason.Cloned)
def a_clone(user, world):
    world.session(world.first).note_clone()
    user.reads(world.first, Reason.Cloned)
    world.first.key = user.machine(world.first.id, "for-its-key").key
    user.join_anew(world.first)


@case(Reason.AwaitingApproval)
def a_trusted_zone(user, world):
    user.call(f"PATCH /v1/zones/{world.zone['id']}", {"trusted": True}, **ADMIN)
    user.reads(world.first, Reason.AwaitingApproval)
    user.administer(world.first, approved=True)


# What the machine has.


@case(Reason.AgentTooOld)
def an_agent_that_has_no_streams(user, world):
    world.first.describe_as(capabilities=())
    user.reads(world.first, Reason.AgentTooOld)
    mend(world.first)


@case(Reason.NoRuntime, Remedy.Enlarge)
def a_machine_that_lacks_something(user, world):
    world.first.describe_as(runtimes=())
    world.second.describe_as(size=messages.Size(1, 1024, 0))
    user.reads(world.first, Reason.NoRuntime)
    user.reads(world.second, Reason.NoCapacity, Remedy.Enlarge, "0 GiB of disk")
    mend(world.first)
    mend(world.second)


@case(Reason.NoCapacity, Remedy.RaiseRatio)
def reserves_and_ratios_that_leave_nothing(user, world):
    host = world.second
    host.describe_as(size=messages.Size(2, 1024, 100))
    user.change(host, reserved_vcpus=2, cpu_ratio=0.5)
    user.reads(host, Reason.NoCapacity, words="2 vCPUs, of which a reserve of 2")
    user.reads(host, Reason.NoCapacity)
    user.change(host, reserved_vcpus=1)
    user.reads(host, Reason.NoCapacity, Remedy.RaiseRatio)
    user.change(host, cpu_ratio=1)


@case(Reason.NoVlans)
def a_trunk_without_vlans(user, world):
    one, other = user.on_parent(), user.on_parent()
    for each in (one, other):
        each.has_vlans = False
        each.disconnect()
        user.reads(each, Reason.NoVlans)
    one.has_vlans = True
    mend(one)
    user.change(other, wanted_attachment="address-pair")


@case(Reason.DiskPressure)
def a_full_disk(user, world):
    world.first.fill_disk()
    user.reads(world.first, Reason.DiskPressure)
    world.first.fill_disk(False)


@case(Reason.DevicesMissing)
def a_device_that_vanishes(user, world):
    world.first.offer(gpu0="gpu")
    world.first.unplug("gpu0")
    user.reads(world.first, Reason.DevicesMissing)
    world.first.unplug("gpu0", False)
    world.run(60)


@case(Reason.DevicesRefused)
def two_models_of_one_type(user, world):
    world.first.offer(gpu0="gpu:a100", gpu1="gpu:t4")
    user.reads(world.first, Reason.DevicesRefused)
    world.first.offer(gpu0="gpu:a100", gpu1="small-gpu:t4")
    world.run(60)


@case(Reason.UnknownDisks)
def a_disk_that_nova_does_not_know(user, world):
    host, stranger = world.second, samples.an_id(77)
    host.kill_agent()
    shutil.copytree(world.first.folder(world.resident), host.folder(stranger, "aside"))
    host.start_agent()
    user.reads(host, Reason.UnknownDisks)
    user.reads(host, Reason.UnknownDisks, words=stranger)
    host.agent.discard(stranger)
    mend(host)


@case(Reason.NotRemoved)
def a_disk_that_the_host_cannot_remove(user, world):
    host = world.first
    world.lose(host)
    user.delete_server(world.resident)
    host.fail(messages.DestroyServer)
    host.start_agent()
    user.reads(host, Reason.NotRemoved)
    host.tricks.clear()
    world.run(61)


@case(Reason.ServersMissing)
def the_wrong_machine(user, world):
    right, world.machines[0] = world.first, user.machine(world.first.id, "wrong")
    right.disconnect()
    user.join_anew(world.first)
    user.reads(right, Reason.ServersMissing)
    world.first.kill_agent()
    world.machines[0] = right
    user.join_anew(right)
    world.run(3600)


@case(Reason.NetworkStalled, Reason.VolumeStalled)
def stalls_that_end_by_themselves(user, world):
    stalls = world.session(world.first).host.stalls
    for kind, reason in zip(StallKind, (Reason.NetworkStalled, Reason.VolumeStalled), strict=True):
        stalls.note(kind, {world.resident: "Its stream is down."})
        user.reads(world.first, reason)
    for kind in StallKind:
        stalls.note(kind, {})


# The host's service in Nova.


@case(Reason.Registering)
def a_host_that_nova_does_not_have_yet(user, world):
    with mock.patch.object(plan, "next_steps", return_value=[]):
        user.reads(world.host(), Reason.Registering)


@case(Reason.ServiceFailed, Remedy.ServiceFirst)
def a_failing_service(user, world):
    with mock.patch.object(capacity.Capacity, "record", side_effect=RuntimeError):
        user.reads(world.first, Reason.ServiceFailed)
        user.reads(world.first, Reason.Disconnected, Remedy.ServiceFirst)


@case(Reason.Disabled, Reason.ServiceDown)
def a_service_that_an_administrator_has_stopped(user, world):
    user.change_service(world.first, status="disabled")
    user.change_service(world.second, forced_down=True)
    user.reads(world.first, Reason.Disabled)
    user.reads(world.second, Reason.ServiceDown)
    user.change_service(world.first, status="enabled")
    user.change_service(world.second, forced_down=False)


@case(Reason.DisabledAsNew)
def a_cloud_that_starts_services_disabled(user, world):
    nova.conf.CONF.set_override("enable_new_services", False)
    try:
        user.reads(host := world.host(), Reason.DisabledAsNew)
    finally:
        nova.conf.CONF.clear_override("enable_new_services")
    user.change_service(host, status="enabled")


@case(Reason.FiltersMissing)
def a_scheduler_without_our_filters(user, world):
    named = {"host": nova.conf.CONF.host, "binary": "nova-scheduler", "topic": "scheduler"}
    (scheduler := objects.Service(context.get_admin_context(), **named, report_count=0)).create()
    scheduler.report_count += 1
    scheduler.save()
    with mock.patch.object(heartbeat, "time", mock.Mock(time=lambda: time.time() - 60)):
        heartbeat.beat(report.report_client_singleton())
    for _ in range(3):
        world.run(20)
        world.converge()
    user.reads(world.first, Reason.FiltersMissing)
    # As a scheduler does that starts with the filters.
    heartbeat.beat(report.report_client_singleton())
    world.run(60)


# Emptying a host.


@case(Reason.DisabledByOwner, Reason.Emptying, Remedy.Draining, Remedy.Drained)
def a_drain(user, world):
    host = world.first
    user.change(host, disabled=True)
    user.reads(host, Reason.DisabledByOwner)
    user.drain(host)
    for _ in range(2):
        world.controller.converge()
    user.reads(host, Reason.DisabledByOwner, Remedy.Draining)
    user.reads(host, Reason.Emptying, words="1 server(s) left")
    user.until_empty(host)
    user.reads(host, Reason.DisabledByOwner, Remedy.Drained)
    user.change(host, disabled=False)


@case(Reason.Stuck, Remedy.MakeRoom, Remedy.MakeMovable)
def a_server_that_cannot_move_yet(user, world):
    user.patch.setattr(drain_plan, "_RETRY", datetime.timedelta())
    world.act(world.resident, "pause")
    user.change(world.second, disabled=True)
    user.drain(world.first)
    user.reads(world.first, Reason.Stuck, words="is PAUSED")
    user.reads(world.first, Reason.Stuck, Remedy.MakeMovable)
    world.act(world.resident, "unpause")
    user.reads(world.first, Reason.Stuck, Remedy.MakeRoom)
    user.change(world.second, disabled=False)
    user.until_empty(world.first)


@case(Remedy.MoveCompanion)
def a_server_whose_companion_cannot_move(user, world):
    test_companions.hinted(world, same_host=world.resident)
    world.act(world.resident, "pause")
    user.drain(world.first)
    user.reads(world.first, Reason.Stuck, Remedy.MoveCompanion)
    world.act(world.resident, "unpause")
    user.until_empty(world.first)


@case(Remedy.DrainPinned)
def a_pinned_server_on_a_host_that_a_pool_drains(user, world):
    test_rebalancing.pin(world, world.resident)
    test_packing.begin(world, None)
    user.reads(world.first, Reason.Stuck, Remedy.DrainPinned)
    test_rebalancing.pin(world, world.resident, "false")
    user.until_empty(world.first)


@case(Remedy.EvacuatePinned)
def a_pinned_server_on_a_host_that_a_pool_evacuates(user, world):
    test_rebalancing.pin(world, world.resident)
    world.lose(world.first)
    test_packing.begin(world, None, Task.EVACUATE)
    user.reads(world.first, Reason.Stuck, Remedy.EvacuatePinned)
    user.evacuate(world.first)
    user.until_empty(world.first)


@case(Remedy.MakeHealthy)
def a_server_that_is_unhealthy_after_its_move(user, world):
    test_drain_health.report(world, world.first, {world.resident: "healthy"})
    test_drain_health.report(world, world.second, {world.resident: "unhealthy"})
    user.drain(world.first)
    user.reads(world.first, Reason.Stuck, Remedy.MakeHealthy)
    world.age_moves()
    user.drain(world.first)
    user.until_empty(world.first)


@case(Reason.Healing, Reason.HealingPaused, Reason.ServersWait)
def a_lost_host_of_a_zone_that_heals(user, world):
    zone = test_zone_healing.HealingZone(world, user.patch)
    zone.lose(world.first, world.second, passes=1)
    user.reads(world.first, Reason.HealingPaused)
    world.second.start_agent()
    zone.wait(passes=1)
    user.reads(world.first, Reason.ServersWait, words="goes on when its host returns")
    with world.services.forbidding("os_compute_api:os-migrations:index"):
        world.run(60)
        user.reads(world.first, Reason.Healing, words="goes on by itself")
    world.first.start_agent()


@case(Remedy.EndMove)
def an_unconfirmed_move(user, world):
    world.act(world.resident, "migrate")
    world.age_moves()
    user.drain(world.first)
    user.reads(world.first, Reason.Stuck, Remedy.EndMove)
    world.act(world.resident, "confirmResize")
    user.until_empty(world.first)


@case(Remedy.DrainAgain)
def a_failed_move(user, world):
    world.first.fail(messages.BeginExport)
    user.drain(world.first)
    user.reads(world.first, Reason.Stuck, Remedy.DrainAgain)
    assert "it broke" in world.errors(world.resident)
    world.first.tricks.clear()
    world.age_moves()
    user.drain(world.first)
    user.until_empty(world.first)


@case(Remedy.EvacuateAgain)
def a_failed_rebuild(user, world):
    world.lose(world.first)
    world.second.fail(messages.CreateServer)
    user.evacuate(world.first)
    user.reads(world.first, Reason.Stuck, Remedy.EvacuateAgain)
    assert "it broke" in world.errors(world.resident)
    world.second.tricks.clear()
    world.age_moves()
    user.evacuate(world.first)
    user.until_empty(world.first)


@case(Remedy.Reconnect, Remedy.Evacuating, Remedy.Evacuated)
def a_drain_of_a_lost_host(user, world):
    world.lose(host := world.first)
    user.drain(host)
    user.reads(host, Reason.Stuck, Remedy.Reconnect)
    user.evacuate(host)
    world.controller.converge()
    user.reads(host, Reason.Disconnected, Remedy.Evacuating)
    user.until_empty(host)
    for reason in (Reason.Disconnected, Reason.DisabledByOwner):
        user.reads(host, reason, Remedy.Evacuated)
    host.start_agent()
    user.change(host, disabled=False)
    world.settle()
    user.wait()
    assert user.find(host)["status"] == "READY"


@case(Remedy.DrainInstead)
def a_host_that_returns_during_its_evacuation(user, world):
    world.lose(host := world.first)
    user.evacuate(host)
    host.start_agent()
    user.reads(host, Reason.Stuck, Remedy.DrainInstead)
    user.drain(host)
    user.until_empty(host)
    assert world.disks(world.resident) == [world.resident]


@case(Remedy.ConfirmAgain, Remedy.Reclaiming)
def a_server_that_comes_after_a_forced_reclaim(user, world):
    world.lose(host := world.first)
    user.reclaim_too_early(host, world.resident, force=True)
    user.reads(host, Reason.Stuck, Remedy.ConfirmAgain)
    user.reads(host, Reason.Disconnected, Remedy.Reclaiming)
    user.reclaim(host, force=True)


@case(Reason.Reclaiming)
def a_reclaim(user, world):
    user.reclaim(world.second)
    with mock.patch.object(plan, "SETTLING_TIME", datetime.timedelta(hours=1)):
        user.reads(world.second, Reason.Reclaiming)


@case(Reason.StillInUse)
def a_server_that_comes_after_a_reclaim(user, world):
    user.reclaim_too_early(world.first, world.resident)
    user.reads(world.first, Reason.StillInUse)
    user.evacuate(world.first)
    user.until_gone(world.first)
    assert world.host_of(world.resident) is world.second


@case(Remedy.PoolJoins, Remedy.PoolReplaces, Remedy.Kept, Reason.DisksKept)
def a_pools_hosts(user, world):
    pool = test_healing.Pool(user.stage, world)
    world.lose(lost := pool.host)
    pool.wait()
    (new,) = (mock.Mock(id=each["id"]) for each in pool.hosts() if each["id"] != lost.id)
    user.reads(new, Reason.AwaitingJoin, Remedy.PoolJoins)
    pool.join_newest()
    with mock.patch.object(drainer.Drainer, "advance"):
        pool.wait()
        user.reads(lost, Reason.DisabledByOwner, Remedy.PoolReplaces)
    user.reads(lost, Reason.DisksKept)
    user.reads(lost, Reason.DisabledByOwner, Remedy.Kept)
    user.reclaim(lost)
    user.until_gone(lost)
    assert world.status(pool.parent) == "DELETED"


@pytest.mark.parametrize("follow", CASES, ids=lambda each: each.__name__)
def test_a_condition_clears_when_its_remedy_is_followed(stage, world, monkeypatch, follow):
    user = Reader(stage, world, monkeypatch)

    follow(user, world)
    user.wait(lambda: not user.remaining(), 6)

    assert user.advice == CASES[follow]
    assert user.remaining() == []


def test_every_reason_and_every_remedy_has_a_case():
    wanted = {*Remedy, *(each for each in OF_HOSTS_AND_ZONES if not each.holds)}

    assert wanted - set().union(*CASES.values()) == set()


def test_no_advice_is_for_the_command_line_alone():
    said = [*Remedy, *(e.message for e in OF_HOSTS_AND_ZONES), *(e.detail for e in Refusal)]

    for each in said:
        assert not re.search(r"--\w", each), each
        assert "'openstack " not in each or "New Join Command" in each, each
