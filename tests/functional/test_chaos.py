"""Servers are created, moved and deleted while our processes, the links and the hosts fail.

It takes any lab with --volumes. `tox -e chaos` gives it two copies of each service, on MariaDB.
"""

import contextlib
import dataclasses
import random
import re
import threading
import time
from concurrent import futures

import pytest

from tests.functional import faults, pool_faults, volumes
from tests.functional.guests import COUNT_BOOTS
from tests.functional.harness import until
from tests.functional.pools import REFUSALS

pytestmark = pytest.mark.slow

# The residents are on the first two. The others are plain hosts too, or play a pool's parents.
MACHINES = ("host-1", "host-2", "host-3", "host-4")
BUSY_SERVERS = 4
# Longer than a stuck move waits for a lost message, twice over.
PATIENCE = 240
SCRIPT = f"[ -e /data ] || {{ head -c 1500000 /dev/urandom >/data; }}\n{COUNT_BOOTS}\nmd5sum /data"


def checksum(cloud, server):
    """What the server printed at its latest start, if it has yet."""
    found = re.findall(r"(\w{32})  /data", cloud.console(server))
    return found[-1] if found else None


class Site:
    """One seed's zone, with its hosts and the servers that stay."""

    def __init__(self, make, has_pool):
        cloud, self.zone = make.cloud, make.zone()
        plain = MACHINES[:2] if has_pool else MACHINES
        for machine in plain:
            make.cleanup.enter_context(cloud.own_disk(machine, "8G"))
        # By machine, without the pool's.
        self.hosts = {each: make.host(self.zone, each, **faults.ROOMY) for each in plain[:2]}
        vols, script = volumes.Volumes(make), volumes.WRITER.format(folder="/volume")
        # Servers go before the hosts that come later, to which they may have moved.
        with contextlib.ExitStack() as servers:
            request = dataclasses.replace(make, cleanup=servers).request_server
            asked = [request(self.zone, script=SCRIPT) for _ in self.hosts]
            for _ in range(2):
                disks = [volumes.mapping(vols.new(mount="/volume"))]
                asked.append(request(self.zone, script=script, block_device_mapping=disks))
            until(lambda: all(cloud.server(each).compute_host for each in asked), PATIENCE)
            self.pool = pool_faults.HealingPool(make, self.zone, MACHINES[2:]) if has_pool else None
            self.hosts |= {each: make.host(self.zone, each, **faults.ROOMY) for each in plain[2:]}
            if self.pool:
                self.pool.settle()
            later = make.cleanup.enter_context(contextlib.ExitStack())
            self.make_hosts = dataclasses.replace(make, cleanup=later)
            make.cleanup.enter_context(servers.pop_all())
        running = [cloud.settled(each, "ACTIVE") for each in asked]
        # Nothing is ever asked of these. By ID, the checksum of each.
        self.residents = {s.id: until(lambda s=s: checksum(cloud, s)) for s in running[:-2]}
        # They write to volumes without pause. The first is a resident, and the second is moved.
        self.writers = running[-2:]

    @property
    def all_hosts(self):
        return self.hosts | ({self.pool.machine: self.pool.host} if self.pool else {})

    @property
    def parents(self):
        return {self.pool.host.parent_id} if self.pool else set()


