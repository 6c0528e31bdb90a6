import contextlib
import datetime

import msgspec
import pytest
import sqlalchemy as sa
from alembic import autogenerate, migration

from nova_nested.common.exceptions import ConfigError
from nova_nested.db import engine, hosts, leases, migrate, records, tables, tokens, zones
from nova_nested.protocol.messages import JoinProblem
from tests.unit import samples

pytestmark = samples.ON_BOTH_DATABASES

FIRST_FACTS = ("agent_version", "architecture", "size", "runtimes", "kvm", "physical_networks")


@pytest.fixture
def host(connection):
    zones.add(connection, samples.zone())
    hosts.add(connection, samples.host())
    return samples.host()


def in_seconds(seconds):
    return records.now() + datetime.timedelta(seconds=seconds)


def test_the_migrations_make_the_tables_that_the_code_expects(connection):
    context = migration.MigrationContext.configure(connection)

    assert autogenerate.compare_metadata(context, tables.metadata) == []


def test_a_service_refuses_an_old_schema_with_the_remedy(conf):
    with pytest.raises(ConfigError, match=r"is empty.*Run 'nova-nested-manage db sync'"):
        migrate.require_current(engine.Database(conf))


@pytest.mark.parametrize(("revision", "is_served"), [("0007", False), ("9999", True)])
def test_a_service_runs_on_a_later_releases_schema_and_not_on_an_earlier(
    database, revision, is_served
):
    with database.transaction() as connection:
        connection.exec_driver_sql(f"UPDATE alembic_version SET version_num = '{revision}'")

    with contextlib.nullcontext() if is_served else pytest.raises(ConfigError, match="db sync"):
        migrate.require_current(database)


def test_a_record_comes_back_as_it_went_in(connection):
    condition = records.Condition("Joined", True, "Joined", "é", samples.NOW)
    host = samples.served_host(parent_id="p", parent=samples.parent(), conditions=(condition,))
    zones.add(connection, samples.zone())
    hosts.add(connection, host)

    assert hosts.get(connection, host.id) == host


def test_a_token_serves_one_key_until_that_key_has_connected(connection, host):
    tokens.replace(connection, host.id, "digest", in_seconds(60))

    assert tokens.redeem(connection, host.id, "wrong", "key") is JoinProblem.UNKNOWN
    assert tokens.redeem(connection, host.id, "digest", "key") is None
    assert tokens.redeem(connection, host.id, "digest", "thief") is JoinProblem.USED
    assert tokens.redeem(connection, host.id, "digest", "key") is None
    tokens.spend(connection, host.id, "key")
    assert tokens.redeem(connection, host.id, "digest", "key") is JoinProblem.USED
    assert hosts.get(connection, host.id).key_fingerprint == "key"


def test_a_lease_passes_only_from_a_dead_worker_whose_writes_then_do_nothing(connection, host):
    leases.keep_alive(connection, "first", 60)
    old = leases.acquire(connection, host, "first")

    assert leases.acquire(connection, hosts.get(connection, host.id), "second") is None
    assert hosts.get(connection, host.id).contested

    leases.keep_alive(connection, "first", -1)
    new = leases.acquire(connection, hosts.get(connection, host.id), "second")
    leases.write(connection, old, connected=True)
    leases.release(connection, old)

    now = hosts.get(connection, host.id)
    assert (new.epoch, now.worker_id, now.connected) == (old.epoch + 1, "second", False)


def test_a_stale_verdict_does_not_undo_a_reclaim(connection, host):
    reclaiming = {"phase": records.Phase.RECLAIMING, "status": records.Status.RECLAIMING}
    hosts.update(connection, host.id, **reclaiming)

    hosts.set_status(connection, host, records.Status.READY, ())

    assert hosts.get(connection, host.id).status is records.Status.RECLAIMING


def test_one_controller_leads_until_its_lease_runs_out(connection):
    assert leases.lead(connection, "first", 60)
    assert not leases.lead(connection, "second", 60)
    assert leases.lead(connection, "first", -1)
    assert leases.lead(connection, "second", 60)
    assert not leases.lead(connection, "first", 60)


def test_a_database_of_the_first_release_opens_whole(conf):
    facts = msgspec.structs.replace(samples.FACTS, capabilities=())
    host = samples.served_host(parent=samples.parent(), facts=facts)
    database = engine.Database(conf)
    migrate.upgrade(database, "0001")
    row = msgspec.structs.asdict(host)
    zone = msgspec.structs.asdict(samples.zone())
    row["facts"] = {k: v for k, v in msgspec.to_builtins(host.facts).items() if k in FIRST_FACTS}
    with database.transaction() as connection:
        for table, values in ((tables.zones, zone), (tables.hosts, row)):
            known = (each["name"] for each in sa.inspect(connection).get_columns(table.name))
            connection.execute(table.insert().values({name: values[name] for name in known}))

    migrate.upgrade(database)

    with database.transaction() as connection:
        assert (zones.find(connection), hosts.find(connection)) == ([samples.zone()], [host])
