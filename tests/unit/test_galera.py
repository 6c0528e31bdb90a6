"""A real Galera cluster of two nodes on loopback, both of which take writes."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from oslo_db import exception as db_errors

from nova_nested.common import conf as options
from nova_nested.db import engine, hosts, migrate, zones
from nova_nested.lab import redundancy
from tests.unit import samples

pytestmark = pytest.mark.slow

# Started by root, the rsync that fills the second node gives up the right to write to it.
USER = "nobody" if os.geteuid() == 0 else None
HOST = samples.host().id


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_synced(server, log):
    for _ in range(300):
        said = log.read_text()
        if "ready for connections." in said and "Synchronized with group" in said:
            return
        assert server.poll() is None, said
        time.sleep(0.2)
    pytest.fail(said)


@pytest.fixture(scope="module")
def folder():
    with tempfile.TemporaryDirectory() as made:
        if USER:
            shutil.chown(made, USER)
        yield Path(made)


@pytest.fixture(scope="module")
def nodes(folder):
    how = {"env": {"PATH": "/usr/sbin:/usr/bin"}, "user": USER, "cwd": folder}
    install, _ = redundancy.database_commands(folder / "0", folder / "0.socket")
    for command in (install, ["mkdir", "0/nested", "1"]):
        subprocess.run(command, check=True, capture_output=True, **how)
    ports, databases = [free_port(), free_port()], []
    with contextlib.ExitStack() as running:
        for number, port in enumerate(ports):
            path = folder / f"{number}.socket"
            _, serve = redundancy.database_commands(folder / str(number), path)
            peer = f"127.0.0.1:{ports[0]}" if number else ""
            transfers = f"127.0.0.1:{free_port()}"
            settings = (
                *("--wsrep-on", "--wsrep-provider=/usr/lib/galera/libgalera_smm.so"),
                *("--binlog-format=ROW", "--wsrep-sst-method=rsync"),
                f"--wsrep-sst-receive-address=127.0.0.1:{free_port()}",
                f"--wsrep-cluster-address=gcomm://{peer}",
                f"--wsrep-node-address=127.0.0.1:{port}",
                f"--wsrep-provider-options=gmcast.listen_addr=tcp://127.0.0.1:{port};"
                f"ist.recv_addr={transfers};ist.recv_bind={transfers};gcache.size=8M",
            )
            log = folder / f"{number}.log"
            with log.open("w") as output:
                server = subprocess.Popen([*serve, *settings], stderr=output, **how)
            running.enter_context(server)
            running.callback(server.kill)
            wait_until_synced(server, log)
            conf = options.new()
            (folder / "nested.conf").write_text(
                f"[database]\nconnection = {redundancy.database_url(path, 'nested')}\n"
            )
            options.parse(conf, ["--config-file", str(folder / "nested.conf")])
            databases.append(engine.Database(conf))
        migrate.upgrade(databases[0])
        databases[0].run(zones.add, samples.zone())
        databases[0].run(hosts.add, samples.host())
        yield databases


def test_a_write_that_loses_to_another_nodes_is_made_again(nodes):
    ours, theirs = nodes
    rivals = []

    def count_an_offence(connection):
        seen = hosts.get(connection, HOST, lock=True).offences
        hosts.update(connection, HOST, offences=seen + 1)
        if rivals:
            rivals.pop().run(count_an_offence)

    rivals.append(theirs)
    with pytest.raises(db_errors.DBDeadlock), ours.transaction() as connection:
        count_an_offence(connection)
    rivals.append(theirs)
    ours.run(count_an_offence)

    assert ours.run(hosts.get, HOST).offences == 3


def test_a_node_reads_what_another_has_just_committed(nodes):
    for number in range(300):
        nodes[0].run(hosts.update, HOST, depth=number)

        assert nodes[1].run(hosts.get, HOST).depth == number
