"""The routes below /v1/declared. tests/inprocess/test_opentofu.py uses the real tool on them."""

import base64
import datetime
import re

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, padding, rsa

from nova_nested.api import routes
from nova_nested.db import hosts, pools, records, tokens
from nova_nested.protocol import token
from tests.unit import fake_api, samples

NEW = {"OpenStack_API_Version": "nested-compute 1.7"}
KEY = rsa.generate_private_key(65537, 2048)
DECLARED = [each for each in routes.ROUTES if each.path.startswith("/v1/declared")]


def pem(private):
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    return private.public_key().public_bytes(*form).decode()


@pytest.fixture
def api(conf, database):
    return fake_api.Api(conf, database)


@pytest.fixture
def ids(api):
    return api.one_of_each("edge") | {"project_id": fake_api.INVITED}


def join(database, host_id, text):
    secret = token.JoinToken.parse(text).secret
    return database.run(tokens.redeem, host_id, token.digest(secret), "1" * 64)


@pytest.mark.parametrize("route", DECLARED, ids=lambda each: f"{each.method} {each.path}")
def test_an_outsider_learns_nothing_and_neither_it_nor_a_reader_changes_anything(api, ids, route):
    def ask(of, **who):
        line = f"{route.method} {route.path.format(**of)}?fields=project_id"
        body = {"public_key": pem(KEY)} if "script" in line else {"zone_id": of["zone_id"]}
        answer = api(line, body, **NEW, **who)
        return answer.status_int, re.sub("req-[-0-9a-f]+", "", answer.text)

    missing = dict.fromkeys(ids, samples.an_id(9))
    api.events.clear()

    assert ask(ids, project="b" * 32) == ask(missing, project="b" * 32)
    is_reading = route.method == "GET" or route.path.endswith("wait")
    assert (ask(ids, roles="reader")[0] == 403) != is_reading
    assert api.events == []


def test_only_the_named_fields_are_shown_and_a_whole_number_has_no_fraction(api, ids):
    line = f"GET /v1/declared/hosts/{ids['host_id']}"

    assert api(f"{line}?fields=cpu_ratio,name", **NEW).text == '{"cpu_ratio":4,"name":"edge"}'
    for query in (
        "",
        "?fields=",
        "?fields=name,",
        "?fields=join_token",
        f"?fields={'id,' * 400}id",
    ):
        assert "fields" in api.refused(400, line + query, **NEW)


@pytest.mark.parametrize("kind", ["zone", "host", "pool"])
def test_a_delete_starts_once_and_asks_for_patience_until_it_is_over(api, ids, kind):
    path = f"/v1/declared/{kind}s/{ids[f'{kind}_id']}"
    api.events.clear()
    api.wakes.clear()

    answers = [api(f"DELETE {path}", **NEW) for _ in range(2)]

    assert [(e.status_int, e.headers["Retry-After"]) for e in answers] == [(429, "3")] * 2
    assert len(api.events) == len(api.wakes) == 1
    assert api.ok(f"GET {path}?fields=name", **NEW) == {"name": None}
    assert api(f"DELETE /v1/declared/{kind}s/{samples.an_id(9)}", **NEW).status_int == 204


def test_a_host_with_servers_is_not_reclaimed_and_the_refusal_is_not_one_to_retry(api, ids):
    api.nova.add(1, host=f"nested-{ids['host_id']}")

    refusal = api.refused(409, f"DELETE /v1/declared/hosts/{ids['host_id']}?force=true", **NEW)

    assert "still has 1 server" in refusal


def test_a_join_token_leaves_only_encrypted(api, database):
    made = api("POST /v1/declared/hosts", {"zone_id": api.zone(), "name": "web"}, **NEW)
    asked = {"public_key": pem(KEY), "allow_upgrades": True}

    issued = api(f"POST /v1/declared/hosts/{made.json['id']}/join-script", asked, **NEW)

    assert token.PREFIX not in made.text + issued.text
    assert "\ntoken=@TOKEN@\n" in issued.json["script"]
    assert issued.json["script"].endswith("main --allow-upgrades\n")
    text = KEY.decrypt(base64.b64decode(issued.json["encrypted_token"]), padding.PKCS1v15())
    assert join(database, made.json["id"], text.decode()) is None


def test_a_bad_key_is_refused_and_withdraws_no_token(api, database, conf):
    host = api.host(api.zone())
    line = f"POST /v1/declared/hosts/{host['id']}/join-script"
    weak, other = rsa.generate_private_key(65537, 1024), ed25519.Ed25519PrivateKey.generate()

    for key in ("", "é", "x" * 3000, pem(weak), pem(other)):
        assert "RSA public key" in api.refused(400, line, {"public_key": key}, **NEW)

    assert join(database, host["id"], host["join_token"]) is None
    conf.set_override("gateway_url", f"wss://gateway.example/{'x' * 200}", "join")
    assert "longer one" in api.refused(400, line, {"public_key": pem(KEY)}, **NEW)


def test_a_wait_for_a_host_ends_when_its_latest_token_has_made_it_ready(api, database, monkeypatch):
    host = api.host(api.zone())
    line = f"POST /v1/declared/hosts/{host['id']}/wait"

    def become(status):
        database.run(hosts.update, host["id"], status=records.Status(status))

    assert "No machine has joined" in api.refused(429, line, **NEW)
    join(database, host["id"], host["join_token"])
    assert "is PENDING" in api.refused(429, line, **NEW)
    become("ERROR")
    assert "is ERROR" in api.refused(409, line, **NEW)
    become("READY")
    api.ok(line, **NEW)

    api.ok(f"POST /v1/hosts/{host['id']}/token")
    assert "No machine has joined" in api.refused(429, line, **NEW)
    later = records.now() + datetime.timedelta(days=1)
    monkeypatch.setattr(records, "now", lambda: later)
    assert "has expired" in api.refused(409, line, **NEW)


def test_a_wait_for_a_pool_fails_with_the_reason_why_it_cannot_boot(api, ids, database):
    line = f"POST /v1/declared/pools/{ids['pool_id']}/wait"
    api.refused(429, line, **NEW)
    why = records.Condition("CanBoot", False, "BackingOff", "No quota.", records.now())

    database.run(pools.update, ids["pool_id"], status=records.Status.ERROR, conditions=(why,))

    assert api.refused(409, line, **NEW) == "Pool edge is ERROR. No quota."
