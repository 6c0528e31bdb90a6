"""Servers are created, moved and deleted while our processes, the broker and the links fail.

It takes any lab. `tox -e chaos` gives it one with two copies of each service, on MariaDB.
"""

import contextlib
import random
import threading
import time
from concurrent import futures

import pytest

from tests.functional import faults
from tests.functional.faults import REFUSALS
from tests.functional.guests import COUNT_BOOTS
from tests.functional.harness import until

MACHINES = ("host-1", "host-2", "host-3")
BUSY_SERVERS = 3
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))]
# Longer than a halted move waits for a lost message, twice over.
PATIENCE = 240


@pytest.fixture(scope="module")
def hosts(make_for_module, zone):
    return [make_for_module.host(zone, machine) for machine in MACHINES]


@pytest.fixture(scope="module")
def residents(cloud, make_for_module, zone, hosts):
    """Nothing is ever asked of these."""
    asked = [make_for_module.request_server(zone, script=COUNT_BOOTS) for _ in hosts]
    return [cloud.settled(each, "ACTIVE") for each in asked]


class User:
    def __init__(self, cloud, make, zone, dice):
        self.cloud, self.make, self.zone, self.dice = cloud, make, zone, dice
        self.made = []
        # The servers that have been ACTIVE, and that it has not asked to have deleted.
        self.kept = set()
        self.is_moving, self.is_done = threading.Event(), threading.Event()

    def keep_busy(self):
        while not self.is_done.wait(0.7):
            with contextlib.suppress(*REFUSALS):
                if len(self.made) < BUSY_SERVERS:
                    self.made.append(self.make.request_server(self.zone, script=COUNT_BOOTS))
                else:
                    self.use(self.cloud.server(self.dice.choice(self.made)))

    def use(self, server):
        compute = self.cloud.admin.compute
        if server.status == "VERIFY_RESIZE":
            self.dice.choice([compute.confirm_server_resize, compute.revert_server_resize])(server)
        elif server.status == "ACTIVE" and self.dice.random() < 0.75:
            self.kept.add(server.id)
            compute.migrate_server(server)
            self.is_moving.set()
        elif self.may_delete(server):
            self.kept.discard(server.id)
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
    for host, machine in zip(hosts, MACHINES, strict=True):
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


def leftovers(cloud, hosts, residents):
    allocations = (cloud.placement(f"/resource_providers/{h.id}/allocations") for h in hosts)
    found = {
        "files": {each.name for each in cloud.lab.run.glob("hosts/*/state/*/*-*-*-*-*")},
        "allocations": {consumer for each in allocations for consumer in each["allocations"]},
        "ports": {p.device_id for p in cloud.admin.network.ports(network_id=cloud.network.id)},
        "disks": {each.name for each in cloud.admin.image.images(tag="nova-nested-move")},
    }
    kept = {each.id for each in residents}
    return {kind: ids - kept for kind, ids in found.items() if ids - kept}


def comes_to_nothing(look):
    with contextlib.suppress(AssertionError):
        until(lambda: not look(), PATIENCE)
        return
    assert not look()


def strikes(seed):
    """Over twenty seeds, each kind comes first twice."""
    others = random.Random(seed).sample(faults.KINDS, 2)
    return [faults.KINDS[seed % len(faults.KINDS)], *others]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_child_is_lost_doubled_or_stopped_and_nothing_leaks(
    cloud, make, zone, hosts, residents, seed
):
    dice, user = random.Random(seed), User(cloud, make, zone, random.Random(seed))
    wrongs = faults.Faults(cloud, zone, MACHINES, dice)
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

    for host in hosts:
        cloud.host_with(host, "READY", seconds=PATIENCE)
    resident_ids = {each.id for each in residents}
    comes_to_nothing(lambda: disagreements(cloud, hosts, user.kept | resident_ids))
    comes_to_nothing(lambda: {host.name for host in hosts if cloud.listeners(host) != 1})
    for resident in residents:
        assert "boot 2" not in cloud.console_with(resident, "boot 1")

    def delete_the_rest():
        rest = {each.id for each in cloud.owner.compute.servers(details=False)} - resident_ids
        for server_id in rest:
            with contextlib.suppress(*REFUSALS):
                cloud.admin.compute.delete_server(server_id)
        return rest

    comes_to_nothing(delete_the_rest)
    comes_to_nothing(lambda: leftovers(cloud, hosts, residents))
