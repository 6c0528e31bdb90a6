"""Debian's Redis and PostgreSQL, laid out as their official images, with their data on volumes."""

import contextlib
import dataclasses
import json
import socket
import threading

import pytest
from openstack import exceptions

from nova_nested.protocol import exec_frames
from nova_nested.protocol.exec_frames import Kind
from tests.functional import archives, postgres
from tests.functional.harness import until
from tests.functional.volumes import mapping

pytestmark = pytest.mark.slow

REDIS = """
    rm -r root; mkdir root; tar -xf {packages} -C root
    chroot root install -d -o redis -g redis /data
    layered --config.user redis --config.workingdir /data --config.cmd redis-server
"""


@dataclasses.dataclass
class Database:
    image: str
    folder: str
    config: str
    # Scripts. The first stores the number $n, and the second lists all that are stored.
    put: str
    get: str
    server: object = None
    volume: object = None
    acknowledged: set = dataclasses.field(default_factory=set)


@pytest.fixture
def databases(cloud, make, tmp_path):
    packages = archives.debian(cloud, "redis", "redis-server")
    redis = archives.built(cloud, tmp_path / "redis", REDIS.format(packages=packages))
    psql = "PGPASSWORD=secret psql -qAt -c 'create table if not exists kept (n int)' 2>/dev/null -c"
    return [
        Database(
            make.image(redis, hw_vm_mode="exe"),
            "/data",
            "command: [redis-server, --appendonly, yes, --appendfsync, always]",
            "redis-cli sadd kept $n | grep -qx '[01]'",
            "redis-cli -e smembers kept",
        ),
        Database(
            postgres.image(make, tmp_path),
            "/var/lib/postgresql/data",
            "env: {POSTGRES_PASSWORD: secret}",
            f'{psql} "insert into kept values ($n)"',
            f"{psql} 'table kept'",
        ),
    ]


def stored(cloud, database, server):
    """The numbers that it has, once it answers."""

    def look():
        with contextlib.suppress(exceptions.SDKException, OSError):
            said = cloud.exec(server, f"{database.get}; echo end", ok=None).split()
            return said if said[-1:] == ["end"] else None

    return set(map(int, until(look, 240)[:-1]))


@contextlib.contextmanager
def writing(cloud, database):
    """Write without pause, from before the work until its end or the server's."""
    before = max(database.acknowledged, default=0)
    script = f"n={before + 2}; while {database.put}; do echo $n; n=$((n+1)); sleep 0.05; done"

    def listen():
        said = b""
        for kind, data in channel:
            *lines, said = (said + data * (kind == Kind.STDOUT)).split(b"\n")
            database.acknowledged.update(map(int, lines))

    with cloud.owner.nested_compute.open_exec(database.server) as stream:
        channel = exec_frames.Channel(stream)
        channel.send(Kind.START, json.dumps({"command": ["sh", "-c", script]}).encode())
        (listener := threading.Thread(target=listen)).start()
        try:
            until(lambda: max(database.acknowledged, default=0) > before + 5)
            yield
        finally:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(stream, socket.SHUT_RDWR)
            listener.join()


def test_no_acknowledged_write_is_lost(cloud, make, vols, zone, databases):
    make.with_ports, flavor = False, make.flavor(ram=384, disk=1)
    compute, cinder = cloud.owner.compute, cloud.owner.block_storage
    host, spare = make.host(zone, "host-1"), make.host(zone, "host-2")
    cloud.owner.nested_compute.update_host(spare, disabled=True)
    cloud.host_with(spare, "DISABLED")

    def start(database, volume):
        asked = {"image": database.image, "config": database.config, "flavor": flavor}
        return make.running(zone, block_device_mapping=[mapping(volume)], **asked)

    @contextlib.contextmanager
    def keeping_every_write():
        with contextlib.ExitStack() as writers:
            for each in databases:
                writers.enter_context(writing(cloud, each))
            yield
        for each in databases:
            assert each.acknowledged <= stored(cloud, each, each.server)

    for each in databases:
        each.volume = vols.new(mount=each.folder)
        each.server = start(each, each.volume)
        assert stored(cloud, each, each.server) == set()

    with keeping_every_write():
        for each in databases:
            compute.rebuild_server(each.server, cloud.owner.image.find_image(each.image).id)
            cloud.settled(each.server, "ACTIVE")

    with keeping_every_write():
        for each in databases:
            vols.extend(each.volume, 2)

    for each in databases:
        with writing(cloud, each):
            earlier = set(each.acknowledged)
            snapshot = cinder.create_snapshot(volume_id=each.volume.id, force=True)
            cinder.wait_for_status(snapshot, "available")
        restored = start(each, vols.new(snapshot_id=snapshot.id, size=2))
        assert earlier <= stored(cloud, each, restored)
        make.delete_server(restored)

    with keeping_every_write(), cloud.agent_down("host-1"):
        cloud.agent("host-1", "shutdown")
        cloud.run("restart", "host-1")
    for each in databases:
        assert int(cloud.exec(each.server, f"stat -f -c %b {each.folder}")) * 4096 > 1.8 * 2**30

    with keeping_every_write():
        cloud.run("restart", "host-1")

    cloud.owner.nested_compute.update_host(spare, disabled=False)
    with contextlib.ExitStack() as off, keeping_every_write():
        off.enter_context(cloud.stopped("host-1"))
        cloud.host_with(host, "UNAVAILABLE")
        cloud.openstack("owner", "nested", "host", "evacuate", "--wait", host.id)

    backup = "PGPASSWORD=secret pg_basebackup --checkpoint=fast -D /tmp/backup"
    cloud.exec(databases[1].server, backup)
