"""Every route, by every role, of the owning project and of another."""

import pytest
from msgspec.structs import replace

from nova_nested.api import routes
from nova_nested.db import hosts
from tests.unit import fake_api, samples

# As Keystone implies them.
ROLES = {
    "none": "unrelated",
    "reader": "reader",
    "member": "member,reader",
    "manager": "manager,member,reader",
    "admin": "admin,manager,member,reader",
    "service": "service",
}
ADMINS = {"own admin", "other admin"}
OVERSEERS = {*ADMINS, "own service", "other service"}
MEMBERS = {*ADMINS, "own member", "own manager"}
READERS = {*MEMBERS, *OVERSEERS, "own reader"}


def anywhere(callers):
    """For a route that acts on the caller's own project, whichever that is."""
    return callers | {each.replace("own", "other") for each in callers}


UPGRADES = ("POST /v1/hosts/{host_id}/upgrade", "POST /v1/zones/{zone_id}/upgrade")
STREAMS = {use: f"POST /v1/servers/{{server_id}}/{use}" for use in ("exec", "logs", "files")}
# These need a scheduler, so tests/inprocess/test_placing.py has who may use them.
MOVES = ("GET /v1/servers/{server_id}/move", "POST /v1/servers/{server_id}/move")
# And tests/inprocess/test_rebalancing.py for these.
REBALANCES = (
    "GET /v1/zones/{zone_id}/rebalance-plan",
    *(f"{method} /v1/zones/{{zone_id}}/rebalance" for method in ("GET", "POST", "DELETE")),
)
NEWEST = {"OpenStack_API_Version": "nested-compute latest"}
TABLE = [
    ("GET /v1/zones", None, anywhere(READERS)),
    ("GET /v1/zones?all_projects=true", None, OVERSEERS),
    ("POST /v1/zones", {"name": "new"}, anywhere(MEMBERS)),
    ("POST /v1/zones", {"name": "new", "availability_zone": "exact"}, ADMINS),
    ("POST /v1/zones", {"name": "new", "prepaid": True}, ADMINS),
    ("GET /v1/zones/{zone_id}", None, READERS),
    ("PATCH /v1/zones/{zone_id}", {"description": "new"}, MEMBERS),
    ("PATCH /v1/zones/{zone_id}", {"prepaid": True}, ADMINS),
    ("PATCH /v1/zones/{zone_id}", {"public": True}, ADMINS),
    ("PATCH /v1/zones/{zone_id}", {"trusted": True}, ADMINS),
    ("POST /v1/zones", {"name": "new", "trusted": True}, ADMINS),
    ("PATCH /v1/zones/{zone_id}", {"networks": [samples.an_id(1)]}, ADMINS),
    ("DELETE /v1/zones/{zone_id}", None, MEMBERS),
    ("GET /v1/zones/{zone_id}/members", None, READERS),
    ("POST /v1/zones/{zone_id}/members", {"project_id": "new"}, MEMBERS),
    ("GET /v1/zones/{zone_id}/members/{invited}", None, READERS),
    ("PATCH /v1/zones/{zone_id}/members/{invited}", {"max_vcpus": 1}, MEMBERS),
    ("PATCH /v1/zones/{zone_id}/members/{invited}", {"status": "accepted"}, ADMINS),
    ("DELETE /v1/zones/{zone_id}/members/{invited}", None, MEMBERS),
    ("GET /v1/hosts/{host_id}/drain", None, READERS),
    ("POST /v1/hosts/{host_id}/drain", None, MEMBERS),
    ("POST /v1/hosts/{host_id}/evacuate", None, MEMBERS),
    ("GET /v1/pools", None, anywhere(READERS)),
    ("GET /v1/pools?all_projects=true", None, OVERSEERS),
    ("POST /v1/pools", {"name": "new", "zone_id": "{zone_id}", **fake_api.POOL}, MEMBERS),
    ("GET /v1/pools/{pool_id}", None, READERS),
    ("PATCH /v1/pools/{pool_id}", {"size": 2}, MEMBERS),
    ("DELETE /v1/pools/{pool_id}", None, MEMBERS),
    ("GET /v1/hosts", None, anywhere(READERS)),
    ("GET /v1/hosts?all_projects=true", None, OVERSEERS),
    ("POST /v1/hosts", {"name": "new", "zone_id": "{zone_id}"}, MEMBERS),
    ("GET /v1/hosts/{host_id}", None, READERS),
    ("PATCH /v1/hosts/{host_id}", {"cpu_ratio": 1}, MEMBERS),
    ("PATCH /v1/hosts/{host_id}", {"quarantined": True}, ADMINS),
    ("DELETE /v1/hosts/{host_id}", None, MEMBERS),
    ("GET /v1/hosts/{host_id}/servers", None, READERS),
    ("POST /v1/hosts/{host_id}/token", None, MEMBERS),
    ("GET /v1/zones/{zone_id}/events", None, READERS),
    ("GET /v1/zones/{zone_id}/flavors", None, READERS),
    ("GET /v1/hosts/{host_id}/events", None, READERS),
    ("GET /v1/hosts/{host_id}/flavors", None, READERS),
    ("GET /v1/servers", None, anywhere(READERS)),
    ("GET /v1/servers?all_projects=true", None, OVERSEERS),
    ("GET /v1/servers?host_id={host_id}", None, READERS),
    ("GET /v1/servers?zone_id={zone_id}", None, READERS),
    ("GET /v1/metrics", None, anywhere(READERS)),
    ("GET /v1/metrics?all_projects=true", None, OVERSEERS),
    ("GET /v1/quotas/{project_id}", None, READERS),
    ("PATCH /v1/quotas/{project_id}", {"zones": 99}, ADMINS),
]


