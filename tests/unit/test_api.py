import pytest

from nova_nested.api import routes
from nova_nested.cloud import rest
from nova_nested.common import names
from nova_nested.db import tables
from nova_nested.protocol import token
from tests.unit import fake_api, samples

pytestmark = samples.ON_BOTH_DATABASES

ADMIN = {"project": "c" * 32, "roles": "admin,manager,member,reader"}


@pytest.fixture
def api(conf, database):
    return fake_api.Api(conf, database)


def test_a_zones_name_in_nova_carries_its_project_so_two_can_share_a_name(api):
    mine = api.ok("POST /v1/zones", {"name": "edge"})
    theirs = api.ok("POST /v1/zones", {"name": "edge"}, project="b" * 32)

    assert (mine["availability_zone"], mine["status"]) == ("edge-aaaaaaaa", "PENDING")
    assert theirs["availability_zone"] == "edge-bbbbbbbb"
    assert len(api.wakes) == 2


@pytest.mark.parametrize(
    ("body", "status", "says"),
    [
        ({"name": "Edge"}, 400, "Invalid name. It must be 1 to 63 lower-case letters"),
        ({"name": "edge\n"}, 400, "Invalid name"),
        ({"name": "a:b"}, 400, "Invalid name"),
        ({"name": "e" * 64}, 400, "Invalid name"),
        ({"name": "e", "description": "\x1b[2J"}, 400, "one line of up to 255"),
        ({"name": "e", "packing": "tight"}, 400, "It must be spread or pack"),
        ({"name": "e", "nmae": 1}, 400, "The fields are description, packing"),
        ({}, 400, "missing required field `name`"),
        (b"{", 400, "Send JSON in UTF-8"),
        (b'{"name": "\xff"}', 400, "Send JSON in UTF-8"),
        (b"[" * 60000, 400, "Expected `object`"),
        (b" " * 70000, 413, "at most 65536 bytes"),
    ],
    ids=range(12),
)
def test_bad_input_is_explained_and_changes_nothing(api, body, status, says):
    assert says in api.refused(status, "POST /v1/zones", body)
    assert api.ok("GET /v1/zones")["zones"] == []


def test_a_body_saved_with_a_byte_order_mark_is_read(api):
    assert api.ok("POST /v1/zones", b'\xef\xbb\xbf{"name": "e"}\r\n')["name"] == "e"


def test_paging_visits_each_zone_once_and_keeps_the_filter(api):
    made = {api.zone(f"zone-{number}") for number in range(5)}
    foreign = api.zone(project="b" * 32)

    seen, link = [], "/v1/zones?limit=2&status=PENDING"
    while link:
        assert "status=PENDING" in link
        page = api.ok(f"GET {link}")
        seen += [each["id"] for each in page["zones"]]
        link = next((each["href"] for each in page["links"] if each["rel"] == "next"), None)

    assert sorted(seen) == sorted(made)
    assert "marker is gone" in api.refused(400, f"GET /v1/zones?marker={foreign}")
    assert len(api.ok("GET /v1/zones?all_projects=true", **ADMIN)["zones"]) == 6


@pytest.mark.parametrize(
    ("asked", "status"), [("1.0", 200), ("latest", 200), ("1.99", 406), ("one", 400)]
)
def test_microversions_are_negotiated(api, asked, status):
    response = api("GET /v1/zones", OpenStack_API_Version=f"nested-compute {asked}")

    assert response.status_int == status
    assert response.headers["Vary"] == "OpenStack-API-Version"
    assert ("OpenStack-API-Version" in response.headers) == (status == 200)


def test_only_discovery_and_the_description_need_no_token(api):
    nobody = {"X_Identity_Status": "Invalid"}

    assert api.ok("GET /", **nobody)["versions"][0]["min_version"] == "1.0"
    paths = api.ok("GET /openapi.json", **nobody)["paths"]
    assert all(route.method.lower() in paths[route.path] for route in routes.ROUTES)
    assert "X-Auth-Token" in api.refused(401, "GET /v1/zones", **nobody)


def test_an_unknown_route_or_method_points_the_way(api):
    assert "/openapi.json" in api.refused(404, "GET /v1/zone")
    assert api("PUT /v1/zones").headers["Allow"] == "GET, POST"


def test_a_join_token_shows_once_and_is_stored_as_a_hash(api, database):
    host = api.host(api.zone())

    parsed = token.JoinToken.parse(host["join_token"])
    with database.transaction() as connection:
        (row,) = connection.execute(tables.join_tokens.select())
    assert (parsed.host_id, parsed.gateway_url) == (host["id"], "wss://gateway.example:8791")
    assert row.digest == token.digest(parsed.secret) != parsed.secret.hex()
    assert "join_token" not in api.ok(f"GET /v1/hosts/{host['id']}")


def test_a_project_can_be_sent_to_the_gateways_of_another_cell(api, conf):
    zone = api.zone()
    urls = []
    for project in (api.ok(f"GET /v1/zones/{zone}")["project_id"], "someone-else"):
        conf.set_override("project_gateway_urls", f"{project}:wss://cell2.example:8791", "join")
        urls.append(token.JoinToken.parse(api.host(zone, name=project)["join_token"]).gateway_url)

    assert urls == ["wss://cell2.example:8791", "wss://gateway.example:8791"]


