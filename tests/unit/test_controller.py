import dataclasses
import datetime

import pytest

from nova_nested.common import names, zone_details
from nova_nested.controller import conditions, marking, plan, state, steps
from nova_nested.db.records import Condition, ParentState, Phase
from tests.unit import samples

ZONE, HOST = samples.zone(), samples.served_host()
NAME = names.service_name(HOST.id)
NONE, IT = frozenset(), frozenset({HOST.id})


def wanting(*hosts, zone=ZONE, workers=("worker",)):
    by_id = {each.id: each for each in hosts}
    return state.Wanted({zone.id: zone}, by_id, frozenset(workers), {}, samples.NOW)


def converged(wanted, members=(NAME,), metadata=(), service=(), **changes):
    marks = marking.metadata_of(ZONE, wanted).to_metadata() | {"nested:details": "its-own"}
    marks |= dict(metadata)
    items = marking.details_of(ZONE, wanted).to_metadata() | {zone_details.ZONE: ZONE.id}
    second = state.Aggregate(8, "its-own", names.details_name(ZONE.id), NONE, items)
    aggregate = state.Aggregate(7, "uuid", names.aggregate_name(ZONE.id), frozenset(members), marks)
    fields = {"status": "enabled", "id": "s", "zone": ZONE.availability_zone, "state": "up"}
    services = {NAME: state.Service(NAME, **fields | dict(service))}
    observed = state.Observed((aggregate, second), services, IT, NONE, IT)
    return dataclasses.replace(observed, **changes)


def kinds(wanted, observed):
    return [type(step) for step in plan.next_steps(wanted, observed, datetime.timedelta(hours=1))]


@pytest.mark.parametrize(
    ("differences", "expected"),
    [
        ({}, []),
        ({"aggregates": (), "services": {}}, [steps.CreateAggregate, steps.CreateDetails]),
        ({"members": (), "closed": IT, "service": {"zone": "nova"}}, [steps.Enrol]),
        ({"aggregated": NONE, "closed": IT}, [steps.Mirror]),
        ({"closed": IT}, [steps.Open]),
        ({"closed": IT, "metadata": {"nested:owner": "thief"}}, [steps.SetMetadata]),
        ({"metadata": {"ram_weight_multiplier": "2"}}, []),
        ({"members": (NAME, "compute-1")}, [steps.Expel]),
    ],
)
def test_the_next_step_follows_from_what_differs(differences, expected):
    wanted = wanting(HOST)

    assert kinds(wanted, converged(wanted, **differences)) == expected


@pytest.mark.parametrize(
    ("fields", "status", "reason"),
    [
        ({"connected": False}, "PENDING", "Disconnected"),
        ({"connected": False, "status": "READY"}, "UNAVAILABLE", "Disconnected"),
        ({"worker_id": "dead", "status": "READY"}, "UNAVAILABLE", "Disconnected"),
        ({"key_fingerprint": None}, "PENDING", "AwaitingJoin"),
        ({"facts": None}, "UNAVAILABLE", "NoRuntime"),
        ({"reserved_memory_mb": 10**6}, "UNAVAILABLE", "NoCapacity"),
        ({"problem": "KeyError"}, "ERROR", "ServiceFailed"),
        ({"phase": Phase.RECLAIMING}, "RECLAIMING", "Reclaiming"),
    ],
)
def test_an_unfit_host_is_closed_and_says_why(fields, status, reason):
    if "status" in fields:
        fields = {**fields, "status": type(HOST.status)(fields["status"])}
    host = samples.served_host(**fields)
    wanted = wanting(host)
    wanted.token_expiries[host.id] = samples.NOW + datetime.timedelta(hours=1)

    verdict, shown = conditions.of_host(host, wanted, converged(wanted), None)

    assert kinds(wanted, converged(wanted)) == [steps.Close]
    assert (verdict, shown[-1].reason) == (status, reason)


@pytest.mark.parametrize(
    ("service", "reason"),
    [({}, "Schedulable"), ({"state": "down"}, "ServiceDown"), ({"status": "disabled"}, "Disabled")],
)
def test_ready_means_that_nova_would_schedule_to_it(service, reason):
    wanted = wanting(HOST)

    status, shown = conditions.of_host(HOST, wanted, converged(wanted, service=service), None)

    assert (status == "READY", shown[-1].reason) == (not service, reason)


@pytest.mark.parametrize(
    ("closed_for", "consumers", "expected"), [(0, 0, []), (5, 1, []), (5, 0, [steps.Retire])]
)
def test_a_host_retires_only_once_no_server_can_be_on_its_way(closed_for, consumers, expected):
    since = samples.NOW - datetime.timedelta(seconds=closed_for)
    closed = Condition("Schedulable", False, "Reclaiming", "", since)
    wanted = wanting(samples.served_host(phase=Phase.RECLAIMING, conditions=(closed,)))

    assert kinds(wanted, converged(wanted, closed=IT, consumers={HOST.id: consumers})) == expected


def test_a_retired_hosts_service_is_deleted_only_after_its_worker_lets_go():
    retired = samples.served_host(phase=Phase.RETIRED)
    served, free = wanting(retired), wanting(retired, workers=())

    assert kinds(served, converged(served, closed=IT)) == []
    assert kinds(free, converged(free, closed=IT)) == [steps.DeleteService]
    assert kinds(free, converged(free, closed=IT, services={})) == [steps.ForgetHost]
    assert kinds(free, converged(free, closed=IT, service={"id": ""})) == []


@pytest.mark.parametrize(
    ("parent", "expected"), [(ParentState.STOPPED, []), (ParentState.GONE, [steps.DeclareLost])]
)
def test_only_a_deleted_parent_forces_the_service_down(parent, expected):
    wanted = wanting(samples.served_host(parent_id="p", parent=samples.parent(parent)))

    assert kinds(wanted, converged(wanted, closed=IT)) == expected


def test_the_operators_aggregates_are_never_touched():
    theirs = state.Aggregate(1, "u", "gpu", frozenset({"c"}), {"availability_zone": "EDGE-A"})
    wanted, observed = wanting(), state.Observed((theirs,))

    assert kinds(wanted, observed) == []
    assert conditions.of_zone(ZONE, [], wanted, observed, None)[0] == "ERROR"
    assert kinds(wanting(zone=samples.zone(deleting=True)), observed) == [steps.ForgetZone]


def test_a_long_absent_host_is_forced_down_and_up_again_when_it_returns():
    def silent_for(minutes):
        since = samples.NOW - datetime.timedelta(minutes=minutes)
        lost = Condition("Connected", False, "Disconnected", "", since)
        return wanting(samples.served_host(connected=False, conditions=(lost,)))

    back = wanting(samples.served_host(fenced=True))

    assert kinds(silent_for(59), converged(silent_for(59), closed=IT)) == []
    assert kinds(silent_for(60), converged(silent_for(60), closed=IT)) == [steps.ForceDown]
    assert kinds(back, converged(back, service={"forced_down": True})) == [steps.LiftForcedDown]