@pytest.mark.guard("here", "nova_nested.api.call:Call.may=lambda *_: True")
@pytest.mark.parametrize(("line", "body", "allowed"), TABLE, ids=[f"{r[0]} {r[1]}" for r in TABLE])
def test_a_route_is_open_to_just_these(conf, database, line, body, allowed):
    api = fake_api.Api(conf, database)
    admitted = set()
    for whose, project in (("own", samples.OWNER), ("other", "b" * 32)):
        for role, roles in ROLES.items():
            name = f"{whose}-{role}"
            ids = api.one_of_each(name)
            fill = {"new": f"new-{name}", "exact": name, **{f"{{{k}}}": v for k, v in ids.items()}}
            sent = body and {key: fill.get(str(value), value) for key, value in body.items()}
            api.events.clear()

            response = api(line.format(**ids), sent, project=project, roles=roles, **NEWEST)

            is_admitted = response.status_int < 300
            admitted |= {f"{whose} {role}"} if is_admitted else set()
            assert is_admitted or response.status_int in (403, 404), response.text
            assert bool(api.events) == (is_admitted and not line.startswith("GET"))
            if any(f"{{{kind}_id}}" in line for kind in ("zone", "host", "pool")):
                # A list is refused by its own rule, before anything is looked up.
                is_hidden = response.status_int == 404 or ("?" in line and not is_admitted)
                assert is_hidden == (f"{whose} {role}" not in READERS)

    assert admitted == allowed


@pytest.mark.guard("here", "nova_nested.api.call:Call.may=lambda *_: True")
@pytest.mark.parametrize(("use", "since"), [("exec", "1.1"), ("logs", "1.7"), ("files", "1.7")])
def test_a_stream_is_open_to_just_the_members_of_the_servers_project(conf, database, use, since):
    api = fake_api.Api(conf, database)
    host_id = api.host(api.zone())["id"]
    with database.transaction() as connection:
        hosts.update(connection, host_id, connected=True, worker_id=samples.an_id(7))
        hosts.update(connection, host_id, facts=replace(samples.FACTS, capabilities=(use,)))
    line = STREAMS[use].format(server_id=api.nova.add(1, host=f"nested-{host_id}"))
    newer = {"OpenStack_API_Version": f"nested-compute {since}"}
    api.events.clear()

    own, other = (
        [api(line, project=project, roles=roles, **newer).status_int for roles in ROLES.values()]
        for project in (samples.OWNER, "b" * 32)
    )

    assert own == [403, 403, 201, 201, 201, 403]
    assert set(other) == {404}
    assert api.events == [f"server.{use}"] * 3
    assert f"Ask for microversion {since}" in api.refused(404, line)


@pytest.mark.parametrize("line", UPGRADES)
def test_an_upgrade_is_open_to_just_the_members_of_the_owner(conf, database, line):
    """Those who may ask learn that this cloud has no package."""
    api = fake_api.Api(conf, database)
    asked = line.format(**api.one_of_each("any"))

    for whose, project in (("own", samples.OWNER), ("other", "b" * 32)):
        for role, roles in ROLES.items():
            caller = f"{whose} {role}"
            expected = 409 if caller in MEMBERS else 403 if caller in READERS else 404
            assert api(asked, project=project, roles=roles, **NEWEST).status_int == expected, caller


def test_the_table_has_every_route():
    # These need Nova, and are judged in tests/inprocess/test_updates.py.
    server = "/v1/servers/{server_id}"
    updates = (f"GET {server}", f"POST {server}/updates", f"GET {server}/updates/{{update_id}}")
    lines = [
        *updates,
        *STREAMS.values(),
        *UPGRADES,
        *MOVES,
        *REBALANCES,
        *(line for line, *_ in TABLE),
    ]
    assert {line.partition("?")[0].replace("invited", "project_id") for line in lines} == {
        f"{route.method} {route.path}"
        for route in routes.ROUTES
        # tests/inprocess/test_backups.py and tests/unit/test_declared.py have these.
        if not route.path.startswith(("/v1/backup", "/v1/restores", "/v1/declared"))
    }


def test_an_invited_project_may_answer_and_nothing_more(conf, database):
    api = fake_api.Api(conf, database)
    ids = api.one_of_each("edge")
    zone, as_invited = f"/v1/zones/{ids['zone_id']}", {"project": fake_api.INVITED}
    api.ok(f"POST {zone}/members", {"project_id": "third"})
    itself = f"{zone}/members/{fake_api.INVITED}"

    api.refused(403, f"PATCH {itself}", {"status": "accepted"}, roles="reader", **as_invited)
    api.ok(f"PATCH {itself}", {"status": "accepted"}, **as_invited)

    assert len(api.ok(f"GET {zone}/members", **as_invited)["members"]) == 1
    api.refused(403, f"PATCH {itself}", {"max_vcpus": None}, **as_invited)
    api.refused(403, f"PATCH {zone}", {"packing": "pack"}, **as_invited)
    api.refused(403, "POST /v1/hosts", {"zone_id": ids["zone_id"], "name": "x"}, **as_invited)
    api.refused(403, f"GET {zone}/events", **as_invited, **NEWEST)
    api.refused(404, f"DELETE {zone}/members/third", **as_invited)
