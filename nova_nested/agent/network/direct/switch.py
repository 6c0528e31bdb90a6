"""One network's switch on the host: a bridge in a network namespace of its own.

The namespace keeps the network's connections apart from those of other networks, which may have
the same addresses. It also keeps the host's own firewall, and whatever flushes that, away from it.
"""

import contextlib
import functools
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from nova_nested.agent.errors import CommandFailed
from nova_nested.agent.network import bridge, devices
from nova_nested.agent.network.direct import ruleset, state
from nova_nested.agent.system import commands, netns
from nova_nested.common import threads
from nova_nested.protocol.messages import DirectNetwork, DirectPort
from nova_nested.tunnel import tap

_BRIDGE = "switch"
# The ports' own devices keep to the network's.
_MTU = 65000
_CARRIER_SECONDS = 2
# Ahead of the filter that splices a port's device to its tap.
_FIRST, _SECOND = (f"ingress priority {each} protocol all handle 1" for each in (1, 2))
_EVERY_FRAME = "1,6 0 0 4294967295"


class Switch:
    """Makes, changes and removes a switch. Each step is safe to repeat."""

    def __init__(self, files: state.Files, network_id: str) -> None:
        self.namespace: Path = files.switches / network_id

    def apply(
        self, network: DirectNetwork, before: DirectNetwork | None, intact: Collection[str]
    ) -> None:
        """Bring the switch from `before` to `network`. The `intact` ports are attached already."""
        self._create()
        wanted = {_device_of(each) for each in network.ports}
        self._remove_devices(wanted, before)
        with netns.entered(self.namespace):
            missing = wanted - devices.present()
        devices.ip(
            f"link add {devices.SWITCH_PREFIX}{name[1:]} mtu {_MTU} type veth "
            f"peer {name} mtu {_MTU} netns {self.namespace}"
            for name in missing
            if name.startswith(ruleset.GUEST_PREFIX)
        )
        with netns.entered(self.namespace):
            devices.ip(
                f"tuntap add dev {name} mode tap vnet_hdr"
                for name in missing
                if name.startswith(ruleset.PEER_PREFIX)
            )
            commands.run("nft", "-f", "-", feed=ruleset.script(network))
            # A connection that returns from the relay is beyond the window that was last seen.
            devices.sysctl("netfilter/nf_conntrack_tcp_be_liberal", 1)
            devices.ip(line for name in wanted for line in _enslaving(name))
            _forward_macs(network, before)
        for port in network.ports:
            if not port.host_id and (port.id not in intact or _device_of(port) in missing):
                try:
                    self._attach(port)
                except CommandFailed:
                    # A server that has just ended must not cost the others their switch.
                    if devices.present() >= {*devices.spliced_names(port.id)}:
                        raise

    def accept(self, macs_by_peer: Mapping[str, Iterable[str]]) -> None:
        """Send each peer only the frames between these MACs. All others go through the cloud."""
        with netns.entered(self.namespace):
            commands.run("nft", "-f", "-", feed=ruleset.accepting(macs_by_peer))

    def open_tap(self, host_id: str) -> int:
        """Open the tap to a peer. Raises OSError."""
        with netns.entered(self.namespace):
            # Opening a tap that is not there would make one.
            if (name := ruleset.peer_device(host_id)) not in devices.present():
                raise FileNotFoundError(f"The switch has no {name}.")
            descriptor = tap.open_for_tunnel(name)
        self._await_forwarding(name)
        return descriptor

    def disconnect(self, before: DirectNetwork | None) -> None:
        """Put all of its ports back on the relay."""
        self._remove_devices((), before)

    def remove(self) -> None:
        netns.remove(self.namespace)

    def _attach(self, port: DirectPort) -> None:
        veth = devices.switch_name_of(port.id)
        devices.sysctl(f"ipv6/conf/{veth}/disable_ipv6", 1)
        devices.ip([f"link set dev {veth} arp off up"])
        self._await_forwarding(_device_of(port))
        _redirect(port)

    def _await_forwarding(self, device: str) -> None:
        """The kernel tells a bridge of a carrier later, and until then the port drops frames."""
        show = functools.partial(commands.run, "bridge", "link", "show", "dev", device)
        with netns.entered(self.namespace), contextlib.suppress(CommandFailed):
            threads.poll(lambda: "state disabled" not in show(), _CARRIER_SECONDS, pause=0.01)

    def _create(self) -> None:
        if not netns.exists(self.namespace):
            bridge.load_netfilter()
            netns.create(self.namespace)
        with netns.entered(self.namespace):
            if _BRIDGE not in devices.present():
                devices.sysctl("ipv6/conf/default/disable_ipv6", 1)
                options = "nf_call_iptables 1 nf_call_ip6tables 1 mcast_snooping 0"
                devices.ip([f"link add {_BRIDGE} up mtu {_MTU} type bridge {options}"])

    def _remove_devices(self, kept: Collection[str], before: DirectNetwork | None) -> None:
        """Go by `before` too, since another program may have deleted a veth that tc leads to."""
        known = {_device_of(each) for each in before.ports} if before else set()
        present = set()
        if netns.exists(self.namespace):
            with netns.entered(self.namespace):
                present = set(filter(_is_ours, devices.present()))
        for name in (known | present).difference(kept):
            if name.startswith(ruleset.GUEST_PREFIX):
                _detach(name.removeprefix(ruleset.GUEST_PREFIX))
            if name in present:
                with netns.entered(self.namespace):
                    with contextlib.suppress(CommandFailed):
                        chain = f"chain netdev {ruleset.TABLE} {name}"
                        commands.run("nft", f"flush {chain}; delete {chain}")
                    devices.delete(name)


