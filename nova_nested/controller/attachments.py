"""Choosing each host's attachment, from what the plugins offer. No side effects."""

from nova_nested.common import names
from nova_nested.db import records
from nova_nested.wiring import base, trunk, tunnel
from nova_nested.wiring.survey import Survey


def choose(host: records.Host, zone: records.Zone, survey: Survey) -> tuple[str, str]:
    """The attachment, and the reason for it."""
    plugins, wanted, present = base.plugins(), host.wanted_attachment, host.networking
    if wanted in plugins and plugins[wanted].serves_on_request:
        return wanted, "Its owner chose it."
    offers = {name: o for name, each in plugins.items() if (o := each.offer(host, zone, survey))}
    if present and not host.may_change_attachment:
        # A tunnel comes and goes with the operator's services, and the host must not follow.
        if present.attachment == names.TUNNEL:
            return present.attachment, present.reason
        offers.pop(names.TUNNEL, None)
    best = max(offers, key=lambda name: (name == wanted, offers[name].rank))
    return best, offers[best].reason


def networking(host: records.Host, zone: records.Zone, survey: Survey) -> records.Networking:
    attachment, reason = choose(host, zone, survey)
    needs_report = attachment == names.TRUNK or (survey.has_tunnels and host.may_change_attachment)
    chosen = records.Networking(
        attachment=attachment,
        reason=reason,
        has_tunnel=survey.has_tunnels and tunnel.has_capable_agent(host),
        wanted=host.wanted_attachment,
        is_provisional=needs_report and host.facts is None,
        lacked_vlans=trunk.is_ruled_out(host),
    )
    return base.plugins()[attachment].complete(chosen, host, zone, survey)
