"""The nftables rules of one network's switch. No I/O.

All that a guest sends comes to its switch. A frame goes directly if it is between the fixed
addresses of two ports in the table, and the rules of both allow it. Every other frame goes back
out of the device that it came by, and from there to Neutron, which decides. So a connection whose
state only Neutron has goes on there, until its client's next packet brings it to the direct path.

What Neutron sends to a guest passes the switch too, and always gets through. If that opens a
connection, Neutron may have translated its address, as for a load balancer. So the replies go back
to Neutron, until a packet of that connection has come directly.

A frame from a peer has to pass the same tests, and is otherwise dropped.
"""

import ipaddress
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nova_nested.agent.network import firewall
from nova_nested.protocol.messages import DirectNetwork, DirectPort

TABLE = "switch"
GUEST_PREFIX, PEER_PREFIX = "g", "p"
# In a connection's mark: the direction that the rules allow, so that the other has its replies.
# A packet that was left to Neutron makes an entry too, so the entry's own direction is no guide.
OPENED_BY_ORIGINAL, OPENED_BY_REPLY, OPENER = 0x1, 0x2, 0x3
# Also in it: which directions have passed, and a digest of the table under which they have.
_ORIGINAL_PASSED, _REPLY_PASSED, _DIGEST = 0x4, 0x8, 0xFFFFFFF0
# The whole mark of a connection whose first request came from Neutron.
_OPENED_BY_RELAY = 0x10
_LOWEST_CLIENT_PORT = 32768
# A packet's mark. It is delivered if it has the first bit.
_PASSED, _TO_RELAY, _FROM_RELAY = 0x1, 0x2, 0x3
_PASS = f"meta mark set {_PASSED} accept"
_IS_REPLY = f"meta mark set {firewall.REPLY}"
_OWN_PACKET = "ct state new,established"
_BROADCAST = "ff:ff:ff:ff:ff:ff"
# Each names the Ethernet type, or it would also match what is inside a VLAN.
_ARP = "ether type arp arp htype 1 arp ptype ip arp hlen 6 arp plen 4"
_SOLICITATION = (
    "ether type ip6 ether saddr . ip6 saddr @ipv6 "
    "ip6 daddr ff02::1:ff00:0/104 icmpv6 type nd-neighbor-solicit"
)
_BETWEEN_PORTS = (
    "ether type ip ether saddr . ip saddr @ipv4 ether daddr . ip daddr @ipv4",
    "ether type ip6 ether saddr . ip6 saddr @ipv6 ether daddr . ip6 daddr @ipv6",
    f"{_ARP} ether saddr . arp saddr ip @ipv4 arp saddr ether . arp saddr ip @ipv4 "
    "ether daddr . arp daddr ip @ipv4",
)
_ACCEPTED = f"netdev {TABLE} accepted"
_ADD_ACCEPTED = f"add set {_ACCEPTED} {{ type mark . ether_addr; }}"


def guest_device(port_id: str) -> str:
    """The switch's end of the veth to one of the host's own ports."""
    return GUEST_PREFIX + port_id.replace("-", "")[:13]


def peer_device(host_id: str) -> str:
    """The switch's tap to a peer."""
    return PEER_PREFIX + host_id.replace("-", "")[:13]


def script(network: DirectNetwork) -> str:
    """One transaction, which leaves alone what the peers have accepted."""
    lines: list[str] = []
    for family, rules in (("netdev", _steering), ("bridge", _bridging), ("inet", _filtering)):
        lines += [f"add table {family} {TABLE}", f"flush table {family} {TABLE}", *rules(network)]
    return "\n".join(lines) + "\n"


def accepting(macs_by_peer: Mapping[str, Iterable[str]]) -> str:
    """A transaction after which a frame goes to a peer only if that has accepted both its MACs."""
    elements = [f"{_tag(peer)} . {mac}" for peer, macs in macs_by_peer.items() for mac in macs]
    return "\n".join(_filled("set", _ACCEPTED, elements)) + "\n"


