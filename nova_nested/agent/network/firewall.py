"""Security groups, port security and QoS, in nftables. Each change is one transaction.

Only replies pass without a rule, so removing a rule also ends the connections that it let in.
What passes a port's rules is marked. tc lets nothing else into its device, and `flush_guard` lets
nothing else out. So a port closes when another program flushes the ruleset.
"""

import contextlib
import ipaddress
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.network import devices, flush_guard, qos
from nova_nested.agent.system import commands
from nova_nested.protocol import messages

LOG = logging.getLogger(__name__)

TABLE = "nova_nested"
_FAMILIES = ("inet", "bridge")
# The bridge family has no connection tracking on many kernels, so replies are marked in inet.
REPLY = "0x08000000"
_MARK_REPLIES = [
    f"ct state established ct direction reply meta mark set meta mark | {REPLY}",
    f"ct state related meta mark set meta mark | {REPLY}",
]
_CHECKED = flush_guard.CHECKED
_MARK_CHECKED = f"meta mark set meta mark | {_CHECKED:#x}"
# Classic BPF: load the packet's mark, and drop the packet unless that bit is set.
_DROP_UNCHECKED = f"4,32 0 0 4294963220,69 0 1 {_CHECKED},6 0 0 4294967295,6 0 0 2"
_KINDS = ("sources", "egress", "ingress", "delivery")
_HOOKS = {
    "prerouting": ["iifname vmap @sources"],
    "input": ["iifname vmap @egress"],
    "forward": ["iifname vmap @egress", "oifname vmap @ingress"],
    "output": ["oifname vmap @ingress"],
    "postrouting": ["oifname vmap @delivery"],
}
_DISCOVERY = "icmpv6 type { 130-137, 143 }"
ONLY_FROM_ROUTERS = (
    "udp sport { 67, 547 } udp dport { 68, 546 }",
    "icmpv6 type { nd-router-advert, nd-redirect }",
)
_WITH_PORTS = (6, 17, 33, 132, 136)
_ICMP = {1: "icmp", 58: "icmpv6"}


def has_rules(port: messages.Port, family: str) -> bool:
    return bool(port.firewall or port.qos or family == "inet")


def apply(config: Config, port: messages.Port, family: str) -> None:
    if has_rules(port, family):
        commands.run("nft", "-f", "-", feed=script(port, family))
        _drop_unchecked(devices.name_of(port))
        flush_guard.add(config, devices.name_of(port))
    else:
        with contextlib.suppress(AgentError):
            commands.run("tc", "qdisc", "delete", "dev", devices.name_of(port), "clsact")
        remove(config, port, family)


def filtered_devices(family: str) -> set[str]:
    """The devices whose chains are in force."""
    found = {each: _listed(each) for each in {"inet", family}}
    ruled = {each: {i["rule"]["chain"] for i in found[each] if "rule" in i} for each in found}
    if not ruled[family].issuperset(_HOOKS) or "mark_prerouting" not in ruled["inet"]:
        return set()
    maps = [item["map"].get("elem", ()) for item in found[family] if "map" in item]
    mapped = [{name for name, _ in elements} for elements in maps]
    guarded = flush_guard.guarded_devices().intersection(*mapped)
    return {each for each in guarded if f"{each}_ingress" in ruled[family]}


def remove(config: Config, port: messages.Port, family: str) -> None:
    device, table = devices.name_of(port), f"{family} {TABLE}"
    flush_guard.remove(config, device)
    for kind in _KINDS:
        lines = [f'delete element {table} {kind} {{ "{device}" }}']
        lines += [f"{do} chain {table} {device}_{kind}" for do in ("flush", "delete")]
        # A transaction for each, since any may be missing.
        with contextlib.suppress(AgentError):
            commands.run("nft", "-f", "-", feed="\n".join(lines) + "\n")


def remove_tables() -> None:
    for family in _FAMILIES:
        with contextlib.suppress(AgentError):
            commands.run("nft", "delete", "table", family, TABLE)


def script(port: messages.Port, family: str) -> str:
    device, table = devices.name_of(port), f"{family} {TABLE}"
    lines = [f"add table {each} {TABLE}" for each in {"inet", family}]
    lines += [f"add map {table} {kind} {{ type ifname : verdict; }}" for kind in _KINDS]
    for hook in ("prerouting", "output"):
        lines += chain(f"inet {TABLE}", f"mark_{hook}", _MARK_REPLIES, f"{hook} priority -150")
    for hook, rules in _HOOKS.items():
        lines += chain(table, hook, rules, f"{hook} priority {-300 * (hook == 'prerouting')}")
    chains = {
        "sources": [_MARK_CHECKED, *qos.rules(port, "egress"), *_sources(port, family)],
        "egress": [*_passing(port, family, "egress")],
        "ingress": [_MARK_CHECKED, *_passing(port, family, "ingress")],
        # After the rules, so that what they drop takes nothing of the limit.
        "delivery": [*qos.rules(port, "ingress")],
    }
    for kind, rules in chains.items():
        lines += chain(table, f"{device}_{kind}", rules)
        lines.append(f'add element {table} {kind} {{ "{device}" : jump {device}_{kind} }}')
    return "\n".join(lines) + "\n"


