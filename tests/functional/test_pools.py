"""Pools, with test hosts that play their parents."""

import contextlib
import json
import re
import threading
import time

import pytest

from nova_nested.protocol import exec_frames
from nova_nested.protocol.exec_frames import Kind
from tests.functional import postgres
from tests.functional.guests import COUNT_BOOTS
from tests.functional.harness import is_gone, unique, until
from tests.functional.pools import Understudies, delete, hosts_of, pool_with
from tests.functional.volumes import mapping

pytestmark = pytest.mark.slow


@pytest.fixture
def cast(make):
    return Understudies(make)


@pytest.fixture
def new_pool(cloud, make, cast):
    def created(*options):
        zone, name = make.zone(), unique("pool")
        usual = ("--flavor=small", "--image=busybox", "--network=lab", "--attachment=bridge")
        cloud.openstack("owner", "nested", "pool", "create", zone.name, name, *usual, *options)
        pool = cloud.owner.nested_compute.find_pool(name)
        make.cleanup.callback(delete, cloud, pool)
        return zone, pool

    return created


def let_go(cloud, host):
    """Of a host that the pool has replaced, and keeps for its servers' old disks."""
    cloud.host_with(host, "DISABLED", "DisksKept", seconds=240)
    assert cloud.admin.compute.get_server(host.parent_id).status == "SHUTOFF"
    cloud.owner.nested_compute.reclaim_host(host)
    until(lambda: is_gone(cloud.admin.compute.get_server, host.parent_id), 180)


def test_a_killed_host_is_replaced_and_a_stopped_gateway_heals_nothing(cloud, make, cast, new_pool):
    zone, pool = new_pool("--size=2", "--heal", "--wait")
    servers = [make.running(zone) for _ in range(2)]
    before = hosts_of(cloud, pool)
    assert {cloud.admin.compute.get_server(h.parent_id).user_id for h in before} == {
        cloud.owner.current_user_id
    }
    assert [
        r["name"]
        for r in cloud.admin.identity.get_trust(pool.trust_id).roles
        if r["name"] != "reader"
    ] == ["member"]

    with cloud.stopped("nested-gateway"):
        pool_with(cloud, pool, reason="GatewayDown")
        # Twice the lab's patience with a silent host.
        time.sleep(20)
    pool_with(cloud, pool, "READY")
    assert [each.id for each in hosts_of(cloud, pool)] == [each.id for each in before]
    assert {cloud.admin.compute.get_server(each.parent_id).status for each in before} == {"ACTIVE"}

    killed = next(each for each in before if each.compute_host == servers[0].compute_host)
    cloud.run("stop", cast.playing[killed.parent_id])
    let_go(cloud, killed)

    pool_with(cloud, pool, "READY")
    after = {each.compute_host for each in hosts_of(cloud, pool)}
    assert len(after) == 2
    assert {cloud.settled(each, "ACTIVE").compute_host for each in servers} <= after - {
        killed.compute_host
    }


def test_postgresql_keeps_every_committed_row_through_a_killed_host_and_healing(
    cloud, make, vols, cast, new_pool, tmp_path
):
    image, flavor = postgres.image(make, tmp_path), make.flavor(ram=1024, disk=0)
    zone, pool = new_pool(
        "--size=2", "--heal", f"--flavor={flavor}", "--boot-from-volume=8", "--wait"
    )
    volume = vols.new(mount="/var/lib/postgresql")
    server = make.running(
        zone,
        image=image,
        flavor=make.flavor(ram=512, disk=2),
        config="env: {POSTGRES_PASSWORD: secret, PGPASSWORD: secret}",
        block_device_mapping=[mapping(volume)],
    )
    (doomed,) = (each for each in hosts_of(cloud, pool) if each.compute_host == server.compute_host)
    (root,) = cloud.admin.compute.get_server(doomed.parent_id).attached_volumes
    assert (cloud.host(doomed).capacity["disk_gb"] > 2, pool.root_volume_gb) == (True, 8)
    cloud.console_with(server, "ready to accept connections", 180)
    cloud.exec(server, "psql -c 'create table kept (n int primary key, sum text)'")
    insert = """n=0; while n=$((n+1)) && psql -qc "insert into kept values ($n, md5('$n'))"
        do echo "committed $n"; done"""
    committed = []

    def write():
        with (
            cloud.owner.nested_compute.open_exec(server) as stream,
            contextlib.suppress(OSError, EOFError),
        ):
            channel = exec_frames.Channel(stream)
            channel.send(Kind.START, json.dumps({"command": ["sh", "-c", insert]}).encode())
            for _, data in channel:
                committed.extend(map(int, re.findall(rb"committed (\d+)\s", data)))

    (writer := threading.Thread(target=write, daemon=True)).start()
    until(lambda: len(committed) > 50, 120)
    cloud.run("stop", "--kill", cast.playing[doomed.parent_id])
    let_go(cloud, doomed)
    writer.join(60)

    pool_with(cloud, pool, "READY")
    assert cloud.settled(server, "ACTIVE").compute_host != doomed.compute_host
    log = cloud.console_with(server, "ready to accept connections", 180)
    assert "automatic recovery in progress" in log
    whole = f"select count(*) from kept where n <= {committed[-1]} and sum = md5(n::text)"
    assert cloud.exec(server, f"psql -Atc '{whole}'") == f"{committed[-1]}\n"
    until(lambda: is_gone(cloud.admin.block_storage.get_volume, root["id"]))