def _steering(network: DirectNetwork) -> Iterator[str]:
    """Let a frame into the bridge if it could go directly. Send any other back as it was."""
    table, own = f"netdev {TABLE}", [each for each in network.ports if not each.host_id]
    yield from _addresses(table, network)
    yield _ADD_ACCEPTED
    yield f"add map {table} peers {{ type ether_addr : mark; }}"
    tags = [f"{each.mac} : {_tag(each.host_id)}" for each in network.ports if each.host_id]
    yield from _filled("map", f"{table} peers", tags)
    gate = [
        f"ether daddr {_set(each.mac for each in own)} accept",
        "meta mark set ether daddr map @peers meta mark . ether saddr @accepted "
        "meta mark . ether daddr @accepted meta mark set 0 accept",
    ]
    yield from firewall.chain(table, "gate", gate)
    yield from firewall.chain(table, "solicit", list(_solicitations(network)))
    ask = [
        # An announcement of a port's own address is for all to hear.
        "ether saddr . arp daddr ip @ipv4 return",
        "ether daddr set arp daddr ip map @macs4",
        f"{_BETWEEN_PORTS[2]} jump gate",
        f"ether daddr set {_BROADCAST}",
    ]
    yield from firewall.chain(table, "ask", ask)
    sort = [
        *(f"{each} jump gate" for each in _BETWEEN_PORTS),
        # Only to be tracked, so that what comes back is not taken for a connection's start.
        *(f"{each} meta mark set {_TO_RELAY} accept" for each in _BETWEEN_PORTS[:2]),
        f"ether daddr {_BROADCAST} ether type arp arp operation request goto ask",
        f"{_SOLICITATION} goto solicit",
    ]
    yield from firewall.chain(table, "sort", sort)
    yield from _inbound(table, network)
    for port in own:
        device = guest_device(port.id)
        rules = [
            f"meta mark set 0 ether saddr {port.mac} jump sort",
            # A guest that forges such a frame only gets it back.
            f"ether daddr {port.mac} jump inbound",
            f'fwd to "{device}"',
            "drop",
        ]
        yield from firewall.chain(table, device, rules, f'ingress device "{device}" priority 0')


def _inbound(table: str, network: DirectNetwork) -> Iterator[str]:
    """Have what Neutron brings from the address of another port in the table tracked."""
    rules = []
    for ip, version in (("ip", 4), ("ip6", 6)):
        yield f"add set {table} sources{version} {{ type ipv{version}_addr; }}"
        sources = [address for _, address in _each_address(network.ports, version)]
        yield from _filled("set", f"{table} sources{version}", sources)
        rules.append(
            f"ether type {ip} {ip} saddr @sources{version} ether daddr . {ip} daddr @ipv{version} "
            f"meta mark set {_FROM_RELAY} accept"
        )
    yield from firewall.chain(table, "inbound", rules)


def _solicitations(network: DirectNetwork) -> Iterator[str]:
    """Send a neighbour solicitation to the one port that has its target."""
    for port, address in _each_address(network.ports, 6):
        group = f"33:33:ff:{ipaddress.ip_address(address).packed[-3:].hex(':')}"
        yield f"ether daddr {group} {_target(address)} ether daddr set {port.mac} jump gate"
        yield f"ether daddr {port.mac} {_target(address)} ether daddr set {group} return"


def _bridging(network: DirectNetwork) -> Iterator[str]:
    """Check who may send what from a peer, and carry out the verdict of `_filtering`."""
    table = f"bridge {TABLE}"
    yield from _addresses(table, network)
    yield f"add set {table} senders {{ type ifname . ether_addr; }}"
    senders = [f'"{peer_device(p.host_id)}" . {p.mac}' for p in network.ports if p.host_id]
    yield from _filled("set", f"{table} senders", senders)
    checks = [
        f"ether daddr != {_set(each.mac for each in network.ports if not each.host_id)} drop",
        *(f"{each} accept" for each in _BETWEEN_PORTS),
        f"{_SOLICITATION} accept",
    ]
    yield from firewall.chain(table, "from_peer", checks)
    from_guest = f'iifname "{GUEST_PREFIX}*"'
    arrival = [
        f"{from_guest} accept",
        "iifname . ether saddr @senders jump from_peer",
        "drop",
    ]
    yield from firewall.chain(table, "arrival", arrival, "prerouting priority -300")
    passing = [f"meta mark & {_PASSED} != 0 accept", "ether type arp accept"]
    # Addressed to its sender, a frame is bridged back to where it came from.
    verdict = [*passing, f"{from_guest} ether daddr set ether saddr accept", "drop"]
    # After br_netfilter, whose priority is 0. Without that module no packet has the mark.
    yield from firewall.chain(table, "verdict", verdict, "prerouting priority 100")
    restore = [
        "ether daddr set ip daddr map @macs4 accept",
        "ether daddr set ip6 daddr map @macs6 accept",
    ]
    yield from firewall.chain(table, "restore", [*passing, *restore, "drop"], "forward priority 0")


