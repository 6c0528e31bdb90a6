"""Reading the host's routing tables and rules."""

import json
from collections.abc import Callable
from typing import Any

from nova_nested.agent.errors import CommandFailed
from nova_nested.agent.system import commands

# systemd-networkd removes every rule and route that is neither its own nor the kernel's.
OWNER = "protocol kernel"
# The options of `ip`, with the length of an address.
FAMILIES = {"-4": 32, "-6": 128}

# `listed`, or a cache of it.
Lister = Callable[..., list[dict[str, Any]]]


def family_of(address: str) -> str:
    return "-6" if ":" in address else "-4"


def listed(family: str, *what: object) -> list[dict[str, Any]]:
    """What `ip` shows. A table that has never had a route is an error to it, and is empty here."""
    try:
        return list(json.loads(commands.run("ip", family, "-json", *what) or "[]"))
    except CommandFailed:
        return []
