"""A PATCH may repeat all that a GET has shown."""

import pytest
from msgspec.structs import replace

from nova_nested.api import routes
from nova_nested.db import hosts, zones
from tests.unit import fake_api, samples

NEW = {"OpenStack_API_Version": "nested-compute 1.7"}
ADMIN = {"roles": "admin,manager,member,reader", **NEW}
KEY = "1" * 64
# By path: a setting to change, a field that cannot be set, and who asks.
RESOURCES = {
    "/v1/zones/{zone_id}": ({"packing": "pack"}, {"name": "other"}, NEW),
    "/v1/zones/{zone_id}/members/{project_id}": ({"max_vcpus": 2}, {"project_id": "other"}, NEW),
    "/v1/hosts/{host_id}": ({"cpu_ratio": 2}, {"zone_id": samples.an_id(9)}, NEW),
    "/v1/pools/{pool_id}": ({"size": 2}, {"name": "other"}, NEW),
    "/v1/quotas/{project_id}": ({"zones": 77}, {"project_id": "other"}, ADMIN),
}


@pytest.fixture
def api(conf, database):
    return fake_api.Api(conf, database)


@pytest.fixture
def ids(api):
    return api.one_of_each("edge") | {"project_id": fake_api.INVITED}


def test_every_resource_that_takes_a_patch_is_tested():
    assert {each.path for each in routes.ROUTES if each.method == "PATCH"} == RESOURCES.keys()


@pytest.mark.parametrize("route", RESOURCES)
def test_a_whole_resource_is_taken_with_one_change_but_not_with_a_fixed_field_changed(
    api, ids, route
):
    (change, forbidden, who), path = RESOURCES[route], route.format(**ids)
    shown = api.ok(f"GET {path}", **who)

    refusal = api.refused(400, f"PATCH {path}", shown | change | forbidden, **who)
    assert f"{next(iter(forbidden))} cannot be set" in refusal
    assert api.ok(f"GET {path}", **who) == shown

    changed = api.ok(f"PATCH {path}", shown | change, **who)
    assert {name for name in shown if changed[name] != shown[name]} - {
        "updated_at",
        "status",
    } == set(change)


def test_a_mistake_is_still_explained(api, ids):
    line = f"PATCH /v1/zones/{ids['zone_id']}"

    assert "needs microversion 1.7" in api.refused(400, line, {"name": "edge"})
    assert "The fields are description" in api.refused(400, line, {"nmae": "edge"}, **NEW)
    assert "spread or pack" in api.refused(400, line, {"name": "edge", "packing": 1}, **NEW)
    assert "Expected `object`" in api.refused(400, line, ["name"], **NEW)
    api.refused(400, line, b'{"name": ' + b"[" * 60000, **NEW)


def test_an_outsider_cannot_guess_a_field_and_a_reader_changes_nothing(api, ids):
    line, outsider = f"PATCH /v1/zones/{ids['zone_id']}", {"project": "b" * 32, **NEW}

    assert api.refused(404, line, {"name": "edge"}, **outsider) == api.refused(
        404, line, {"name": "wrong"}, **outsider
    )
    api.refused(403, line, {"name": "edge"}, roles="reader", **NEW)


def test_an_owner_may_repeat_an_approval_and_a_quarantine_but_not_change_them(api, ids, database):
    path = f"/v1/hosts/{ids['host_id']}"
    database.run(hosts.update, ids["host_id"], key_fingerprint=KEY)
    api.refused(403, f"PATCH {path}", {"approved": True}, **NEW)
    api.ok(f"PATCH {path}", api.ok(f"GET {path}", **NEW), **NEW)
    api.ok(f"PATCH {path}", {"approved": True, "quarantined": True}, **ADMIN)

    for who in (NEW, ADMIN):
        repeated = api.ok(f"PATCH {path}", api.ok(f"GET {path}", **who), **who)
        assert repeated["approved"] and repeated["quarantined"]
    for name in ("approved", "quarantined"):
        api.refused(403, f"PATCH {path}", {name: False}, **NEW)
    revoking = api.ok(f"GET {path}", **ADMIN) | {"approved": False}
    assert not api.ok(f"PATCH {path}", revoking, **ADMIN)["approved"]


def test_a_member_may_repeat_its_answer_and_its_share(api, ids):
    path = "/v1/zones/{zone_id}/members/{project_id}".format(**ids)
    invited = {"project": fake_api.INVITED, **NEW}
    answer = api.ok(f"GET {path}", **invited) | {"status": "accepted"}

    api.ok(f"PATCH {path}", answer, **invited)

    assert api.ok(f"PATCH {path}", {"status": "accepted"}, **invited)["status"] == "accepted"
    api.refused(403, f"PATCH {path}", {"status": "accepted", "max_vcpus": 9}, **invited)
    api.refused(403, f"PATCH {path}", {"status": "accepted"}, roles="reader", **invited)
    api.refused(403, f"PATCH {path}", {"status": "rejected"}, **NEW)


def test_a_zones_cpu_model_may_be_repeated_after_a_host_has_joined_that_lacks_it(api, database):
    host = api.host(zone := api.zone())
    database.run(zones.update, zone, cpu_model="Westmere")
    facts = replace(samples.FACTS, runtimes=("vm",))
    database.run(hosts.update, host["id"], facts=facts)

    api.ok(f"PATCH /v1/zones/{zone}", {"cpu_model": "Westmere", "packing": "pack"}, **NEW)
    api.refused(409, f"PATCH /v1/zones/{zone}", {"cpu_model": "Nehalem"}, **NEW)