def _filtering(network: DirectNetwork) -> Iterator[str]:
    """Mark the whole packets that both ports' rules allow. No other is dropped here."""
    table = f"inet {TABLE}"
    digest = zlib.crc32(repr(network).encode()) & _DIGEST
    forward, back = (f"{_OWN_PACKET} ct direction {each}" for each in ("original", "reply"))
    opener = f"ct mark & {OPENER} =="
    # Once its rule is gone, a connection has no replies either.
    closing = (
        f"{forward} {opener} {OPENED_BY_ORIGINAL} ct mark set 0",
        f"{back} {opener} {OPENED_BY_REPLY} ct mark set 0",
    )
    yield from firewall.chain(table, "refuse", [*closing, "accept"])
    adverts = (
        f"ip6 saddr {_set(a for _, a in _each_address([port], 6))} {_target(address)} {_PASS}"
        for port, address in _each_address(network.ports, 6)
    )
    yield from firewall.chain(table, "advert", [*adverts, "accept"])
    for index in {each.policy for each in network.ports if each.policy is not None}:
        policy = network.policies[index]
        for direction in ("egress", "ingress"):
            allowed = firewall.allowances(policy.rules, policy.stateful, direction)
            yield from firewall.chain(table, f"{direction}_{index}", [*allowed, "goto refuse"])
    both = _ORIGINAL_PASSED | _REPLY_PASSED
    first = f"meta mark {_FROM_RELAY} ct status & confirmed == 0"
    # Of a connection that is older than the switch, only the ports tell which end is its server.
    requests = (
        "tcp flags & (syn | ack) == syn",
        f"meta l4proto {{ tcp, udp, sctp }} th dport < {_LOWEST_CLIENT_PORT}",
    )
    opening = (f"{first} {each} ct mark set {_OPENED_BY_RELAY}" for each in requests)
    yield from firewall.chain(table, "relayed", [*opening, "accept"])
    rules = [
        "meta mark != 0 goto relayed",
        # These rules would say the same again.
        f"ct state established ct mark & {_DIGEST | both} == {digest | both} {_PASS}",
        f"icmpv6 type nd-neighbor-solicit {_PASS}",
        "ip6 daddr ff00::/8 accept",
        "icmpv6 type nd-neighbor-advert goto advert",
        *(f"{each} accept" for each in firewall.ONLY_FROM_ROUTERS),
        f"ct direction reply ct mark {_OPENED_BY_RELAY} accept",
        f"{back} {opener} {OPENED_BY_ORIGINAL} {_IS_REPLY}",
        f"{forward} {opener} {OPENED_BY_REPLY} {_IS_REPLY}",
        *_policies(network, "saddr", "egress"),
        # Only now, since any third port can send an error about a connection.
        f"ct state related ct mark & {OPENER} != 0 {_IS_REPLY}",
        *_policies(network, "daddr", "ingress"),
        f"{_OWN_PACKET} ct mark & {_DIGEST} != {digest} ct mark set ct mark & {OPENER} | {digest}",
        f"{forward} {opener} 0 ct mark set ct mark | {OPENED_BY_ORIGINAL}",
        f"{back} {opener} 0 ct mark set ct mark | {OPENED_BY_REPLY}",
        f"{forward} ct mark set ct mark | {_ORIGINAL_PASSED}",
        f"{back} ct mark set ct mark | {_REPLY_PASSED}",
        _PASS,
    ]
    yield from firewall.chain(table, "judge", rules, "prerouting priority -150")


def _policies(network: DirectNetwork, field: str, direction: str) -> Iterator[str]:
    filtered = [each for each in network.ports if each.policy is not None]
    for ip, version in (("ip", 4), ("ip6", 6)):
        found = _each_address(filtered, version)
        if jumps := [f"{address} : jump {direction}_{port.policy}" for port, address in found]:
            yield f"{ip} {field} vmap {_set(jumps)}"


def _addresses(table: str, network: DirectNetwork) -> Iterator[str]:
    for version in (4, 6):
        found, kind = list(_each_address(network.ports, version)), f"ipv{version}_addr"
        yield f"add set {table} ipv{version} {{ type ether_addr . {kind}; }}"
        yield from _filled("set", f"{table} ipv{version}", [f"{p.mac} . {a}" for p, a in found])
        yield f"add map {table} macs{version} {{ type {kind} : ether_addr; }}"
        yield from _filled("map", f"{table} macs{version}", [f"{a} : {p.mac}" for p, a in found])


def _each_address(ports: Iterable[DirectPort], version: int) -> Iterator[tuple[DirectPort, str]]:
    return ((p, a) for p in ports for a in p.addresses if (":" in a) == (version == 6))


def _filled(kind: str, name: str, elements: Sequence[str]) -> Iterator[str]:
    yield f"flush {kind} {name}"
    if elements:
        yield f"add element {name} {_set(elements)}"


def _set(elements: Iterable[str]) -> str:
    return f"{{ {', '.join(elements)} }}"


def _target(address: str) -> str:
    """Match the target of neighbour discovery, for which older nftables have no word."""
    return f"@th,64,128 {int(ipaddress.ip_address(address)):#x}"


def _tag(host_id: str) -> str:
    return f"0x{host_id[:8]}"
