"""Whether this machine can make the VLANs that a trunk needs."""

import functools
from pathlib import Path

from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import commands

SWITCH_SOCKET = Path("/run/openvswitch/db.sock")
_OF_KERNEL = Path("/proc/net/vlan")


def are_possible() -> bool:
    """Whether VLANs can be made: false only without Open vSwitch and the kernel's 802.1Q."""
    return SWITCH_SOCKET.exists() or _OF_KERNEL.exists() or not _is_unknown_to_kernel()


def problems() -> list[str]:
    problem = "The kernel cannot make VLANs, which only a trunk needs. Install its module 8021q."
    return [] if are_possible() else [problem]


@functools.cache
def _is_unknown_to_kernel() -> bool:
    """Asking loads the module if there is one. It makes nothing, as loopback takes no VLAN."""
    try:
        commands.run("ip", "link", "add", "nvprobe", "link", "lo", "type", "vlan", "id", 1)
    except AgentError as error:
        return "Unknown device type" in str(error)
    return False
