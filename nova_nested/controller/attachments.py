"""Choosing each host's attachment, from what the plugins offer. No side effects."""

from nova_nested.common import names
from nova_nested.db import records
from nova_nested.wiring import base, tunnel
from nova_nested.wiring.survey import Survey


def choose(host: records.Host, zone: records.Zone, survey: Survey) -> tuple[str, str]:
    """The attachment, and the reason for it."""
    plugins, wanted, present = base.plugins(), host.wanted_attachment, host.networking
    if wanted in plugins and plugins[wanted].serves_on_request:
        return wanted, "Its owner chose it."
    offers = {name: o for name, each in plugins.items() if (o := each.offer(host, zone, survey))}
    if present and not _is_open(host):
        # A tunnel comes and goes with the operator's services, and the host must not follow.
        if present.attachment == names.TUNNEL:
            return present.attachment, present.reason
        offers.pop(names.TUNNEL, None)
    best = max(offers, key=lambda name: (name == wanted, offers[name].rank))
    return best, offers[best].reason


def networking(host: records.Host, zone: records.Zone, survey: Survey) -> records.Networking:
    attachment, reason = choose(host, zone, survey)
    chosen = records.Networking(
        attachment=attachment,
        reason=reason,
        has_tunnel=survey.has_tunnels and tunnel.has_capable_agent(host),
        wanted=host.wanted_attachment,
        is_provisional=survey.has_tunnels and host.facts is None and _is_open(host),
    )
    return base.plugins()[attachment].complete(chosen, host, zone, survey)


def _is_open(host: records.Host) -> bool:
    """Until the host has joined, and again when its owner asks for something else."""
    present = host.networking
    return (
        not present
        or present.is_provisional
        or present.wanted not in (None, host.wanted_attachment)
    )
