"""What can go wrong with our processes, the broker, the database and the links."""

import contextlib
import re
import time

import requests

from nova_nested.lab.layout import MONITOR_PORTS
from tests.functional import database_backups
from tests.functional.harness import is_gone, until
from tests.functional.pools import REFUSALS

ROOMY = {"disk_ratio": 9}


class Faults:
    def __init__(self, make, zone, hosts, dice, pool=None):
        """`hosts` is by machine, and is kept up to date. The fourth has no resident."""
        self._cloud = cloud = make.cloud
        self._make, self._zone, self._hosts, self._dice = make, zone, hosts, dice
        self._machines, self._pool = list(hosts), pool
        database_backups.back_up(cloud)
        self._services = sorted(each.name for each in cloud.lab.pids.iterdir())

    def kill_a_worker(self):
        self._cloud.run("restart", "--kill", self._busiest_worker())

    def kill_an_api(self):
        self._kill("nested-api")

    def kill_a_controller(self):
        self._kill("nested-controller")

    def kill_a_gateway(self):
        self._cloud.run("restart", "--kill", self._busiest_worker().replace("compute", "gateway"))

    def restart_the_broker(self):
        self._kill("rabbitmq")

    def restart_the_database(self):
        """SQLite has no process, so there one of its users goes."""
        self._kill("mariadb" if "mariadb" in self._services else "nested-")

    def kill_an_agent(self):
        of_pool = [self._pool.machine] if self._pool else []
        self._cloud.kill_agent(self._dice.choice(self._machines + of_pool))

    def freeze_a_worker_past_its_lease(self):
        pid = self._cloud.pid_of(self._busiest_worker())
        self._cloud.run("exec", "--", "sh", "-c", f"kill -STOP {pid}; sleep 25; kill -CONT {pid}")

    def leave_a_link_half_open(self):
        cut = "ip link set eth0 down; sleep 25; ip link set eth0 up"
        self._cloud.on(self._dice.choice(self._machines), "sh", "-c", cut)

    def edit_the_aggregate(self):
        compute = self._cloud.admin.compute
        (aggregate,) = (each for each in compute.aggregates() if each.name.endswith(self._zone.id))
        with contextlib.suppress(*REFUSALS):
            compute.set_aggregate_metadata(aggregate.id, {"nested:owner": "someone"})
            compute.remove_host_from_aggregate(aggregate.id, self._dice.choice(aggregate.hosts))

    def fill_a_disk(self):
        """To below the reserve, but not so far that a guest's own write fails."""
        with self._cloud.filled(self._dice.choice(self._machines), leaving_mb=200):
            time.sleep(12)

    def reclaim_a_host(self):
        """Without force, as soon as that is allowed. Then its machine is delegated again."""
        machine, ours = self._machines[-1], self._cloud.owner.nested_compute
        deadline = time.monotonic() + 15
        while time.monotonic() < deadline:
            with contextlib.suppress(*REFUSALS):
                ours.reclaim_host(self._hosts[machine].id)
                break
            time.sleep(0.2)
        else:
            return
        until(lambda: is_gone(ours.get_host, self._hosts[machine].id), 240)
        # Without force, so that it fails if the host has any disk.
        self._cloud.agent(machine, "leave")
        self._hosts[machine] = self._make.host(self._zone, machine, **ROOMY)

    def restore_the_database(self):
        said, ours = database_backups.restore(self._cloud), self._cloud.owner.nested_compute
        until(lambda: _answers(ours))
        for machine, host in self._hosts.items():
            if f"({host.id})" in said:
                ours.update_host(host, **ROOMY)
                database_backups.join_again(self._cloud, host, machine)
        for reclaimed in re.findall(r"Withdrew the key of host (\S+),", said):
            ours.reclaim_host(reclaimed)
        if self._pool:
            self._cloud.host_with(self._pool.host, "READY", seconds=240)
            ours.update_pool(self._pool.record, heal=True)

    def _busiest_worker(self):
        """One that serves no host would not be missed."""

        def hosts_of(worker):
            port = f"{worker.removeprefix('nested-compute').lstrip('-')}{MONITOR_PORTS['compute']}"
            with contextlib.suppress(requests.ConnectionError):
                metrics = requests.get(f"http://127.0.0.1:{port}/metrics", timeout=30).text
                return int(re.search(r"^nested_compute_hosts (\d+)", metrics, re.MULTILINE)[1])
            return 0

        return max((each for each in self._services if "nested-compute" in each), key=hosts_of)

    def _kill(self, prefix):
        self._cloud.run("restart", "--kill", self._one(prefix))

    def _one(self, prefix):
        return self._dice.choice([each for each in self._services if each.startswith(prefix)])


def _answers(ours):
    with contextlib.suppress(*REFUSALS):
        return list(ours.zones())
    return None


KINDS = [name for name in vars(Faults) if not name.startswith("_")]
