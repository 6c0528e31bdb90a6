"""What a running server uses."""

import time
from pathlib import Path

from nova_nested.agent import devices
from nova_nested.agent.errors import AgentError
from nova_nested.agent.process import Process
from nova_nested.agent.runtimes.base import Runtime
from nova_nested.agent.server import Places, ServerRecord
from nova_nested.protocol import messages

# What the host's end of a port sends, the guest receives.
_COUNTERS = ("tx_bytes", "tx_packets", "rx_bytes", "rx_packets")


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
