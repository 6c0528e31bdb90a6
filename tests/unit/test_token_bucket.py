import pytest

from nova_nested.common import token_bucket
from nova_nested.gateway import connection_limits


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(token_bucket.time, "monotonic", lambda: now[0])
    return now


def test_a_budget_refills_at_its_rate_up_to_its_burst(clock):
    allowance = token_bucket.TokenBucket(per_second=2, burst=10)

    assert (allowance.spend(10), allowance.spend(1)) == (True, False)
    assert allowance.seconds_until(4) == 2
    clock[0] = 1000
    assert (allowance.spend(11), allowance.spend(10)) == (False, True)


def test_only_the_peers_longest_unseen_are_forgotten(clock, monkeypatch):
    monkeypatch.setattr(token_bucket, "_MOST_REMEMBERED", 2)
    budgets = token_bucket.TokenBuckets(1, 1)

    spent = [budgets[peer].spend() for peer in "abacab"]

    assert spent == [True, True, False, True, False, True]


def test_one_ipv6_network_is_one_source_and_mapped_ipv4_addresses_are_not():
    assert connection_limits.network_of("2001:db8::1") == connection_limits.network_of(
        "2001:db8::ffff:2"
    )
    assert connection_limits.network_of("::ffff:192.0.2.1") != connection_limits.network_of(
        "::ffff:192.0.2.2"
    )
