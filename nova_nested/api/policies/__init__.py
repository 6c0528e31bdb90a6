"""The default policy."""

from oslo_policy import policy

from nova_nested.api.policies import base, host, member, pool, quota, server, zone


def list_rules() -> list[policy.RuleDefault]:
    return [rule for each in (base, zone, member, host, pool, quota, server) for rule in each.RULES]
