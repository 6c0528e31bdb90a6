import pytest

from nova_nested import budget
from nova_nested.gateway import door


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(budget.time, "monotonic", lambda: now[0])
    return now


def test_a_budget_refills_at_its_rate_up_to_its_burst(clock):
    allowance = budget.Budget(per_second=2, burst=10)

    assert (allowance.spend(10), allowance.spend(1)) == (True, False)
    assert allowance.seconds_until(4) == 2
    clock[0] = 1000
    assert (allowance.spend(11), allowance.spend(10)) == (False, True)


def test_only_the_peers_longest_unseen_are_forgotten(clock, monkeypatch):
    monkeypatch.setattr(budget, "_MOST_REMEMBERED", 2)
    budgets = budget.Budgets(1, 1)

    spent = [budgets[peer].spend() for peer in "abacab"]

    assert spent == [True, True, False, True, False, True]


def test_one_ipv6_network_is_one_source_and_mapped_ipv4_addresses_are_not():
    assert door.network_of("2001:db8::1") == door.network_of("2001:db8::ffff:2")
    assert door.network_of("::ffff:192.0.2.1") != door.network_of("::ffff:192.0.2.2")
