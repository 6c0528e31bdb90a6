import dataclasses
import datetime

import pytest

from nova_nested.cloud.servers import Move, Server
from nova_nested.controller.drain import drain_plan
from nova_nested.controller.pools import pool_plan, sizing
from nova_nested.db.records import Condition, Drain, Pool, Status, Task
from tests.unit import samples
from tests.unit.samples import NOW

MINUTE = datetime.timedelta(minutes=1)
TEMPLATE = "flavor image network"


def situation(*hosts, reachable_since=NOW - 99 * MINUTE, **fields):
    names = dict.fromkeys(("id", "zone_id", "project_id", "name", "trust_id"), "pool")
    parts = {f"{each}_id": each for each in TEMPLATE.split()}
    pool = Pool(**names, **parts, created_at=NOW, updated_at=NOW, **{"size": 2, **fields})
    return pool_plan.Situation(pool, hosts, NOW, reachable_since, 3 * MINUTE)


def host(name, **fields):
    usual = {"id": name, "pool_id": "pool", "template": TEMPLATE, "status": Status.READY}
    return samples.served_host(**usual | fields)


def returned(name, minutes=1, **fields):
    link = Condition("Connected", True, "Connected", "", NOW - minutes * MINUTE)
    return host(name, conditions=(link,), **fields)


def silent(name, minutes=5, **fields):
    lost = Condition("Connected", False, "Disconnected", "", NOW - minutes * MINUTE)
    return host(name, status=Status.UNAVAILABLE, conditions=(lost,), **fields)


def leaving(name, task, **progress):
    emptying = Drain(task=task, started_at=NOW, **progress)
    return host(name, surplus=True, disabled=True, status=Status.DRAINING, emptying=emptying)


A, B, OLD, BOOTING = (
    host("a"),
    host("b"),
    host("old", template="x"),
    host("new", status=Status.PENDING),
)
KEPT = leaving("kept", Task.EVACUATE, is_done=True, keeps_disks=True)
Plan = pool_plan.Plan


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        (situation(), Plan(2)),
        (situation(A, BOOTING), Plan()),
        (situation(A, B, size=1), Plan(tasks={"b": Task.DRAIN})),
        (situation(A, B, leaving("c", Task.DRAIN), size=1), Plan()),
        (situation(A, B, leaving("c", Task.DRAIN, is_done=True)), Plan(reclaims=("c",))),
        (situation(OLD, A), Plan(1)),
        (situation(OLD, A, BOOTING), Plan()),
        (situation(OLD, A, B), Plan(tasks={"old": Task.DRAIN})),
        (situation(failures=1, retry_at=NOW + MINUTE), Plan()),
        (situation(failures=1, retry_at=NOW), Plan(1)),
        (situation(A, silent("b")), Plan()),
        (situation(A, silent("b"), heal=True), Plan(1, {"b": Task.REPLACE})),
        (situation(A, silent("b", minutes=1), heal=True), Plan()),
        (situation(silent("a"), silent("b"), heal=True), Plan()),
        (situation(A, silent("b"), heal=True, reachable_since=None), Plan()),
        (situation(A, silent("b"), heal=True, reachable_since=NOW - MINUTE), Plan()),
        (situation(A, BOOTING, leaving("c", Task.REPLACE), heal=True), Plan()),
        (situation(A, B, leaving("c", Task.REPLACE), heal=True), Plan(tasks={"c": Task.EVACUATE})),
        # An outage of the zone has just ended, and then has been over for long enough.
        (situation(returned("a"), silent("b", 60), heal=True), Plan()),
        (situation(A, returned("b"), returned("c"), silent("d"), heal=True, size=4), Plan()),
        (situation(returned("a", 3), silent("b", 60), heal=True), Plan(1, {"b": Task.REPLACE})),
        (situation(returned("a"), returned("b"), leaving("c", Task.REPLACE), heal=True), Plan()),
        # A pool of one boots a host that shows whether the network works.
        (situation(silent("a"), heal=True, size=1), Plan(1)),
        (situation(silent("a"), BOOTING, heal=True, size=1), Plan()),
        (situation(silent("a"), B, heal=True, size=1), Plan(tasks={"a": Task.REPLACE})),
        (situation(A, silent("b", quarantine="It lied."), heal=True), Plan()),
        (situation(A, B, leaving("c", Task.REPLACE)), Plan(reinstated=("c",))),
        (situation(A, B, KEPT), Plan()),
        (situation(A, B, leaving("c", Task.DRAIN, consolidate="live")), Plan()),
        (
            situation(A, B, leaving("c", Task.DRAIN, consolidate="live", is_stuck=True)),
            Plan(reinstated=("c",)),
        ),
        (situation(A, B, leaving("c", Task.DRAIN, is_stuck=True)), Plan()),
        # The host that creates wait for is the last to go.
        (
            situation(A, host("new", status=Status.PENDING, waiting=1), size=1),
            Plan(tasks={"a": Task.DRAIN}),
        ),
        (situation(KEPT, deleting=True), Plan(reclaims=("kept",))),
        (
            situation(A, B, leaving("c", Task.UNFENCE, is_done=True, keeps_disks=True)),
            Plan(tasks={"c": Task.DRAIN}),
        ),
        (situation(A, B, deleting=True), Plan(tasks={"a": Task.DRAIN, "b": Task.DRAIN})),
    ],
)
def test_a_pools_next_change_follows_from_its_hosts(seen, expected):
    assert pool_plan.next_changes(seen) == expected