def _listed(family: str) -> list[dict[str, Any]]:
    try:
        return list(
            json.loads(commands.printed_by("nft", "-j", "list", "table", family, TABLE))["nftables"]
        )
    except CommandFailed:
        return []


def _drop_unchecked(device: str) -> None:
    lines = [f"qdisc replace dev {device} clsact"]
    for priority, protocol in enumerate(("ip", "ipv6"), 1):
        place = f"dev {device} egress priority {priority} protocol {protocol} handle 1"
        lines.append(f"filter replace {place} bpf direct-action bytecode '{_DROP_UNCHECKED}'")
    try:
        commands.run("tc", "-batch", "-", feed="\n".join(lines) + "\n")
    except AgentError as error:
        LOG.warning("%s stays open for a moment if the ruleset is flushed: %s", device, error)


def chain(table: str, name: str, rules: list[str], hook: str | None = None) -> list[str]:
    return [
        f"add chain {table} {name}" + (f" {{ type filter hook {hook}; }}" if hook else ""),
        f"flush chain {table} {name}",
        *(f"add rule {table} {name} {rule}" for rule in rules),
    ]


def _sources(port: messages.Port, family: str) -> Iterator[str]:
    if family == "inet":
        # Linux would answer on any of the host's addresses, whichever network they are on.
        own = (*(port.uplink.addresses if port.uplink else ()), "fe80::/10")
        for name, is_v6 in (("ip", False), ("ip6", True)):
            spared = "".join(f" {name} daddr != {each}" for each in own if (":" in each) == is_v6)
            yield f"meta nfproto ipv{6 if is_v6 else 4} fib daddr type local{spared} drop"
    if port.firewall is None:
        return
    senders = port.firewall.senders
    if family == "bridge":
        yield "ether type { 0x8100, 0x88a8 } drop"
    yield from (f"{each} drop" for each in ONLY_FROM_ROUTERS)
    blocks = (ipaddress.ip_network(each.address) for each in senders if ":" in each.address)
    foreign = (f"@th,64,128 & {int(b.netmask):#x} != {int(b.network_address):#x}" for b in blocks)
    yield f"icmpv6 type nd-neighbor-advert {' '.join(foreign)} drop"
    unset = (messages.Sender(mac, "0.0.0.0") for mac in dict.fromkeys(s.mac for s in senders))
    for sender in (*senders, *unset):
        source = f"ether saddr {sender.mac}"
        if ":" in sender.address:
            yield f"{source} ip6 saddr {sender.address} return"
            continue
        if family == "bridge":
            yield f"{source} arp saddr ether {sender.mac} arp saddr ip {sender.address} return"
        if sender.address == "0.0.0.0":
            yield f"{source} ip saddr 0.0.0.0 udp sport 68 udp dport 67 return"
            yield f"{source} ip6 saddr :: {_DISCOVERY} return"
        else:
            yield f"{source} ip saddr {sender.address} return"
    yield "drop"


def _passing(port: messages.Port, family: str, direction: str) -> Iterator[str]:
    if port.firewall is None:
        return
    if port.firewall.senders:
        if family == "bridge":
            yield "ether type arp return"
        yield f"{_DISCOVERY} return"
        client, server = "{ 68, 546 }", "{ 67, 547 }"
        source, sink = (client, server) if direction == "egress" else (server, client)
        yield f"udp sport {source} udp dport {sink} return"
        yield from allowances(port.firewall.rules, port.firewall.stateful, direction)
    yield "drop"


def allowances(rules: Sequence[messages.Rule], stateful: bool, direction: str) -> Iterator[str]:
    """Rules for nftables that return from their chain for what a port's groups let through."""
    if stateful:
        yield f"meta mark & {REPLY} != 0 return"
    for rule in rules:
        if rule.direction == direction:
            yield f"{' '.join(_matches(rule))} return"


def _matches(rule: messages.Rule) -> Iterator[str]:
    ip = "ip" if rule.ip_version == 4 else "ip6"
    if rule.peers is None:
        yield f"{ip} version {rule.ip_version}"
    else:
        yield f"{ip} {'saddr' if rule.direction == 'ingress' else 'daddr'}"
        yield f"{{ {', '.join(rule.peers)} }}"
    if rule.protocol is not None:
        yield f"meta l4proto {rule.protocol}"
    if rule.protocol in _WITH_PORTS and (rule.low, rule.high) != (None, None):
        yield f"th dport >= {rule.low or 0} th dport <= {rule.high or rule.low}"
    elif rule.protocol in _ICMP:
        for field, value in (("type", rule.low), ("code", rule.high)):
            yield "" if value is None else f"{_ICMP[rule.protocol]} {field} {value}"
