"""Finding a firewall that drops the servers' packets, as Docker's, ufw's and firewalld's do."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.network import bridge, devices
from nova_nested.agent.system import commands

# A zone of their own, since the zone "trusted" would also open the host's ports to the servers.
_ZONE = "nova-nested"
_POLICIES = {"nested-out": (_ZONE, "ANY"), "nested-in": ("ANY", _ZONE)}


def problems(config: Config) -> Iterator[str]:
    """What keeps the host from forwarding, with remedies. We cannot overrule any table's drop."""
    bridges = [bridge.name_for(config, each) for each in bridge.physical_networks(config)]
    ways = [f"-i {devices.PREFIX}+", f"-o {devices.PREFIX}+", *(f"-i {b} -o {b}" for b in bridges)]
    for program in ("iptables", "ip6tables"):
        with contextlib.suppress(AgentError):
            yield from _of_iptables(program, ways)
    with contextlib.suppress(AgentError):
        yield from _of_nftables()


def _of_iptables(program: str, ways: list[str]) -> Iterator[str]:
    rules = commands.printed_by(program, "-S").decode(errors="replace")
    shut = [w for w in ways if not re.search(rf"(?m)^-A \S+ {re.escape(w)} -j ACCEPT$", rules)]
    if shut and re.search(r"(?m)^(-P FORWARD DROP|-A FORWARD -j (DROP|REJECT))", rules):
        remedy = "; ".join(f"{program} -I FORWARD {each} -j ACCEPT" for each in shut)
        yield (
            f"The FORWARD chain of {program} drops by default, which cuts off servers that are "
            f"bridged or routed. Run this now and at each boot: {remedy}"
        )


def _of_nftables() -> Iterator[str]:
    chains = _listed("chain", "chains")
    # In capitals, it is that of iptables.
    for chain in (c for c in chains if c.get("hook") == "forward" and c["name"] != "FORWARD"):
        place = (chain["family"], chain["table"], chain["name"])
        rules = _listed("rule", "chain", *place)
        if chain.get("policy") != "drop" and not any(map(_drops_all, rules)):
            continue
        if chain["table"] != "firewalld":
            yield (
                f"The nftables chain {' '.join(place)} drops by default. Make it accept packets "
                f"from and to {devices.PREFIX}* and the bridges."
            )
        elif not all(any(c["name"].endswith(f"_{each}") for c in chains) for each in _POLICIES):
            yield (
                "firewalld rejects what the host forwards, which cuts off servers that are "
                f"routed. Run this once: {'; '.join(_firewalld_remedy())}"
            )


def _listed(kind: str, *what: str) -> list[dict[str, Any]]:
    items = json.loads(commands.printed_by("nft", "-j", "list", *what))["nftables"]
    return [each[kind] for each in items if kind in each]


def _drops_all(rule: dict[str, Any]) -> bool:
    kinds = {kind for each in rule["expr"] for kind in each}
    return kinds - {"counter", "log"} in ({"drop"}, {"reject"})


def _firewalld_remedy() -> list[str]:
    changes = [f"--new-zone={_ZONE}", f"--zone={_ZONE} --add-interface={devices.PREFIX}+"]
    for name, (source, target) in _POLICIES.items():
        settings = (f"add-ingress-zone={source}", f"add-egress-zone={target}", "set-target=ACCEPT")
        changes += [f"--new-policy={name}", *(f"--policy={name} --{each}" for each in settings)]
    return [*(f"firewall-cmd --permanent {each}" for each in changes), "firewall-cmd --reload"]