def test_a_hosts_name_stays_text(api):
    name = 'it\'s "web"; DROP TABLE hosts -- %s {0} é'
    api.host(api.zone(), name=name)
    api.host(api.zone("other"), name="plain")

    query = "it%27s+%22web%22%3B+DROP+TABLE+hosts+--+%25s+%7B0%7D+%C3%A9"
    assert [each["name"] for each in api.ok(f"GET /v1/hosts?name={query}")["hosts"]] == [name]


def test_a_parent_must_be_at_rest(api):
    building = api.nova.add(10, status="BUILD")

    body = {"zone_id": api.zone(), "parent_id": building}
    assert "is BUILD. Delegate it once" in api.refused(409, "POST /v1/hosts", body)


def test_the_depth_limit_is_configurable(api, conf):
    zone = api.zone()
    lower = api.host(zone, parent_id=api.nova.add(10))
    child = api.nova.add(11, host=names.service_name(lower["id"]))

    conf.set_override("max_depth", 1, "api")
    refusal = api.refused(409, "POST /v1/hosts", {"zone_id": zone, "parent_id": child})
    assert "at depth 2, and this cloud allows 1" in refusal
    conf.set_override("max_depth", 2, "api")
    assert api.host(zone, parent_id=child)["depth"] == 2


def test_quotas_hold_for_each_project(api, conf):
    conf.set_override("zones", 1, "quota")
    conf.set_override("hosts", 1, "quota")
    zone = api.zone()
    api.host(zone)

    assert "quota of 1 zones" in api.refused(403, "POST /v1/zones", {"name": "more"})
    more = {"zone_id": zone, "name": "more"}
    assert "quota of 1 hosts" in api.refused(403, "POST /v1/hosts", more)
    assert api.zone(project="b" * 32)


def test_an_admin_sets_one_projects_quota_and_takes_it_back(api):
    zone, quota = api.zone(), f"/v1/quotas/{samples.OWNER}"
    api.ok(f"PATCH {quota}", {"tokens": 1}, **ADMIN)
    host = api.host(zone)

    more = {"zone_id": zone, "name": "more"}
    assert "quota of 1 unused join tokens" in api.refused(403, "POST /v1/hosts", more)
    assert len(api.ok("GET /v1/hosts")["hosts"]) == 1
    assert api.ok(f"POST /v1/hosts/{host['id']}/token")
    assert api.ok("GET /v1/quotas/other", **ADMIN)["tokens"] == 200
    assert api.ok(f"PATCH {quota}", {"tokens": None}, **ADMIN)["tokens"] == 200


def test_a_zone_that_is_being_deleted_takes_no_host(api):
    zone = api.zone()
    api.ok(f"DELETE /v1/zones/{zone}")

    assert "being deleted" in api.refused(409, "POST /v1/hosts", {"zone_id": zone, "name": "web"})


def test_while_nova_is_down_a_host_is_not_taken_for_empty(api, monkeypatch):
    host = api.host(api.zone())

    def fail(*arguments, **query):
        raise rest.CloudError("http://nova.internal refused the connection")

    monkeypatch.setattr(api.nova, "get", fail)

    assert "nova.internal" not in api.refused(503, f"DELETE /v1/hosts/{host['id']}")
    assert api.ok(f"GET /v1/hosts/{host['id']}")["status"] == "PENDING"
    assert "No such host" in api.refused(404, f"DELETE /v1/hosts/{samples.an_id(9)}")


def test_a_pools_root_volume_exists_from_microversion_1_2(api):
    new, body = {"OpenStack_API_Version": "nested-compute 1.2"}, {"root_volume_gb": 8}
    path = f"/v1/pools/{api.one_of_each('workers')['pool_id']}"

    assert "needs microversion 1.2" in api.refused(400, f"PATCH {path}", body)
    assert api.ok(f"GET {path}", **new)["root_volume_gb"] is None
    api.ok(f"PATCH {path}", body, **new)
    assert "root_volume_gb" not in api.ok(f"PATCH {path}", {"size": 2})
    assert api.ok(f"GET {path}", **new)["root_volume_gb"] == 8


def test_a_zones_cpu_model_exists_from_microversion_1_3(api):
    new, body = {"OpenStack_API_Version": "nested-compute 1.3"}, {"cpu_model": "Westmere"}
    path = f"/v1/zones/{api.zone()}"

    assert "needs microversion 1.3" in api.refused(400, f"PATCH {path}", body)
    assert api.ok(f"PATCH {path}", body, **new)["cpu_model"] == "Westmere"
    assert "cpu_model" not in api.ok(f"PATCH {path}", {"packing": "pack"})
    assert api.ok(f"PATCH {path}", {"cpu_model": None}, **new)["cpu_model"] is None


def test_the_attachment_tunnel_exists_from_microversion_1_4(api):
    new = {"OpenStack_API_Version": "nested-compute 1.4"}
    body = {"zone_id": api.zone(), "name": "far", "wanted_attachment": "tunnel"}

    assert "needs microversion 1.4" in api.refused(400, "POST /v1/hosts", body)
    made = api.ok("POST /v1/hosts", body, **new)
    assert api.ok(f"GET /v1/hosts/{made['id']}")["wanted_attachment"] == "tunnel"
