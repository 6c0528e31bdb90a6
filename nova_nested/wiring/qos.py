"""From Neutron's QoS policies to what a host is to enforce."""

from collections.abc import Iterator

import msgspec

from nova_nested.cloud import neutron
from nova_nested.db import records
from nova_nested.protocol import messages

_KILO, _BYTES_A_KILOBIT = 1000, 125
_ENFORCED = ("bandwidth_limit", "packet_rate_limit", "dscp_marking")


def for_host(
    policy: neutron.QosPolicy, host: records.Host | None
) -> messages.Qos | msgspec.UnsetType:
    """The part of a policy that the host can enforce."""
    wanted = _wanted(policy)
    return wanted if wanted != messages.Qos() and _is_capable(host) else msgspec.UNSET


def refusal(policy: neutron.QosPolicy, host: records.Host | None) -> str | None:
    """Why the host cannot enforce all of the policy, if it cannot."""
    for rule in policy.rules:
        if rule.type not in _ENFORCED:
            return (
                f"A delegated host cannot guarantee the {rule.type} rule of QoS policy "
                f"{policy.id}. Give the port a policy without that rule."
            )
    if _wanted(policy) != messages.Qos() and not _is_capable(host):
        return (
            f"The host cannot enforce QoS policy {policy.id}. Its owner has to upgrade its agent."
        )
    return None


def _is_capable(host: records.Host | None) -> bool:
    return host is not None and host.has(messages.Capability.PORT_QOS)


def _wanted(policy: neutron.QosPolicy) -> messages.Qos:
    marks = (rule.dscp_mark for rule in policy.rules if rule.dscp_mark is not None)
    return messages.Qos(tuple(sorted(_limits(policy), key=repr)), next(marks, None))


def _limits(policy: neutron.QosPolicy) -> Iterator[messages.RateLimit]:
    """A policy's rate limits. A rate of zero is no limit."""
    for rule in policy.rules:
        is_ingress = rule.direction == "ingress"
        if rule.max_kbps:
            yield messages.RateLimit(
                direction="ingress" if is_ingress else "egress",
                unit="bytes",
                per_second=rule.max_kbps * _BYTES_A_KILOBIT,
                burst=(rule.max_burst_kbps or 0) * _BYTES_A_KILOBIT,
            )
        if rule.max_kpps:
            yield messages.RateLimit(
                direction="ingress" if is_ingress else "egress",
                unit="packets",
                per_second=rule.max_kpps * _KILO,
                burst=(rule.max_burst_kpps or 0) * _KILO,
            )