def test_a_pool_that_is_made_smaller_drains_the_host_that_costs_least_to_empty():
    seen = dataclasses.replace(situation(A, B, size=1), cheapest=lambda hosts, policy: "a")

    assert pool_plan.next_changes(seen) == Plan(tasks={"a": Task.DRAIN})


@pytest.mark.parametrize(("policy", "ended"), [("cold", set()), ("live", {"c"}), ("never", {"c"})])
def test_a_drain_that_stops_servers_is_called_off_when_the_owner_forbids_that(policy, ended):
    idle, cold = (leaving(n, Task.DRAIN, consolidate=p) for n, p in (("b", "never"), ("c", "cold")))

    assert sizing.called_off(situation(A, idle, cold, consolidate=policy)).hosts.keys() == ended


@pytest.mark.parametrize(("fullness", "size"), [(0.2, 1), (0.5, 2), (0.9, 3)])
def test_a_pool_with_bounds_follows_its_fullest_resource(fullness, size):
    used = {"VCPU": 0, "MEMORY_MB": int(2 * (16384 - 256) * fullness)}

    assert pool_plan.scaled_size(situation(A, B, min_size=1, max_size=3), used) == size


def test_a_drain_confirms_arrivals_and_never_stops_a_server_twice_for_a_move_that_fails():
    then = (NOW - MINUTE).replace(tzinfo=None)
    children = [
        Server(n, s, "p", n) for n, s in (("big", "ACTIVE"), ("sick", "ACTIVE"), ("idle", "PAUSED"))
    ]
    moves = [
        Move("there", "finished", "migration", then, "other"),
        Move("big", "error", "migration", then),
        Move("sick", "reverted", "migration", then, "other"),
    ]

    plan = drain_plan.plan(Task.DRAIN, children, moves, NOW)

    assert [(a.server_id, a.name) for a in plan.actions] == [
        ("there", "confirmResize"),
        ("big", "migrate"),
    ]
    assert all(
        each in plan.progress for each in ("big fits on no", "sick failed", "idle is PAUSED")
    )


def test_a_drain_moves_live_what_it_can_and_names_what_it_stops():
    children = [Server(each, "ACTIVE", "p", each) for each in ("vm", "container", "cut")]
    moves = [Move("cut", "failed", "live-migration", NOW.replace(tzinfo=None), "other")]

    plan = drain_plan.plan(Task.DRAIN, children, moves, NOW, live={"vm", "cut"})

    assert [a.name for a in plan.actions] == ["os-migrateLive", "migrate"]
    assert "cut failed to move" in plan.progress
    assert plan.progress.endswith("To be stopped for the move: container.")
