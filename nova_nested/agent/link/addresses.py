"""The addresses at which other hosts of the zone may be able to reach this one."""

import json

from nova_nested.agent.system import commands
from nova_nested.protocol import peers

# These come and go by themselves, and each change is news for the cloud.
_PASSING = ("temporary", "tentative", "deprecated")


def own() -> tuple[str, ...]:
    """The addresses of the interfaces that have a carrier, with those of IPv4 first."""
    devices = json.loads(commands.printed_by("ip", "-j", "address", "show", "scope", "global"))
    found = dict.fromkeys(
        address["local"]
        for device in devices
        if "LOWER_UP" in device.get("flags", ())
        for address in device.get("addr_info", ())
        if "local" in address and not any(address.get(each) for each in _PASSING)
    )
    return tuple(sorted(found, key=lambda each: ":" in each))[: peers.MAX_ADDRESSES]
