"""Finding a firewall whose policy drops the servers' packets, as Docker's and ufw's do."""

import contextlib
import json
import re
from collections.abc import Iterator

from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.network import bridge, devices
from nova_nested.agent.system import commands


def problems(config: Config) -> Iterator[str]:
    """What keeps the host from forwarding, with remedies. We cannot overrule any table's drop."""
    bridges = [bridge.name_for(config, each) for each in bridge.physical_networks(config)]
    ways = [f"-i {devices.PREFIX}+", f"-o {devices.PREFIX}+", *(f"-i {b} -o {b}" for b in bridges)]
    for program in ("iptables", "ip6tables"):
        with contextlib.suppress(AgentError):
            rules = commands.printed_by(program, "-S").decode(errors="replace")
            shut = [
                w for w in ways if not re.search(rf"(?m)^-A \S+ {re.escape(w)} -j ACCEPT$", rules)
            ]
            if "-P FORWARD DROP" in rules and shut:
                remedy = "; ".join(f"{program} -I FORWARD {each} -j ACCEPT" for each in shut)
                yield (
                    f"The FORWARD policy of {program} is DROP, which cuts off servers that are "
                    f"bridged or routed. Run this now and at each boot: {remedy}"
                )
    with contextlib.suppress(AgentError):
        for item in json.loads(commands.printed_by("nft", "-j", "list", "chains"))["nftables"]:
            chain = item.get("chain", {})
            # In capitals, it is that of iptables.
            is_dropping = (chain.get("hook"), chain.get("policy")) == ("forward", "drop")
            if is_dropping and chain["name"] != "FORWARD":
                yield (
                    "The nftables chain {family} {table} {name} drops by policy. ".format(**chain)
                    + f"See that it accepts what goes from or to {devices.PREFIX}* and the bridges."
                )
