"""What servers use."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from nova_nested.agent.errors import AgentError
from nova_nested.agent.network import devices
from nova_nested.agent.runtime.base import Runtime
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.common.process import Process
from nova_nested.protocol import messages

# What the host's end of a port sends, the guest receives.
_COUNTERS = ("tx_bytes", "tx_packets", "rx_bytes", "rx_packets")
_SAMPLE_SECONDS = 0.25
_MOST_MB = 2**31 - 1
# A server may end or go at any moment, and the others are still measured.
_VANISHED = (AgentError, KeyError, OSError)


def measure(
    record: ServerRecord, places: Places, runtime: Runtime, process: Process | None
) -> messages.Usage:
    if process is None:
        raise AgentError("The server is not running. Start it first.")
    traffic = {}
    for port in record.spec.ports:
        folder = Path("/sys/class/net", devices.name_of(port), "statistics")
        traffic[port.mac] = messages.Traffic(*(int((folder / c).read_text()) for c in _COUNTERS))
    cpu_nanoseconds, memory_bytes = runtime.consumption(places, process)
    uptime = max(int(time.time() - places.process.stat().st_mtime), 0)
    return messages.Usage(uptime, cpu_nanoseconds, memory_bytes // 1024**2, traffic)


def measure_all(
    registry: Registry, runtimes: Mapping[str, Runtime], with_root_volumes: bool
) -> messages.Measured:
    """Measure all servers, stopped ones too. Two samples give the present use of processors."""

    def sample() -> dict[str, tuple[float, messages.Usage]]:
        taken = {}
        for server_id, process in dict(registry.processes).items():
            with contextlib.suppress(*_VANISHED):
                record = registry.record(server_id)
                runtime, places = runtimes[record.spec.runtime], registry.places(server_id)
                taken[server_id] = time.monotonic(), measure(record, places, runtime, process)
        return taken

    first = sample()
    time.sleep(_SAMPLE_SECONDS if first else 0)
    second, found = sample(), {}
    for server_id in list(registry.records):
        with contextlib.suppress(*_VANISHED):
            disk_mb = _allocated_mb(registry.places(server_id).original.folder)
            is_container = registry.record(server_id).spec.runtime == "container"
            found[server_id] = messages.Consumption(disk_mb, is_container)
            if server_id in first and server_id in second:
                (then, before), (now, usage) = first[server_id], second[server_id]
                spent = max(usage.cpu_nanoseconds - before.cpu_nanoseconds, 0)
                found[server_id] = messages.Consumption(
                    disk_mb,
                    is_container,
                    round(spent / 1e6 / (now - then)),
                    usage.cpu_nanoseconds,
                    usage.memory_mb,
                    sum(each.rx_octets for each in usage.traffic.values()),
                    sum(each.tx_octets for each in usage.traffic.values()),
                    usage.uptime_seconds,
                )
    roots = _root_volumes(registry) if with_root_volumes else iter(())
    return messages.Measured(found, dict(itertools.islice(roots, messages.MAX_VOLUMES)))


def filesystem_at(pid: int) -> messages.Filesystem | None:
    """The one that is a process's root, if it is ext4, which answers without reading its disk.

    A container can make a FUSE mount its root, and that need never answer.
    """
    with contextlib.ExitStack() as held:
        held.callback(os.close, root := os.open(f"/proc/{pid}/root", os.O_PATH))
        (mount,) = re.findall(r"mnt_id:\s*(\d+)", Path(f"/proc/self/fdinfo/{root}").read_text())
        mounts = Path(f"/proc/{pid}/mountinfo").read_text(errors="replace")
        if not re.search(rf"^{mount} (\S+ ){{5}}(\w+(:\d+)? )*- ext4 ", mounts, re.MULTILINE):
            return None
        status = os.statvfs(root)
    blocks = status.f_blocks - status.f_bfree, status.f_blocks
    return messages.Filesystem(*(min(n * status.f_frsize // 1024**2, _MOST_MB) for n in blocks))


def _root_volumes(registry: Registry) -> Iterator[tuple[str, messages.Filesystem]]:
    for server_id in list(registry.processes):
        with contextlib.suppress(*_VANISHED):
            record, process = registry.record(server_id), registry.running(server_id)
            is_mounted = record.spec.runtime == "container" and not record.rescue
            if process and is_mounted and record.spec.boots_from_volume:
                found = filesystem_at(process.pid)
                yield from [(server_id, found)] if found else ()


def _allocated_mb(folder: Path) -> int:
    """The size of a server's own files. A shared image has another link, in the cache."""
    files = (each.lstat() for each in folder.iterdir())
    return sum(each.st_blocks for each in files if each.st_nlink == 1) * 512 // 1024**2
