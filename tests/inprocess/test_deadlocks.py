"""Every transaction that writes gets a deadlock at its first commit, as Galera may give it."""

import contextlib
import sys

import pytest
import sqlalchemy as sa
from oslo_db import exception as db_errors

from nova_nested.db import engine


@pytest.fixture
def deadlocks(monkeypatch):
    """A fake of Galera's certification. Its value has the places that have not tried again."""
    real, refused = engine.Database.transaction, set()

    @contextlib.contextmanager
    def transaction(database):
        frame, place = sys._getframe(), []
        while frame := frame.f_back:
            if "/nova_nested/" in frame.f_code.co_filename:
                place.append(f"{frame.f_code.co_qualname}:{frame.f_lineno}")
        statements, place = [], " < ".join(place)
        with real(database) as connection:
            sa.event.listen(connection, "before_cursor_execute", lambda *a: statements.append(a[2]))
            yield connection
            if place in refused:
                refused.remove(place)
            elif place and any(s.startswith(("INSERT", "UPDATE", "DELETE")) for s in statements):
                refused.add(place)
                raise db_errors.DBDeadlock

    monkeypatch.setattr(engine.Database, "transaction", transaction)
    return refused


def test_hosts_are_delegated_drained_and_reclaimed(world, deadlocks):
    new = world.host()
    world.converge()
    assert (world.conditions(new), deadlocks) == ({}, set())

    world.api.ok(f"POST /v1/hosts/{new.id}/drain")
    world.converge()
    world.api.ok(f"DELETE /v1/hosts/{new.id}")
    world.converge()

    assert deadlocks == set()
    events = world.api.ok(
        f"GET /v1/hosts/{new.id}/events", OpenStack_API_Version="nested-compute 1.5"
    )["events"]
    kinds = [each["type"] for each in events]
    assert [kinds.count(f"host.{e}") for e in ("delegate", "drain", "drained")] == [1, 1, 1]


def test_a_server_is_created_moved_and_deleted(world, deadlocks):
    server = world.server(with_port=True)
    world.act(server, "migrate")
    world.act(server, "confirmResize")
    assert (world.status(server), world.disks(server)) == ("ACTIVE", [server])

    world.owner.delete(f"/servers/{server}")
    world.run()

    assert (world.disks(server), deadlocks) == ([], set())
