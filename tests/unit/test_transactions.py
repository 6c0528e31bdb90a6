"""Transactions that run at the same time, on MariaDB. SQLite has one writer at a time."""

import threading
from concurrent import futures

import pytest
import sqlalchemy as sa

from nova_nested.db import hosts, leases, members, pending_deletes, records, tokens, tunnels, zones
from tests.unit import samples

pytestmark = [
    pytest.mark.parametrize("url", ["mariadb"], indirect=True),
    pytest.mark.usefixtures("url"),
]

IDS = [samples.an_id(number) for number in (11, 12)]


def member(project_id):
    return records.Member(zone_id=samples.zone().id, project_id=project_id)


FIRST_WRITES = {
    "workers start": lambda connection, own: leases.keep_alive(connection, own, 60),
    "tunnel services start": lambda connection, own: tunnels.keep_alive(connection, own, 60),
    "hosts get tokens": lambda connection, own: tokens.replace(connection, own, own, samples.NOW),
    "servers are given up": lambda connection, own: pending_deletes.add(connection, own, own),
    "members create servers": lambda connection, own: members.note_arrival(
        connection, member(own), own, (1, 64)
    ),
}


@pytest.mark.parametrize("write", FIRST_WRITES.values(), ids=FIRST_WRITES)
def test_two_that_each_add_a_row_of_their_own_both_succeed(database, write):
    with database.transaction() as connection:
        zones.add(connection, samples.zone())
        for each in IDS:
            hosts.add(connection, samples.host(id=each, name=each))
            members.add(connection, member(each))
    together, inserts = threading.Barrier(len(IDS), timeout=60), []

    def wait_for_the_other(connection, cursor, statement, *more):
        if statement.startswith("INSERT"):
            inserts.append(together.wait())

    def run(own):
        with database.transaction() as connection:
            sa.event.listen(connection, "before_cursor_execute", wait_for_the_other)
            write(connection, own)

    with futures.ThreadPoolExecutor(len(IDS)) as pool:
        failures = [each.exception() for each in [pool.submit(run, own) for own in IDS]]

    assert (failures, sorted(inserts)) == ([None, None], [0, 1])


def test_only_a_snapshot_hides_what_is_committed_meanwhile(database):
    def added_meanwhile(opened, number):
        with opened as reading:
            before = zones.find(reading)
            with database.transaction() as writing:
                name = samples.an_id(number)
                zones.add(writing, samples.zone(id=name, name=name, availability_zone=name))
            return len(zones.find(reading)) - len(before)

    # Often enough for each connection of the pool to serve both kinds.
    kinds = [database.snapshot, database.transaction, database.transaction] * 2

    assert [added_meanwhile(each(), n) for n, each in enumerate(kinds)] == [0, 1, 1] * 2
