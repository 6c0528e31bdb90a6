"""The memory and processor time of a lab's services."""

import contextlib
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nova_nested.lab import namespaces
from tests.functional import harness


def mebibytes(cloud: harness.Cloud, names: Sequence[str]) -> float:
    """Of PSS."""
    rollups = ((each / "smaps_rollup").read_text() for each in _processes(cloud, names))
    return sum(map(pss, rollups))


def pss(rollup: str) -> float:
    return int(re.findall(r"^Pss: +(\d+)", rollup, re.MULTILINE)[0]) / 1024


def idle(cloud: harness.Cloud, names: Sequence[str], seconds: float) -> dict[str, float]:
    """Percent of a core, for each service."""
    before, started = {each: _seconds(cloud, each) for each in names}, time.monotonic()
    time.sleep(seconds)
    taken = time.monotonic() - started
    return {each: 100 * (_seconds(cloud, each) - before[each]) / taken for each in names}


def words(spent: dict[str, float]) -> str:
    return ", ".join(f"{name} {percent:.1f}%" for name, percent in spent.items())


def _seconds(cloud: harness.Cloud, name: str) -> float:
    stats = ((each / "stat").read_text() for each in _processes(cloud, [name]))
    ticks = (int(field) for stat in stats for field in stat.rpartition(")")[2].split()[11:13])
    return sum(ticks) / os.sysconf("SC_CLK_TCK")


def _processes(cloud: harness.Cloud, names: Sequence[str]) -> list[Path]:
    """Each service is a process group, which the lab knows by its own numbering."""
    groups = {cloud.pid_of(name) for name in names}
    holder: Any = namespaces.holder(cloud.lab)
    inside, found = Path(f"/proc/{holder.pid}/ns/pid_for_children").readlink(), []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            group = re.findall(r"NSpgid:.*\t(\d+)\n", (process / "status").read_text())[0]
            if group in groups and (process / "ns/pid").readlink() == inside:
                found.append(process)
    if len(found) < len(names):
        raise RuntimeError(f"Not all of {names} are running.")
    return found
