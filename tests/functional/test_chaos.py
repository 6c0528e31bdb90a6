"""Servers are created, moved and deleted while our processes, the broker and the links fail.

It takes any lab. `tox -e chaos` gives it one with two copies of each service, on MariaDB.
"""

import contextlib
import random
import threading
import time

import keystoneauth1.exceptions
import pytest
from openstack import exceptions

from tests.functional.guests import COUNT_BOOTS
from tests.functional.harness import until

MACHINES = ("host-1", "host-2", "host-3")
FAULTS_A_SEED = 3
REFUSALS = (exceptions.SDKException, keystoneauth1.exceptions.ClientException)


@pytest.fixture(scope="module")
def hosts(make_for_module, zone):
    return [make_for_module.host(zone, machine) for machine in MACHINES]


@pytest.fixture(scope="module")
def residents(make_for_module, zone, hosts):
    """Nothing is ever asked of these."""
    return [make_for_module.running(zone, script=COUNT_BOOTS) for _ in hosts]


class Faults:
    def __init__(self, cloud, zone, dice):
        self.cloud, self.zone, self.dice = cloud, zone, dice
        self.services = sorted(each.name for each in cloud.lab.pids.iterdir())

    def one(self, *prefixes):
        return self.dice.choice([each for each in self.services if each.startswith(prefixes)])

    def kill_a_worker(self):
        self.cloud.run("restart", "--kill", self.one("nested-compute"))

    def kill_another_service(self):
        self.cloud.run("restart", "--kill", self.one("nested-api", "nested-con", "nested-gate"))

    def kill_an_agent(self):
        self.cloud.kill_agent(self.dice.choice(MACHINES))

    def restart_the_broker_or_the_database(self):
        self.cloud.run("restart", "--kill", self.one("rabbitmq", "mariadb"))

    def freeze_a_worker_past_its_lease(self):
        pid = (self.cloud.lab.pids / self.one("nested-compute")).read_text().split()[0]
        self.cloud.run("exec", "--", "sh", "-c", f"kill -STOP {pid}; sleep 25; kill -CONT {pid}")

    def leave_a_link_half_open(self):
        cut = "ip link set eth0 down; sleep 22; ip link set eth0 up"
        self.cloud.on(self.dice.choice(MACHINES), "sh", "-c", cut)

    def edit_the_aggregate(self):
        compute = self.cloud.admin.compute
        (aggregate,) = (each for each in compute.aggregates() if self.zone.id in each.name)
        with contextlib.suppress(*REFUSALS):
            compute.set_aggregate_metadata(aggregate.id, {"nested:owner": "someone"})

    def strike(self):
        names = sorted(
            name for name in vars(Faults) if name not in ("one", "strike") and name[0] != "_"
        )
        print(name := self.dice.choice(names), flush=True)
        getattr(self, name)()


def keep_busy(cloud, make, zone, dice, done, ran):
    """`ran` collects the servers that have been ACTIVE, and were not deleted."""
    compute, made = cloud.admin.compute, []
    while not done.wait(1):
        with contextlib.suppress(*REFUSALS):
            if len(made) < 3:
                made.append(make.request_server(zone))
                continue
            server = cloud.server(dice.choice(made))
            if server.status == "VERIFY_RESIZE":
                compute.confirm_server_resize(server)
            elif server.status == "ACTIVE" and dice.random() < 0.7:
                ran.add(server.id)
                compute.migrate_server(server)
            elif server.status in ("ACTIVE", "ERROR") and (
                server.id not in ran or server.status == "ACTIVE"
            ):
                ran.discard(server.id)
                made = [each for each in made if each.id != server.id]
                compute.delete_server(server)


def places(cloud, server_id):
    """The machines on which it runs."""
    pid = f"$(cut -d ' ' -f 1 /run/nova-nested-agent/servers/{server_id}/process)"
    find = f'pid={pid} && test -e "/proc/$pid/status" && echo runs'
    return [
        machine for machine in MACHINES if "runs" in cloud.on(machine, "sh", "-c", find, ok=None)
    ]


def leftovers(cloud, hosts, residents):
    kept = {each.id for each in residents}
    files = {each.name for each in cloud.lab.run.glob("hosts/*/state/*/*-*-*-*-*")}
    held = {
        c
        for h in hosts
        for c in cloud.placement(f"/resource_providers/{h.id}/allocations")["allocations"]
    }
    ports = {p.device_id for p in cloud.admin.network.ports(network_id=cloud.network.id)}
    return {"files": files - kept, "allocations": held - kept, "ports": ports - kept}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_no_child_is_lost_doubled_or_stopped_and_nothing_leaks(
    cloud, make, zone, hosts, residents, seed
):
    done, ran = threading.Event(), set()
    user = threading.Thread(
        target=keep_busy, args=(cloud, make, zone, random.Random(seed), done, ran)
    )
    faults = Faults(cloud, zone, random.Random(seed))
    user.start()
    try:
        time.sleep(8)
        for _ in range(FAULTS_A_SEED):
            time.sleep(faults.dice.uniform(0, 4))
            faults.strike()
    finally:
        done.set()
        user.join()

    for host in hosts:
        cloud.host_with(host, "READY", seconds=120)
    machine_of = {host.compute_host: machine for host, machine in zip(hosts, MACHINES, strict=True)}
    for server_id in ran:

        def runs_just_where_nova_says(server_id=server_id):
            return places(cloud, server_id) == [
                machine_of[cloud.admin.compute.get_server(server_id).compute_host]
            ]

        until(runs_just_where_nova_says, 120)
    for resident in residents:
        assert cloud.server(resident).status == "ACTIVE"
        assert places(cloud, resident.id) == [machine_of[resident.compute_host]]
        assert "boot 2" not in cloud.console(resident)

    def are_all_deleted():
        left = [s for s in cloud.owner.compute.servers() if s.id not in {r.id for r in residents}]
        for server in left:
            with contextlib.suppress(*REFUSALS):
                cloud.admin.compute.delete_server(server)
        return not left

    until(are_all_deleted, 120)
    with contextlib.suppress(AssertionError):
        until(lambda: not any(leftovers(cloud, hosts, residents).values()), 30)
    assert leftovers(cloud, hosts, residents) == {
        "files": set(),
        "allocations": set(),
        "ports": set(),
    }
