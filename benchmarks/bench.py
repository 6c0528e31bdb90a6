"""What the benchmarks share: a lab, and the time that a create takes in it."""

import contextlib
import os
import sqlite3
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nova_nested.lab import layout, namespaces
from tests.functional import harness


@contextlib.contextmanager
def lab() -> Iterator[harness.Maker]:
    """The lab of NOVA_NESTED_LAB, which is started and stopped unless it is up."""
    found = layout.Lab.from_environment()
    with contextlib.ExitStack() as cleanup:
        if not namespaces.holder(found):
            cleanup.callback(subprocess.run, **harness.lab_command(found.folder, "down"))
            subprocess.run(**harness.lab_command(found.folder, "up"), check=True)
        holder: Any = namespaces.holder(found)
        with Path(f"/proc/{holder.pid}/ns/net").open() as network:
            namespaces.set_namespace(network.fileno())
        os.environ["no_proxy"] = "*"
        yield harness.Maker(harness.Cloud(found), cleanup)


def time_create(make: harness.Maker, zone: Any) -> float:
    """From the request to ACTIVE. Watches Nova's database, since polling its API would slow it."""
    cloud = make.cloud
    wanted = {
        "image_id": cloud.owner.image.find_image("busybox").id,
        "flavor_id": cloud.owner.compute.find_flavor("tiny").id,
        "networks": [{"uuid": cloud.network.id}],
        "availability_zone": getattr(zone, "availability_zone", zone),
    }
    with contextlib.closing(sqlite3.connect(cloud.lab.data / "nova-cell1.sqlite")) as cell:
        started = time.monotonic()
        server = cloud.owner.compute.create_server(name="timed", **wanted)
        query = "SELECT vm_state FROM instances WHERE uuid = ? AND vm_state != 'building'"
        while not (states := cell.execute(query, [server.id]).fetchall()):
            time.sleep(0.01)
        taken = time.monotonic() - started
    make.delete_server(server)
    if states != [("active",)]:
        raise RuntimeError(f"The server ended as {states}.")
    return taken


def summary(seconds: Sequence[float]) -> str:
    return (
        f"median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s of {len(seconds)}"
    )
