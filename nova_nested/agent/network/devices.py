"""The host's network devices."""

import contextlib
import socket
from collections.abc import Iterable
from pathlib import Path

from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.system import commands
from nova_nested.protocol.messages import Port, Uplink
from nova_nested.tunnel import tap

PREFIX, _CARRIER_PREFIX, SWITCH_PREFIX = "nn", "nv", "nd"
_UP = 1


def name_of(port: Port) -> str:
    return name_for(port.id)


def name_for(port_id: str) -> str:
    """The host's end of a port, in the 15 characters that Linux allows."""
    return PREFIX + port_id.replace("-", "")[:13]


def switch_name_of(port_id: str) -> str:
    """The veth by which a tunnelled port's frames go to the host's switch."""
    return SWITCH_PREFIX + port_id.replace("-", "")[:13]


def carrier_name_of(port_id: str) -> str:
    """The VLAN or the tap by which a port's frames leave the host."""
    return _CARRIER_PREFIX + port_id.replace("-", "")[:13]


def host_mac(port: Port) -> str:
    """The MAC of the host's end. It is high, since a bridge takes its ports' lowest."""
    return "fe" + port.mac[2:]


def present() -> set[str]:
    return {name for _, name in socket.if_nameindex()}


def is_up(name: str) -> bool:
    with contextlib.suppress(OSError):
        return bool(int(Path("/sys/class/net", name, "flags").read_text(), 16) & _UP)
    return False


def master_of(name: str) -> str | None:
    with contextlib.suppress(OSError):
        return Path("/sys/class/net", name, "master").readlink().name
    return None


def find_uplink(uplink: Uplink | None) -> str:
    """The device with the parent port's MAC, or the bridge or bond that has it too."""
    for folder in sorted(Path("/sys/class/net").iterdir()):
        with contextlib.suppress(OSError):
            is_match = uplink and (folder / "address").read_text().strip() == uplink.mac
            if is_match and not (folder / "master").exists():
                return folder.name
    raise AgentError(
        f"No interface has the address {uplink and uplink.mac} of the parent's port. "
        "Bring that interface up on the host."
    )


def splice(one: str, other: str) -> None:
    """Redirect every frame between two devices, so the host's stack is not on their network."""
    for source, sink in ((one, other), (other, one)):
        sysctl(f"ipv6/conf/{source}/disable_ipv6", 1)
        if f"device {sink})" not in commands.run("tc", "filter", "show", "dev", source, "ingress"):
            commands.run("tc", "-batch", "-", feed="\n".join(tap.redirection(source, sink)) + "\n")


def spliced_names(port_id: str) -> tuple[str, str]:
    return name_for(port_id), carrier_name_of(port_id)


def is_spliced(port: Port) -> bool:
    return all(map(is_up, spliced_names(port.id)))


def delete(name: str) -> None:
    if name in present():
        # The kernel may be removing it too.
        with contextlib.suppress(CommandFailed):
            commands.run("ip", "link", "delete", name)


def ip(lines: Iterable[str], *options: str) -> None:
    """Run a batch of `ip` commands. The protocol admits no blank or newline in an address."""
    if feed := "".join(f"{line}\n" for line in lines):
        commands.run("ip", *options, "-batch", "-", feed=feed)


def sysctl(path: str, value: int) -> None:
    """Write a setting below /proc/sys/net. A kernel without IPv6 has none of its settings."""
    with contextlib.suppress(FileNotFoundError):
        Path("/proc/sys/net", path).write_text(str(value))
