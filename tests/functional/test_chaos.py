"""Servers are created, moved and deleted while our processes, the links and the disks fail.

It takes any lab with --volumes. `tox -e chaos` gives it two copies of each service, on MariaDB.
"""

import contextlib
import random
import re
import threading
import time
from concurrent import futures

import pytest

from tests.functional import faults, volumes
from tests.functional.faults import REFUSALS
from tests.functional.guests import COUNT_BOOTS
from tests.functional.harness import until

MACHINES = ("host-1", "host-2", "host-3", "host-4")
BUSY_SERVERS = 4
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))]
# Longer than a stuck move waits for a lost message, twice over.
PATIENCE = 240
SCRIPT = f"[ -e /data ] || {{ head -c 1500000 /dev/urandom >/data; }}\n{COUNT_BOOTS}\nmd5sum /data"


@pytest.fixture(scope="module")
def hosts(cloud, make_for_module, zone):
    """By machine."""
    for machine in MACHINES:
        make_for_module.cleanup.enter_context(cloud.own_disk(machine, "8G"))
    return {each: make_for_module.host(zone, each, **faults.ROOMY) for each in MACHINES}


def checksum(cloud, server):
    """What the server printed at its latest start, if it has yet."""
    found = re.findall(r"(\w{32})  /data", cloud.console(server))
    return found[-1] if found else None


@contextlib.contextmanager
def without_the_spare(cloud, hosts):
    ours, spare = cloud.owner.nested_compute, hosts[MACHINES[-1]]
    ours.update_host(spare, disabled=True)
    cloud.host_with(spare, "DISABLED")
    yield
    ours.update_host(spare, disabled=False)
    cloud.host_with(spare, "READY")


@pytest.fixture(scope="module")
def residents(cloud, make_for_module, zone, hosts):
    """Nothing is ever asked of these. By ID, the checksum of each."""
    with without_the_spare(cloud, hosts):
        asked = [make_for_module.request_server(zone, script=SCRIPT) for _ in MACHINES[:-1]]
        running = [cloud.settled(each, "ACTIVE") for each in asked]
    return {each.id: until(lambda server=each: checksum(cloud, server)) for each in running}


@pytest.fixture(scope="module")
def writers(cloud, make_for_module, zone, hosts):
    """They write to volumes without pause. The first is a resident, and the second is moved."""
    vols, script = volumes.Volumes(make_for_module), volumes.WRITER.format(folder="/volume")
    with without_the_spare(cloud, hosts):
        asked = [
            make_for_module.request_server(
                zone,
                script=script,
                block_device_mapping=[volumes.mapping(vols.new(mount="/volume"))],
            )
            for _ in range(2)
        ]
        return [cloud.settled(each, "ACTIVE") for each in asked]


class User:
    def __init__(self, cloud, make, zone, dice, writer):
        self.cloud, self.make, self.zone, self.dice = cloud, make, zone, dice
        self.made, self.writer = [writer], writer
        # The most records that the writer has been seen to confirm.
        self.confirmed = 0
        # The checksums of the servers that have been ACTIVE, and that it has not had deleted.
        self.kept = {}
        self.is_moving, self.is_done = threading.Event(), threading.Event()

    def keep_busy(self):
        while not self.is_done.wait(0.7):
            with contextlib.suppress(*REFUSALS):
                if len(self.made) < BUSY_SERVERS:
                    self.made.append(self.make.request_server(self.zone, script=SCRIPT))
                else:
                    self.use(self.cloud.server(self.dice.choice(self.made)))

    def use(self, server):
        compute = self.cloud.admin.compute
        if server.status == "VERIFY_RESIZE":
            self.dice.choice([compute.confirm_server_resize, compute.revert_server_resize])(server)
        elif server.id == self.writer.id:
            self.confirmed = max(self.confirmed, volumes.last_record(self.cloud.console(server)))
            compute.migrate_server(server)
        elif server.status == "ACTIVE" and self.dice.random() < 0.75:
            if server.id not in self.kept and (first := checksum(self.cloud, server)):
                self.kept[server.id] = first
            if server.id not in self.kept:
                return
            compute.migrate_server(server)
            self.is_moving.set()
        elif self.may_delete(server):
            self.kept.pop(server.id, None)
            self.made = [each for each in self.made if each.id != server.id]
            compute.delete_server(server)

    def may_delete(self, server):
        """One that has run and is now in error stays, for that is what the test is after."""
        if server.status == "ERROR":
            return server.id not in self.kept
        return server.status == "ACTIVE" and not server.task_state


def places(cloud, hosts):
    """By server: the hosts on which it runs."""
    script = (
        "cd /run/nova-nested-agent/servers && for id in *; do "
        'test -e "/proc/$(cut -d " " -f 1 $id/process || echo none)/status" && echo runs $id; done'
    )
    found = {}
    for machine, host in hosts.items():
        for line in cloud.on(machine, "sh", "-c", script, ok=None).splitlines():
            if line.startswith("runs "):
                found.setdefault(line.split()[1], []).append(host.compute_host)
    return found


