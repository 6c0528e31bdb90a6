"""The default policy."""

from oslo_policy import policy

from nova_nested.api.policies import base, host, quota, zone


def list_rules() -> list[policy.RuleDefault]:
    return [*base.RULES, *zone.RULES, *host.RULES, *quota.RULES]
