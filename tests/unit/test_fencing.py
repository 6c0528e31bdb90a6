"""Exports that outlast their worker, and how they end. QEMU is real, and the storage is a fake."""

import os
import time
import types

import pytest

os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"

from nova_nested.cmd import manage
from nova_nested.common.exceptions import ConfigError
from nova_nested.compute.exceptions import Explained
from nova_nested.compute.volumes import backends, nbd_server, rbd
from nova_nested.db import hosts, records, volume_exports, zones
from tests.unit import exporters, samples
from tests.unit.exporters import KEY, export, serve

FIRST, SECOND = (exporters.attachment(host=samples.an_id(n), kind="rbd") for n in (1, 2))


@pytest.fixture
def storage(monkeypatch):
    """Gains a client with each NBD server, and notes those that it is told to shut out."""
    fake = types.SimpleNamespace(clients=[], evicted=[], can_evict=True)
    disk = backends.Opened({"driver": "null-co", "size": 2**30, "read-zeroes": True})

    def start(*arguments, real=nbd_server.start):
        real(*arguments)
        named = {"address": str(len(fake.clients)), "storage": {"hosts": ["a"]}}
        fake.clients += [records.StorageClient(kind="rbd", **named)] * fake.can_evict

    monkeypatch.setattr(nbd_server, "start", start)
    monkeypatch.setattr(rbd.RbdBackend, "connect", lambda *_: disk)
    monkeypatch.setattr(rbd.RbdBackend, "clients", lambda *_: list(fake.clients))
    monkeypatch.setattr(rbd.RbdBackend, "evict", lambda _, who: fake.evicted.append(who.address))
    return fake


@pytest.fixture
def workers(conf, database, tmp_path, storage):
    conf.set_override("backends", ["rbd"], "volume")
    database.run(zones.add, samples.zone())
    for each in (FIRST, SECOND):
        database.run(
            hosts.add, samples.host(id=each.host_id, name=each.host_id, key_fingerprint=KEY)
        )
    with exporters.Workers(conf, database, tmp_path) as made:
        yield made


def restored(table, attachment=FIRST):
    table.restore(attachment, time.monotonic())
    return table


def test_an_export_serves_on_through_a_restart_and_the_new_worker_can_end_it(workers, storage):
    client = workers.dial(ticket := export(workers.start("a"), FIRST))
    workers.stop("a")
    assert client.writes()

    again = restored(workers.start("a"))
    again.held.review()
    assert (serve(again, FIRST), client.writes(), len(storage.clients)) == (ticket, True, 1)

    again.end(FIRST.volume_id, FIRST.host_id)
    assert (client.writes(), workers.grants("a").all(), storage.evicted) == (False, {}, [])
    assert workers.database.run(volume_exports.find) == []


def test_an_export_stays_where_it_is_when_its_host_changes_workers(workers):
    client = workers.dial(export(first := workers.start("a"), FIRST))
    first.forget(FIRST.host_id)

    second = restored(workers.start("b"))
    second.add(FIRST)
    second.probe(FIRST, KEY)
    first.held.review()
    assert client.writes()

    second.end(FIRST.volume_id, FIRST.host_id)
    assert not client.writes()


def test_a_holder_that_answers_ends_its_export_before_another_host_gets_one(workers, storage):
    client = workers.dial(export(first := workers.start("a"), FIRST))

    workers.start("b").add(SECOND)

    assert (client.writes(), storage.evicted) == (False, [])
    with pytest.raises(Explained, match="no longer attached"):
        serve(first, FIRST)


@samples.ON_BOTH_DATABASES[0]
def test_storage_shuts_out_the_export_of_a_worker_that_is_down_and_no_other(workers, storage):
    storage.clients.append(records.StorageClient(kind="rbd", address="cinder", storage={}))
    client = workers.dial(export(workers.start("a"), FIRST))
    workers.stop("a")

    export(workers.start("b"), SECOND)

    assert storage.evicted == ["1"]
    workers.start("a").held.review()
    assert not client.writes()


def test_a_host_is_taken_off_an_export_before_storage_shuts_that_out(workers, storage):
    export(workers.start("a"), FIRST)
    workers.stop("a")
    told = []

    ticket = serve(
        restored(workers.start("b")), FIRST, lambda t: told.append((t, [*storage.evicted]))
    )

    assert (told, storage.evicted, ticket.home) == ([(ticket, [])], ["0"], "b")
    assert workers.dial(ticket).writes()


def test_nothing_is_exported_anew_while_neither_holder_nor_storage_ends_the_old(workers, storage):
    storage.can_evict = False
    client = workers.dial(old := export(workers.start("a"), FIRST))
    workers.stop("a")
    second, told = restored(workers.start("b")), []

    with pytest.raises(Explained, match="may still be open on a machine"):
        serve(second, FIRST, told.append)
    with pytest.raises(Explained, match="may still be open on a machine"):
        second.add(SECOND)
    with pytest.raises(Explained, match="may still be open on a machine"):
        second.end(FIRST.volume_id, FIRST.host_id)

    assert (told[-1], client.writes(), workers.grants("b").all()) == (old, True, {})
    workers.start("a")
    export(second, SECOND)
    assert not client.writes()


def test_an_operator_frees_the_volumes_of_a_machine_that_is_off_for_good(workers, storage, conf):
    storage.can_evict = False
    export(workers.start("a"), FIRST)
    conf.command = types.SimpleNamespace(worker_id="a")
    with pytest.raises(ConfigError, match="is running"):
        manage.retire_worker(conf)
    workers.stop("a")

    manage.retire_worker(conf)

    assert workers.dial(export(workers.start("b"), SECOND)).writes()


def test_a_silent_worker_is_waited_for_while_it_has_its_lease(workers, storage):
    export(workers.start("a"), FIRST)
    workers.stop("a", lease_ends=False)

    with pytest.raises(Explained, match="does not answer"):
        workers.start("b").add(SECOND)

    assert storage.evicted == []


def test_a_worker_that_is_fenced_as_it_starts_an_export_lets_no_host_in(workers, monkeypatch):
    (first := workers.start("a")).add(FIRST)
    second = workers.start("b")

    def freeze(client, real=nbd_server.probe):
        real(client)
        workers.stop("a")
        second.add(SECOND)

    monkeypatch.setattr(nbd_server, "probe", freeze)
    with pytest.raises(Explained, match="no longer attached"):
        serve(first, FIRST)

    assert workers.grants("a").all() == {}


@pytest.mark.parametrize("change", [{"quarantine": "It lies."}, {"key_fingerprint": "another"}])
def test_a_host_that_is_shut_out_loses_an_export_that_no_session_looks_after(workers, change):
    client = workers.dial(export(table := workers.start("a"), FIRST))
    table.forget(FIRST.host_id)

    workers.database.run(hosts.update, FIRST.host_id, **change)
    table.held.review()

    assert (client.writes(), workers.grants("a").all()) == (False, {})