def disagreements(cloud, hosts, server_ids):
    """Where Placement, Neutron or the hosts differ from Nova, or a server is not ACTIVE."""
    found = {}
    for server in map(cloud.admin.compute.get_server, server_ids):
        if server.status == "VERIFY_RESIZE":
            with contextlib.suppress(*REFUSALS):
                cloud.admin.compute.confirm_server_resize(server)
        if (server.status, server.task_state) != ("ACTIVE", None):
            found[server.id] = (server.status, server.task_state, cloud.moves(server))
    running = {} if found else places(cloud, hosts)
    for server in () if found else map(cloud.admin.compute.get_server, server_ids):
        held = cloud.placement(f"/allocations/{server.id}")["allocations"]
        ports = list(cloud.admin.network.ports(device_id=server.id))
        seen = (
            running.get(server.id),
            [f"nested-{provider}" for provider in held],
            [port.binding_host_id for port in ports if port.status == "ACTIVE"],
        )
        if any(each != [server.compute_host] for each in seen):
            found[server.id] = (server.compute_host, seen)
    return found


def miscounted_attachments(cloud, writers):
    """The volumes that have other than one attachment in Cinder, and one export."""
    found = {}
    for server in writers:
        volume = cloud.admin.block_storage.get_volume(server.attached_volumes[0]["id"])
        seen = (volume.status, len(volume.attachments), len(volumes.exports(cloud, volume)))
        if seen != ("in-use", 1, 1):
            found[volume.id] = seen
    return found


def leftovers(cloud, hosts, residents):
    allocations = (
        cloud.placement(f"/resource_providers/{h.id}/allocations") for h in hosts.values()
    )
    found = {
        "files": {each.name for m in MACHINES for each in cloud.state(m).glob("*/*-*-*-*-*")},
        "allocations": {consumer for each in allocations for consumer in each["allocations"]},
        "ports": {p.device_id for p in cloud.admin.network.ports(network_id=cloud.network.id)},
        "disks": {each.name for each in cloud.admin.image.images(tag="nova-nested-move")},
    }
    kept = set(residents)
    return {kind: ids - kept for kind, ids in found.items() if ids - kept}


def comes_to_nothing(look):
    with contextlib.suppress(AssertionError):
        until(lambda: not look(), PATIENCE)
        return
    assert not look()


def strikes(seed):
    """Over twenty seeds, each kind comes first. CI has one seed, with those that risk data."""
    if seed == 0:
        return ["kill_a_worker", "fill_a_disk", "reclaim_a_host", "restore_the_database"]
    others = random.Random(seed).sample(faults.KINDS, 2)
    return [faults.KINDS[seed % len(faults.KINDS)], *others]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_child_is_lost_doubled_or_stopped_and_nothing_leaks(
    cloud, make, make_for_module, zone, hosts, residents, writers, seed
):
    dice, user = random.Random(seed), User(cloud, make, zone, random.Random(seed), writers[1])
    wrongs = faults.Faults(make_for_module, zone, hosts, dice)
    with futures.ThreadPoolExecutor(1) as pool:
        using = pool.submit(user.keep_busy)
        try:
            assert user.is_moving.wait(PATIENCE)
            for kind in strikes(seed):
                time.sleep(dice.uniform(0, 4))
                print(time.strftime("%X"), kind, flush=True)
                getattr(wrongs, kind)()
        finally:
            user.is_done.set()
        using.result()

    for host in hosts.values():
        cloud.host_with(host, "READY", seconds=PATIENCE)
    resident_ids, checksums = {*residents, *(each.id for each in writers)}, user.kept | residents
    comes_to_nothing(lambda: disagreements(cloud, hosts, {*checksums, *resident_ids}))
    comes_to_nothing(lambda: {host.name for host in hosts.values() if cloud.listeners(host) != 1})
    for server in map(cloud.admin.compute.get_server, checksums):
        assert cloud.in_guest(server, "md5sum /data").split()[0] == checksums[server.id]
        assert server.id not in residents or "boot 2" not in cloud.console_with(server, "boot 1")

    for server, confirmed in zip(writers, (0, user.confirmed), strict=True):
        volumes.goes_on(cloud, server, PATIENCE)
        volumes.check_records(cloud, server, "/volume", confirmed)
    comes_to_nothing(lambda: miscounted_attachments(cloud, writers))

    def delete_the_rest():
        rest = {each.id for each in cloud.owner.compute.servers(details=False)} - resident_ids
        for server_id in rest:
            with contextlib.suppress(*REFUSALS):
                cloud.admin.compute.delete_server(server_id)
        return rest

    comes_to_nothing(delete_the_rest)
    comes_to_nothing(lambda: leftovers(cloud, hosts, resident_ids))
