"""The default policy."""

from oslo_policy import policy

from nova_nested.api.policies import (
    backup,
    base,
    event,
    host,
    member,
    move,
    pool,
    quota,
    rebalance,
    server,
    zone,
)


def list_rules() -> list[policy.RuleDefault]:
    modules = (base, zone, member, host, pool, quota, server, move, rebalance, event, backup)
    return [rule for each in modules for rule in each.RULES]