def _is_ours(name: str) -> bool:
    """A new namespace may come with devices of the kernel's, such as gre0."""
    return bool(re.fullmatch(f"[{ruleset.GUEST_PREFIX}{ruleset.PEER_PREFIX}][0-9a-f]+", name))


def _device_of(port: DirectPort) -> str:
    return ruleset.peer_device(port.host_id) if port.host_id else ruleset.guest_device(port.id)


def _enslaving(name: str) -> list[str]:
    is_guests = name.startswith(ruleset.GUEST_PREFIX)
    return [
        f"link set dev {name} mtu {_MTU} txqueuelen {tap.QUEUE_LENGTH} master {_BRIDGE}",
        f"link set dev {name} type bridge_slave learning off flood off mcast_flood off "
        f"hairpin {'on' if is_guests else 'off'}",
        f"link set dev {name} up",
    ]


def _forward_macs(network: DirectNetwork, before: DirectNetwork | None) -> None:
    lines = (f"fdb replace {p.mac} dev {_device_of(p)} master static\n" for p in network.ports)
    commands.run("bridge", "-batch", "-", feed="".join(lines))
    macs, present = {each.mac for each in network.ports}, devices.present()
    gone = (p for p in (before.ports if before else ()) if p.mac not in macs)
    stale = [
        f"fdb del {p.mac} dev {_device_of(p)} master\n" for p in gone if _device_of(p) in present
    ]
    if stale:
        with contextlib.suppress(CommandFailed):
            commands.run("bridge", "-force", "-batch", "-", feed="".join(stale))


def _redirect(port: DirectPort) -> None:
    """Send a guest's frames by way of the switch. What comes back is for it, or for the cloud."""
    (own, carrier), veth = devices.spliced_names(port.id), devices.switch_name_of(port.id)
    mac = bytes.fromhex(port.mac.replace(":", ""))
    high, low = int.from_bytes(mac[:4], "big"), int.from_bytes(mac[4:], "big")
    # Classic BPF: compare the first six bytes of the frame with the MAC.
    to_guest = f"6,32 0 0 0,21 0 3 {high},40 0 0 4,21 0 1 {low},6 0 0 4294967295,6 0 0 0"
    lines = [
        f"qdisc replace dev {veth} clsact\n",
        _redirection(veth, _FIRST, to_guest, own),
        _redirection(veth, _SECOND, _EVERY_FRAME, carrier),
        _redirection(carrier, _FIRST, to_guest, veth),
        _redirection(own, _FIRST, _EVERY_FRAME, veth),
    ]
    commands.run("tc", "-batch", "-", feed="".join(lines))


def _detach(start_of_port_id: str) -> None:
    for device in devices.present().intersection(devices.spliced_names(start_of_port_id)):
        with contextlib.suppress(CommandFailed):
            commands.run("tc", "filter", "delete", "dev", device, "ingress", "priority", 1)


def _redirection(source: str, place: str, program: str, sink: str) -> str:
    return (
        f"filter replace dev {source} {place} bpf bytecode '{program}' "
        f"action mirred egress redirect dev {sink}\n"
    )
