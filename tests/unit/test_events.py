"""The history of zones and hosts, and what a newer agent would add."""

import datetime

import msgspec
import pytest

from nova_nested.api import agents
from nova_nested.controller import conditions, history
from nova_nested.controller.reasons import Reason
from nova_nested.db import events, hosts, paging, records
from nova_nested.protocol import frames, messages, wire
from tests.unit import fake_api, samples

NEW = {"OpenStack_API_Version": "nested-compute 1.5"}


def verdict(status, before=(), minutes=0, **reasons):
    now = samples.NOW + datetime.timedelta(minutes=minutes)
    return status, conditions.from_reasons(reasons, before, now, {})


@pytest.mark.parametrize("url", ["sqlite", "mariadb"], indirect=True)
def test_a_noisy_host_pushes_out_only_its_own_events_of_that_kind(conf, database, url):
    api = fake_api.Api(conf, database)
    zone_id = api.zone()
    noisy, quiet = (api.host(zone_id, name=name)["id"] for name in ("noisy \U0001f4a5", "quiet"))
    with database.transaction() as connection:
        events.add(connection, hosts.get(connection, quiet), "host.lost", "")
        host = hosts.get(connection, noisy)
        for number in range(events.KEPT + 5):
            events.add(connection, host, "host.lost", str(number))

    seen, link = [], f"/v1/zones/{zone_id}/events?limit=90"
    while link:
        page = api.ok(f"GET {link}", **NEW)
        seen += page["events"]
        link = next((each["href"] for each in page["links"] if each["rel"] == "next"), None)

    assert [e["message"] for e in seen[: events.KEPT]] == [str(n) for n in range(204, 4, -1)]
    assert [each["type"] for each in seen[events.KEPT :]] == [
        *("host.lost", "host.delegate", "host.delegate", "zone.create")
    ]
    with database.transaction() as connection:
        events.leave_to_zone(connection, host)
        assert len(events.find(connection, paging.Page(999), host_id=noisy)) == events.KEPT


def test_a_change_names_its_values_and_only_the_projects_own_users(conf, database):
    api = fake_api.Api(conf, database)
    path = f"/v1/zones/{api.zone()}"
    api.ok(f"PATCH {path}", {"packing": "pack"}, X_User_Name="ada")
    api.ok(f"PATCH {path}", {"packing": "pack"}, X_User_Name="ada")
    api.ok(f"PATCH {path}", {"public": True}, project="c" * 32, roles="admin", X_User_Name="root")

    by_admin, own, _ = api.ok(f"GET {path}/events", **NEW)["events"]

    assert (own["user_name"], own["message"]) == ("ada", 'Changed packing from "spread" to "pack".')
    assert (by_admin["user_name"], by_admin["user_id"]) == (None, "someone")
    assert "Ask for microversion 1.5" in api.refused(404, f"GET {path}/events")


def test_a_host_that_is_back_says_how_long_it_was_away():
    _, lost = verdict(records.Status.UNAVAILABLE, Connected=Reason.Disconnected)
    host = samples.host(status=records.Status.UNAVAILABLE, conditions=lost)

    back = verdict(records.Status.READY, lost, minutes=7, Connected=Reason.Connected)

    assert list(history.of_host(host, back)) == [
        ("host.back", "The host's agent is connected again, after 7 minutes.")
    ]


@pytest.mark.parametrize(("surplus", "kind"), [(True, "host.healed"), (False, "host.evacuated")])
def test_an_evacuation_by_a_pool_is_a_healing(surplus, kind):
    emptying = records.Drain(task=records.Task.EVACUATE, started_at=samples.NOW, is_done=True)
    host = samples.host(emptying=emptying, surplus=surplus)

    ((found, _),) = history.of_host(host, verdict(records.Status.DISABLED, Emptied=Reason.Emptied))

    assert found == kind


def test_an_agent_lacks_only_what_came_after_it():
    def lacking(*capabilities):
        return agents.lacking(msgspec.structs.replace(samples.FACTS, capabilities=capabilities))

    of_the_machine = {messages.Capability.VLANS, messages.Capability.UPGRADES_ALLOWED}
    assert len(lacking()) == len(set(messages.Capability) - of_the_machine)
    assert lacking("streams", "port-qos")[0].startswith("refusal of user data")
    assert lacking(list(messages.Capability)[-1]) == agents.lacking(None) == []


def test_the_figures_of_a_full_host_fit_one_message():
    small, large = 2**31 - 1, 2**63 - 1
    most = messages.Consumption(small, True, small, large, small, large, large, small)
    ids = [samples.an_id(n) for n in range(messages.MAX_SERVERS)]
    roots = dict.fromkeys(ids[: messages.MAX_VOLUMES], messages.Filesystem(small, small))
    answer = messages.Measured(dict.fromkeys(ids, most), roots)

    assert len(wire.encode(frames.Answer(1, answer))) <= wire.MAX_FROM_HOST_BYTES