def test_a_new_flavor_replaces_the_hosts_and_shrinking_drains_first(cloud, make, new_pool):
    flavor = make.flavor(ram=1024, disk=6)
    zone, pool = new_pool("--wait")
    server = make.running(zone, script=COUNT_BOOTS)
    cloud.console_with(server, "boot 1")

    cloud.openstack("owner", "nested", "pool", "set", pool.name, "--flavor", flavor, "--wait")

    (new,) = hosts_of(cloud, pool)
    assert new.capacity["memory_mb"] == 768
    assert cloud.settled(server, "ACTIVE").compute_host == new.compute_host
    cloud.console_with(server, "boot 2")
    cloud.openstack("owner", "nested", "pool", "set", pool.name, "--size=2", "--wait")
    second = make.running(zone, script=COUNT_BOOTS)
    cloud.console_with(second, "boot 1")
    cloud.openstack("owner", "nested", "pool", "set", pool.name, "--size=1", "--wait")
    assert cloud.settled(second, "ACTIVE").compute_host == new.compute_host
    cloud.console_with(second, "boot 2")


def test_a_pool_follows_its_free_capacity(cloud, make, new_pool):
    zone, pool = new_pool("--min=1", "--max=2", "--wait")

    server = make.running(zone, flavor=make.flavor(ram=500))
    pool_with(cloud, pool, "READY", size=2)
    make.delete_server(server)

    pool_with(cloud, pool, "READY", size=1)
    until(lambda: len(hosts_of(cloud, pool)) == 1)


def test_a_full_quota_and_a_revoked_trust_show_as_conditions_with_back_off(cloud, make, new_pool):
    ours = cloud.owner.nested_compute
    _, pool = new_pool("--flavor", make.flavor(vcpus=2000))

    shown = pool_with(cloud, pool, "ERROR", "BackingOff").conditions[0]["message"]
    assert "class:VCPU" in shown
    time.sleep(8)
    assert ours.get_pool(pool.id).conditions[0]["message"] == shown

    cloud.owner.identity.delete_trust(pool.trust_id)
    ours.update_pool(pool, flavor_id=cloud.owner.compute.find_flavor("small").id)
    until(lambda: "trust is revoked" in ours.get_pool(pool.id).conditions[0]["message"])
    cloud.openstack("owner", "nested", "pool", "set", pool.name, "--renew-trust", "--wait")
    assert len(hosts_of(cloud, pool)) == 1


def test_applying_a_file_twice_changes_nothing_the_second_time(cloud, make, cast, tmp_path):
    ours, name, other = cloud.owner.nested_compute, unique("zone"), cloud.other.current_project_id
    file = tmp_path / "zones.yaml"
    text = f"""zones:
      - name: {name}
        description: Café
        members: [{{project: {other}, max_servers: 3}}]
        pools:
          - {{name: {name}, flavor: small, image: busybox, network: lab, attachment: bridge}}
    """

    def apply(content, *options, **more):
        file.write_bytes(content.replace("\n", "\r\n").encode("utf-8-sig"))
        return cloud.openstack("owner", "nested", "zone", "apply", file, *options, **more)

    assert "zones.yaml, line 6: No Image found for absent" in apply(
        text.replace("busybox", "absent"), ok=False
    )
    planned = apply(text, "--dry-run")
    assert list(ours.zones(name=name)) == []
    assert (
        apply(text)
        == planned
        == f"+ zone {name}\n+ member {other} of {name}\n+ pool {name} in {name}\n"
    )
    zone, pool = ours.find_zone(name), ours.find_pool(name)
    make.cleanup.callback(ours.delete_zone, zone)
    pool_with(cloud, pool, "READY")
    assert apply(text) == "Nothing to change.\n"

    assert "max_servers 3 -> 4" in apply(text.replace("3}", "4}"))
    assert apply(f"zones: [{{name: {name}, members: [], pools: []}}]").count("\n- ") == 2
    until(lambda: is_gone(ours.get_pool, pool.id))
    assert list(ours.members(zone)) == []


def test_a_pool_shows_at_once_why_its_parent_did_not_join(cloud, make):
    """The parent is a real container, whose image has no agent and cannot install one."""
    if (index := cloud.lab.packages / "index.json").exists():
        make.cleanup.callback(index.rename(index.with_name("hidden")).rename, index)
    below, zone = make.zone(), make.zone()
    make.host(below, "host-1")
    pool = cloud.owner.nested_compute.create_pool(
        name=unique("pool"),
        zone_id=zone.id,
        size=1,
        availability_zone=below.availability_zone,
        flavor_id=cloud.owner.compute.find_flavor("tiny").id,
        image_id=cloud.owner.image.find_image("busybox").id,
        network_id=cloud.network.id,
    )
    make.cleanup.callback(delete, cloud, pool)

    shown = pool_with(cloud, pool, "ERROR", "BackingOff")

    assert "did not join. Its console says: " in shown.conditions[0]["message"]