class User:
    def __init__(self, cloud, make, zone, dice, writer):
        self.cloud, self.make, self.zone, self.dice = cloud, make, zone, dice
        self.made, self.writer = [writer], writer
        # The most records that the writer has been seen to confirm.
        self.confirmed = 0
        # The checksums of the servers that have been ACTIVE, and that it has not had deleted.
        self.kept = {}
        # The servers of a host that was killed, which it leaves alone until they are rebuilt.
        self.stranded = set()
        self.is_moving, self.is_done = threading.Event(), threading.Event()
        self._acting = threading.Lock()

    def keep_busy(self):
        while not self.is_done.wait(0.7):
            with self._acting, contextlib.suppress(*REFUSALS):
                if len(self.made) < BUSY_SERVERS:
                    self.made.append(self.make.request_server(self.zone, script=SCRIPT))
                else:
                    self.use(self.cloud.server(self.dice.choice(self.made)))

    def paused(self):
        return self._acting

    def has_brought_writer_to(self, host):
        """While it is paused. True once the writer is there, and no move is under way."""
        compute, seen = self.cloud.admin.compute, list(map(self.cloud.server, self.made))
        busy = [each for each in seen if each.task_state or each.status == "VERIFY_RESIZE"]
        (writer,) = (each for each in seen if each.id == self.writer.id)
        with contextlib.suppress(*REFUSALS):
            for server in (each for each in busy if each.status == "VERIFY_RESIZE"):
                compute.confirm_server_resize(server)
            if writer not in busy and writer.compute_host != host.compute_host:
                compute.migrate_server(writer, host=host.compute_host)
        return not busy and writer.compute_host == host.compute_host

    def note_records(self):
        self.confirmed = max(self.confirmed, volumes.last_record(self.cloud.console(self.writer)))

    def start_over_with_the_stranded(self):
        """They have been rebuilt, and have new disks."""
        with self._acting:
            for server in (each for each in self.made if each.id in self.stranded & set(self.kept)):
                self.kept[server.id] = until(lambda s=server: checksum(self.cloud, s), PATIENCE)
            self.stranded = set()

    def use(self, server):
        compute = self.cloud.admin.compute
        if server.id in self.stranded:
            return
        if server.status == "VERIFY_RESIZE":
            self.dice.choice([compute.confirm_server_resize, compute.revert_server_resize])(server)
        elif server.id == self.writer.id:
            self.note_records()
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
    found = {}
    for machine, host in hosts.items():
        for server_id in pool_faults.running_on(cloud, machine):
            found.setdefault(server_id, []).append(host.compute_host)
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


def has_pool(seed):
    return seed % 5 != 0


def strikes(seed):
    """The ten seeds have every kind between them. Seed 0 has those that risk data."""
    if seed == 0:
        return ["kill_a_worker", "fill_a_disk", "reclaim_a_host", "restore_the_database"]
    dice, kinds = random.Random(seed), [each for each in faults.KINDS if each != "reclaim_a_host"]
    chosen = [kinds[(2 * seed + each) % len(kinds)] for each in range(2)]
    if has_pool(seed):
        second = "kill_the_pools_host" if seed % 2 else "cut_the_pools_host_off"
        chosen += ["cut_the_whole_site_off", second]
    else:
        chosen += ["reclaim_a_host", dice.choice(kinds)]
    return dice.sample(chosen, len(chosen))


@pytest.mark.parametrize("seed", range(10))
def test_no_child_is_lost_doubled_or_stopped_and_nothing_leaks(cloud, make, seed):
    dice, site = random.Random(seed), Site(make, has_pool(seed))
    residents, writers = site.residents, site.writers
    user = User(cloud, make, site.zone, random.Random(seed), writers[1])
    wrongs = faults.Faults(site.make_hosts, site.zone, site.hosts, dice, site.pool)
    of_pool = site.pool and pool_faults.PoolFaults(site.pool, site.hosts, user)
    with futures.ThreadPoolExecutor(1) as threads:
        using = threads.submit(user.keep_busy)
        try:
            assert user.is_moving.wait(PATIENCE)
            for kind in strikes(seed):
                time.sleep(dice.uniform(0, 4))
                print(time.strftime("%X"), kind, flush=True)
                getattr(wrongs if kind in faults.KINDS else of_pool, kind)()
                if site.pool:
                    # With the lab's short patience, a slow return can have it boot a spare host.
                    site.pool.settle()
        finally:
            user.is_done.set()
        using.result()

    hosts = site.all_hosts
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

    staying = resident_ids | site.parents

    def delete_the_rest():
        rest = {each.id for each in cloud.owner.compute.servers(details=False)} - staying
        for server_id in rest:
            with contextlib.suppress(*REFUSALS):
                cloud.admin.compute.delete_server(server_id)
        return rest

    comes_to_nothing(delete_the_rest)
    comes_to_nothing(lambda: leftovers(cloud, hosts, staying))
