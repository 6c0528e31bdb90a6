"""The default policy."""

from oslo_policy import policy

from nova_nested.api.policies import base, host, member, pool, quota, zone


def list_rules() -> list[policy.RuleDefault]:
    return [*base.RULES, *zone.RULES, *member.RULES, *host.RULES, *pool.RULES, *quota.RULES]
