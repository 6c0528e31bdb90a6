"""One zone of many fake hosts: adding them, a create into it, and an ordinary create beside it.

It starts a lab with a cell for delegated hosts, and for the baselines one without nova-nested. If
a lab is up already, that serves as both, which shows only that the benchmark works.
"""

import argparse
import contextlib
import time
from collections.abc import Callable
from typing import Any

from benchmarks import bench, fake_nodes, fleet, targets
from nova_nested.lab import layout, namespaces
from tests.functional import harness

_PARTS = ("add", "create", "ordinary")
# So that the first hosts that are timed do not pay for cold caches.
_WARMING_HOSTS = 3
_BATCHES = 10


def add_hosts(make: harness.Maker, hosts: fleet.Fleet, size: int) -> Any:
    """Fill a new zone in ten batches, each timed until all its hosts are READY."""
    project_id, admin = make.cloud.owner.current_project_id, make.cloud.admin.nested_compute
    admin.update_quota(project_id, hosts=admin.get_quota(project_id).hosts + size)
    make.cleanup.callback(admin.update_quota, project_id, hosts=None)
    zone, before, seconds = make.zone(), hosts.size, []
    for batch in range(1, _BATCHES + 1):
        started, had = time.monotonic(), hosts.size
        hosts.grow_to(before + size * batch // _BATCHES, zone)
        seconds.append((time.monotonic() - started) / (hosts.size - had))
        bench.report(f"{hosts.size - before} hosts: {seconds[-1]:.2f} s for each of the last")
    bench.report(
        f"Adding the last {size // _BATCHES} of {size} hosts, against the first: "
        f"{seconds[-1]:.2f} s against {seconds[0]:.2f} s each, "
        f"ratio {seconds[-1] / seconds[0]:.2f}.{targets.at_most(1.2, seconds[-1] / seconds[0])}"
    )
    return zone


def in_turns(
    measure: str,
    ours: Callable[[], bench.Create],
    baseline: Callable[[], bench.Create],
    times: int,
    target: float,
) -> None:
    """Compare two kinds of create in turns, so that both suffer the same load."""
    # The first of each finds cold caches.
    rounds = [(ours(), baseline()) for _ in range(times + 1)][1:]
    for part in ("scheduling", "whole"):
        one, other = ([getattr(each, part) for each in side] for side in zip(*rounds, strict=True))
        bench.compare(f"{measure}, {part}", one, other, target if part == "whole" else None)


def main(parts: list[str], size: int, creates: int) -> None:
    is_rehearsal = bool(namespaces.holder(layout.Lab.from_environment()))
    with contextlib.ExitStack() as stack:
        make = bare = stack.enter_context(bench.any_lab("--hosts", 0, "--cells"))
        hosts = stack.enter_context(fleet.launched(make))
        hosts.grow_to(_WARMING_HOSTS, make.zone())
        zone = add_hosts(make, hosts, size)
        if not is_rehearsal and set(parts) != {"add"}:
            bare = stack.enter_context(bench.lab("--bare", "--hosts", 0, suffix="-bare"))
        if "ordinary" in parts:
            with fake_nodes.disabled_providers(bare.cloud, hosts.size):
                in_turns(
                    f"An ordinary create beside {size} hosts, against as many disabled providers",
                    lambda: bench.time_create(make),
                    lambda: bench.time_create(bare),
                    # The target is so close to 1 that it needs more of them.
                    2 * creates,
                    target=1.05,
                )
        if "create" in parts:
            bench.enter(bare.cloud.lab)
            with fake_nodes.in_one_aggregate(bare.cloud, size) as beat:
                in_turns(
                    f"A create into a zone of {size} hosts, against as many fake nodes",
                    lambda: bench.time_create(make, zone),
                    lambda: bench.time_create(bare, beat()),
                    creates,
                    target=1.2,
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Of {', '.join(_PARTS)}. All by default.")
    parser.add_argument("--hosts", type=int, default=1000, help="How many, at least 10.")
    parser.add_argument("--creates", type=int, default=12, help="How many of each to time.")
    given = parser.parse_args()
    if not set(given.parts) <= set(_PARTS) or given.hosts < _BATCHES or given.creates < 1:
        parser.error(f"Name parts of {', '.join(_PARTS)}, at least 10 hosts, and one create.")
    main(given.parts or list(_PARTS), given.hosts, given.creates)
