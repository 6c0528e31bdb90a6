"""An administrator approves the machine that was shown, and no other."""

from unittest import mock

import pytest
from osc_lib import exceptions

from nova_nested.agent.cli import join
from nova_nested.client.commands import host as commands
from nova_nested.common import pki
from nova_nested.db import hosts
from tests.unit import fake_api

NEW = {"OpenStack_API_Version": "nested-compute 1.6"}
ADMIN = {"project": "c" * 32, "roles": "admin,manager,member,reader"}
SEEN, LATER = "1" * 64, "2" * 64


def test_an_approval_that_names_a_key_is_refused_once_another_machine_has_joined(conf, database):
    api = fake_api.Api(conf, database)
    host_id = api.host(api.zone())["id"]
    path = f"/v1/hosts/{host_id}"

    def joins(key):
        database.run(lambda connection: hosts.update(connection, host_id, key_fingerprint=key))

    joins(SEEN)
    assert "key_fingerprint" not in api.ok(f"GET {path}")
    seen = {"approved": True, "key_fingerprint": api.ok(f"GET {path}", **NEW)["key_fingerprint"]}
    joins(LATER)

    assert "does not have that key" in api.refused(409, f"PATCH {path}", seen, **ADMIN, **NEW)
    assert not api.ok(f"GET {path}")["approved"]
    later = {**seen, "key_fingerprint": LATER}
    assert "needs microversion 1.6" in api.refused(400, f"PATCH {path}", later, **ADMIN)
    assert "approved" in api.refused(400, f"PATCH {path}", {"key_fingerprint": LATER}, **NEW)
    assert api.ok(f"PATCH {path}", later, **ADMIN, **NEW)["approved"]


def test_the_command_sends_the_key_with_an_approval_only():
    app = mock.Mock()
    command = commands.SetHost(app, None)
    parse = command.get_parser("set").parse_args

    command.take_action(parse(["web", "--approve", "--key-fingerprint", SEEN]))

    sent = app.client_manager.nested_compute.update_host.call_args.kwargs
    assert sent == {"approved": True, "key_fingerprint": SEEN}
    with pytest.raises(exceptions.CommandError, match="needs --approve"):
        command.take_action(parse(["web", "--key-fingerprint", SEEN]))


def test_the_agent_shows_the_fingerprint_that_the_cloud_records():
    key = pki.key_pem(pki.new_key())

    recorded = pki.key_fingerprint(pki.requested_key(join.signing_request(key)))

    assert join.key_fingerprint(key) == recorded
