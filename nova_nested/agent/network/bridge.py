"""A provider network that the host has on a Linux bridge."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.network import base, devices, firewall, flush_guard
from nova_nested.agent.system import commands
from nova_nested.protocol.messages import Port

_PREFIX = "br-"
_MOST_REPORTED = 64
_NETFILTER = Path("/proc/sys/net/bridge")


class BridgeAttachment(base.Attachment):
    """Puts a port's device on the bridge of its physical network."""

    def plug(self, port: Port) -> None:
        network, device = port.physical_network, devices.name_of(port)
        bridge = name_for(self.config, network)
        if bridge not in devices.present():
            raise AgentError(
                f"There is no bridge {bridge} for the physical network {network}. "
                "Create it, or name another under 'bridges' in agent.conf."
            )
        if port.firewall:
            _track_connections(bridge)
        firewall.apply(self.config, port, "bridge")
        devices.sysctl(f"ipv6/conf/{device}/disable_ipv6", 1)
        commands.run(
            *("ip", "link", "set", "dev", device, "address", devices.host_mac(port)),
            *("mtu", port.mtu, "master", bridge, "up"),
        )

    def unplug(self, port: Port) -> None:
        firewall.remove(self.config, port, "bridge")

    def drifted(self, ports: Sequence[Port]) -> Iterator[Port]:
        flush_guard.tend(self.config)
        filtered = firewall.filtered_devices("bridge")
        for port in ports:
            device, bridge = devices.name_of(port), name_for(self.config, port.physical_network)
            is_open = firewall.has_rules(port, "bridge") and device not in filtered
            if is_open or devices.master_of(device) != bridge or not devices.is_up(device):
                yield port


def name_for(config: Config, physical_network: str) -> str:
    return config.bridges.get(physical_network, _PREFIX + physical_network)


def physical_networks(config: Config) -> tuple[str, ...]:
    """The physical networks that this host has a bridge for."""
    present = devices.present()
    found = {name.removeprefix(_PREFIX) for name in present if name.startswith(_PREFIX)}
    found -= config.bridges.keys()
    found |= {network for network, bridge in config.bridges.items() if bridge in present}
    plain = (each for each in found if re.fullmatch(r"[A-Za-z0-9][\w.+-]{0,127}", each, re.ASCII))
    return tuple(sorted(plain)[:_MOST_REPORTED])


def load_netfilter() -> None:
    """Load br_netfilter, for those bridges alone that ask for it."""
    if _NETFILTER.exists():
        return
    with contextlib.suppress(AgentError):
        commands.run("modprobe", "br_netfilter")
    if not _NETFILTER.exists():
        raise AgentError(
            "Security groups on a bridge need the kernel module br_netfilter. Have the host's "
            "owner load that module."
        )
    # By default it would put the host's other bridges behind the host's firewall.
    for each in ("arptables", "iptables", "ip6tables"):
        devices.sysctl(f"bridge/bridge-nf-call-{each}", 0)


def _track_connections(bridge: str) -> None:
    """Have the bridge track connections, without which no reply would get through."""
    load_netfilter()
    commands.run(
        *("ip", "link", "set", "dev", bridge, "type", "bridge"),
        *("nf_call_iptables", 1, "nf_call_ip6tables", 1),
    )
