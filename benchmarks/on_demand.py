"""A create into an empty pool, against booting a parent, joining it and creating, each by hand.

Arguments: the rounds, and "vm" for real VMs as parents. Otherwise a parent is a server of the fake
compute node, which boots at once, and a test host runs its join script.
"""

import base64
import contextlib
import sqlite3
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks import bench
from nova_nested.common import join_script
from tests.functional import harness, pools

_MACHINE, _LONGEST_WAIT = "host-2", 900
_CHILD = "SELECT vm_state FROM instances WHERE uuid = ? AND vm_state != 'building'"
_PARENT = "SELECT user_data FROM instances WHERE display_name LIKE ? AND vm_state = 'active'"
_READY = "SELECT id FROM hosts WHERE id = ? AND status = 'READY'"


class Trial:
    """Both ways to a first server. They watch the databases, since polling an API would slow it."""

    def __init__(self, cloud: harness.Cloud, below: Any) -> None:
        self._cloud, self._below = cloud, below
        self._image = "debian-vm" if below else "busybox"

    def on_demand(self, make: harness.Maker) -> float:
        zone, below = make.zone(), self._below
        place = f"--availability-zone={below.availability_zone}" if below else "--attachment=bridge"
        pool = pools.on_demand(make, zone, "--max=1", f"--image={self._image}", place)
        started = time.monotonic()
        child = make.request_server(zone)
        if not below:
            (user_data,) = self._row("nova-cell1", _PARENT, f"{pool.name}-%")
            self._join(base64.b64decode(user_data).decode())
        return self._until_active(child) - started

    def by_hand(self, make: harness.Maker) -> float:
        zone, name = make.zone(), harness.unique("parent")
        harness.until(lambda: self._cloud.zone_metadata(zone))
        started = time.monotonic()
        if self._below:
            host = make.host(zone, wanted_attachment="auto")
            script = _script(host).removeprefix("#!/bin/sh\n")
            fields = {"image": self._image, "networks": [{"uuid": self._cloud.network.id}]}
            make.request_server(self._below, flavor="small", script=script, **fields)
        else:
            parent = make.request_server(flavor="small", name=name)
            self._row("nova-cell1", _PARENT, name)
            self._join(_script(host := make.host(zone, parent_id=parent.id)))
        self._row("nova-nested", _READY, host.id)
        return self._until_active(make.request_server(zone)) - started

    def run(self, way: Callable[[harness.Maker], float]) -> float:
        with contextlib.ExitStack() as cleanup:
            if not self._below:
                cleanup.callback(self._cloud.agent, _MACHINE, "leave", "--force", ok=None)
            # A VM that is joined by hand has no attachment for its children's ports.
            seconds = way(harness.Maker(self._cloud, cleanup, with_ports=not self._below))
        bench.report(f"{way.__name__}: {seconds:.2f} s")
        return seconds

    def _join(self, script: str) -> None:
        self._cloud.on(_MACHINE, "sh", feed=script)

    def _until_active(self, child: Any) -> float:
        if self._row(bench.cell_of_children(self._cloud), _CHILD, child.id) != ("active",):
            raise RuntimeError(f"The create failed: {self._cloud.server(child).fault}")
        return time.monotonic()

    def _row(self, database: str, query: str, value: str) -> Any:
        deadline = time.monotonic() + _LONGEST_WAIT
        with contextlib.closing(sqlite3.connect(self._cloud.lab.data / f"{database}.sqlite")) as db:
            while not (found := db.execute(query, [value]).fetchall()):
                if time.monotonic() > deadline:
                    raise RuntimeError(f"Still no answer to {query}, for {value}.")
                time.sleep(0.05)
        return found[0]


def _script(host: Any) -> str:
    return join_script.render(host.join_token, join_script.download_of(host))


def main(rounds: int, with_vms: bool) -> None:
    with bench.any_lab("--hosts", 2, *["--nested"] * with_vms) as make:
        if below := make.zone() if with_vms else None:
            make.host(below, "host-1")
            # So that neither way pays for sending the parent's image.
            make.delete_server(make.running(below, image="debian-vm", flavor="small"))
        trial = Trial(make.cloud, below)
        pairs = [(trial.run(trial.on_demand), trial.run(trial.by_hand)) for _ in range(rounds)]
    parents = "VMs" if with_vms else "parents that boot at once"
    ours, by_hand = zip(*pairs, strict=True)
    target = 1.1 if with_vms else None
    bench.compare(f"A create into an empty pool of {parents}", ours, by_hand, target)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3, sys.argv[2:] == ["vm"])
