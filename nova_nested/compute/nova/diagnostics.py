"""A host's account of a running server, in Nova's two shapes."""

from typing import Any

import msgspec
from nova import objects

from nova_nested.common import names
from nova_nested.protocol import messages


def standard(instance: Any, usage: messages.Usage) -> Any:
    found = objects.Diagnostics(
        state="running",
        # Nova admits only the names of its own drivers here.
        driver="libvirt",
        hypervisor=names.HYPERVISOR_TYPE,
        hypervisor_os="linux",
        config_drive=True,
        uptime=usage.uptime_seconds,
    )
    found.memory_details = objects.MemoryDiagnostics(
        maximum=instance.flavor.memory_mb, used=usage.memory_mb
    )
    found.add_cpu(id=0, time=usage.cpu_nanoseconds)
    found.add_disk()
    for mac, traffic in usage.traffic.items():
        found.add_nic(mac_address=mac, **msgspec.structs.asdict(traffic))
    return found


def legacy(usage: messages.Usage) -> dict[str, int]:
    return {"cpu0_time": usage.cpu_nanoseconds, "memory-rss": usage.memory_mb * 1024}
