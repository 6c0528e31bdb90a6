"""What the benchmarks share: labs of their own, and the time that a create takes in one."""

import contextlib
import dataclasses
import os
import sqlite3
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import targets
from nova_nested.lab import cells, layout, namespaces
from nova_nested.lab.settings import Settings
from tests.functional import harness

_LONGEST_CREATE = 900


@contextlib.contextmanager
def lab(*options: object, suffix: str = "") -> Iterator[harness.Maker]:
    """Start a lab in NOVA_NESTED_LAB with these options, enter it, and take it down afterwards."""
    folder = Path(f"{layout.Lab.from_environment().folder}{suffix}")
    subprocess.run(**harness.lab_command(folder, "up", *options), check=True)
    try:
        os.environ["no_proxy"] = "*"
        enter(layout.Lab(folder))
        # Nothing needs cleaning up in a lab that is about to go.
        yield harness.Maker(harness.Cloud(layout.Lab(folder)), contextlib.ExitStack())
    finally:
        subprocess.run(**harness.lab_command(folder, "down"), check=True)


@contextlib.contextmanager
def any_lab(*options: object) -> Iterator[harness.Maker]:
    """Use the lab in NOVA_NESTED_LAB if it is up, and leave it clean. Or else do as `lab`."""
    running = layout.Lab.from_environment()
    if not namespaces.holder(running):
        with lab(*options) as make:
            yield make
        return
    os.environ["no_proxy"] = "*"
    enter(running)
    with contextlib.ExitStack() as cleanup:
        yield harness.Maker(harness.Cloud(running), cleanup)


def enter(which: layout.Lab) -> None:
    holder: Any = namespaces.holder(which)
    with Path(f"/proc/{holder.pid}/ns/net").open() as network:
        namespaces.set_namespace(network.fileno())


def cell_of_children(cloud: harness.Cloud) -> str:
    """The name of its database."""
    return cells.DATABASE if Settings.load(cloud.lab).cells else "nova-cell1"


@dataclasses.dataclass(frozen=True)
class Create:
    """The seconds that one create took."""

    # From the API's answer until the server is in its cell: conductor, scheduler and Placement.
    scheduling: float
    # From the request until all are ACTIVE.
    whole: float


def time_create(
    make: harness.Maker,
    zone: Any = None,
    count: int = 1,
    image: str = "busybox",
    flavor: str = "tiny",
) -> Create:
    """Of servers with one port. Watches Nova's database, since polling its API would slow it."""
    cloud, name = make.cloud, harness.unique("timed")
    enter(cloud.lab)
    wanted = {
        "image_id": cloud.owner.image.find_image(image).id,
        "flavor_id": cloud.owner.compute.find_flavor(flavor).id,
        "networks": [{"uuid": cloud.network.id}],
        **({"availability_zone": getattr(zone, "availability_zone", zone)} if zone else {}),
    }
    query = (
        "SELECT uuid, vm_state FROM instances WHERE id > (SELECT max(id) FROM instances) - 100 "
        "AND deleted = 0 AND display_name LIKE ?"
    )
    database = "nova-cell1" if zone in (None, "nova") else cell_of_children(cloud)
    with contextlib.closing(sqlite3.connect(cloud.lab.data / f"{database}.sqlite")) as cell:
        started, states, moments = time.monotonic(), {}, []
        cloud.owner.compute.create_server(name=name, min_count=count, max_count=count, **wanted)
        answered = time.monotonic()
        while len(states) < count or "building" in states.values():
            if time.monotonic() - started > _LONGEST_CREATE:
                raise RuntimeError(f"The servers were not built: {states}")
            time.sleep(0.02 * count**0.5 if states else 0.003)
            if states := dict(cell.execute(query, [f"{name}%"])):
                moments.append(time.monotonic())
        if set(states.values()) != {"active"}:
            raise RuntimeError(f"The servers ended as {states}.")
        for server_id in states:
            cloud.owner.compute.delete_server(server_id)
        harness.until(lambda: not cell.execute(query, [f"{name}%"]).fetchall(), _LONGEST_CREATE)
    return Create(moments[0] - answered, moments[-1] - started)


def compare(
    measure: str, ours: Sequence[float], baseline: Sequence[float], target: float | None = None
) -> None:
    """Print the ratio of two medians, and whether it is at most the target.

    The spread is the middle half of the ratios of each of ours to each of the baseline's.
    """
    one, other = statistics.median(ours), statistics.median(baseline)
    ratios = [each / peer for each in ours for peer in baseline]
    low, _, high = statistics.quantiles(ratios * 2, method="inclusive")
    report(
        f"{measure}: {one:.3f} s against {other:.3f} s, ratio {one / other:.2f} "
        f"({low:.2f} to {high:.2f}; medians of {len(ours)} and {len(baseline)})."
        + (targets.at_most(target, one / other, low, high) if target else "")
    )


def report(line: str) -> None:
    print(line, flush=True)
