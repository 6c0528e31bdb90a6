"""The planners of consolidation and rebalancing, on seeded zones and by an independent check."""

import collections
import dataclasses
import random
from fractions import Fraction

import pytest
from msgspec.structs import astuple

from nova_nested.cloud.scheduling import Group, Ties
from nova_nested.cloud.servers import Server
from nova_nested.controller.packing import consolidation, rebalance_plan
from nova_nested.controller.packing.layout import NOTHING, PINNED, TIED, Child, Host, Layout
from nova_nested.protocol.messages import Size

COLD = "A container cannot be migrated live."
SEEDS = range(150)
GROUPS = [
    Group("together", "affinity"),
    Group("near", "soft-affinity"),
    Group("apart", "anti-affinity"),
    Group("pairs", "anti-affinity", 2),
    Group("scattered", "soft-anti-affinity"),
]


def child(name, memory=1, **fields):
    return Child(name, Size(1, memory * 1024, 1), name, **fields)


def host(name, *children, memory=8, **fields):
    return Host(name, Size(32, memory * 1024, 100), children, name, **fields)


def random_zone(seed, packing):
    dice, hosts, names = random.Random(seed), [], ["gone"]
    for number in range(dice.randint(2, 7)):
        capacity = Size(dice.choice((4, 16)), dice.choice((4096, 8190, 8192, 32768)), 60)
        children = []
        for _ in range(dice.choice((0, 1, 2, 4, 9))):
            hint = [frozenset({dice.choice(names)} if dice.random() < 0.08 else ()) for _ in "ab"]
            new = Child(
                f"server-{len(names)}",
                Size(dice.choice((1, 2)), dice.choice((256, 512, 1024, 3072)), dice.choice((0, 9))),
                is_running=dice.random() < 0.9,
                why_cold=COLD if dice.random() < 0.2 else None,
                is_pinned=dice.random() < 0.07,
                obstacle="It is locked." if dice.random() < 0.04 else None,
                ties=Ties(*hint, dice.choice(GROUPS) if dice.random() < 0.3 else None),
                ports=frozenset({"80/tcp"} if dice.random() < 0.2 else ()),
                needs=frozenset({"vm"} if dice.random() < 0.2 else ()),
            )
            if fits([*children, new], capacity):
                children.append(new)
                names.append(new.id)
        offers = frozenset({"vm"} if dice.random() < 0.8 else ())
        hosts.append(Host(str(number), capacity, children, "", dice.random() < 0.9, offers=offers))
    return Layout(hosts, packing, lambda source, target: "0" not in (source, target))


def fits(children, capacity):
    totals = map(sum, zip(astuple(NOTHING), *(astuple(e.size) for e in children), strict=True))
    return all(used <= most for used, most in zip(totals, astuple(capacity), strict=True))


def after(layout, move, may_stop):
    """The layout after a move, which must break no rule."""
    hosts, server = {each.id: each for each in layout.hosts}, move.child
    source, target = hosts[move.source_id], hosts[move.target_id]
    everyone = [each for one in layout.hosts for each in one.children if each is not server]
    assert server in source.children and target is not source and target.is_open
    assert not server.is_pinned and not server.obstacle and server.needs <= target.offers
    assert fits([*target.children, server], target.capacity)
    is_live = not server.why_cold and layout.are_alike(source.id, target.id)
    assert bool(move.stop_reason) == (server.is_running and not is_live)
    assert may_stop or not move.stop_reason
    for other in target.children:
        assert not other.ports & server.ports
        assert other.id not in server.ties.avoids and server.id not in other.ties.avoids
    for other in everyone:
        assert other.id not in server.ties.follows and server.id not in other.ties.follows
    if group := server.ties.member_of:
        among = {"affinity": everyone, "soft-affinity": source.children}
        fellows = [
            each
            for each in among.get(group.policy, target.children)
            if each.ties.member_of == group and each is not server
        ]
        assert len(fellows) < group.most_per_host
    left = [each for each in source.children if each is not server]
    hosts[source.id] = dataclasses.replace(source, children=left)
    hosts[target.id] = dataclasses.replace(target, children=[*target.children, server])
    return dataclasses.replace(layout, hosts=list(hosts.values()))


def measure(layout):
    if layout.packing == "pack":
        return sum(bool(each.children) for each in layout.hosts)
    return sum(
        Fraction(sum(c.size.memory_mb for c in each.children) ** 2, each.capacity.memory_mb)
        for each in layout.hosts
    )


def ends_of(layout, move):
    hosts = {each.id: each for each in layout.hosts}
    return dataclasses.replace(layout, hosts=[hosts[move.source_id], hosts[move.target_id]])


@pytest.mark.parametrize("packing", ["spread", "pack"])
@pytest.mark.parametrize("may_stop", [False, True])
def test_a_rebalance_breaks_no_rule_improves_its_measure_and_comes_to_rest(packing, may_stop):
    rounds = collections.Counter()
    for seed in SEEDS:
        layout, count = random_zone(seed, packing), 0
        while moves := rebalance_plan.plan(layout, may_stop).moves:
            before, planned, count = measure(layout), [e.child.id for e in moves], count + 1
            assert len(set(planned)) == len(planned) and count < 4, seed
            for move in moves:
                asked = move.child.id, move.target_id, planned, may_stop
                assert rebalance_plan.objection(ends_of(layout, move), *asked) is None, seed
                earlier, layout = layout, after(layout, move, may_stop)
                assert packing == "pack" or measure(layout) < measure(earlier), seed
            assert measure(layout) < before, seed
        rounds[count] += 1
    assert rounds[1] > len(SEEDS) / 5 and rounds[0] + rounds[1] > len(SEEDS) * 0.9


@pytest.mark.parametrize("policy", ["live", "cold"])
def test_a_host_that_can_be_emptied_is_emptied_by_moves_that_break_no_rule(policy):
    emptied = 0
    for seed in SEEDS:
        layout = random_zone(seed, ("spread", "pack")[seed % 2])
        host_ids = [each.id for each in layout.hosts if each.children]
        found = consolidation.options(layout, host_ids, policy)
        assert consolidation.cheapest(layout, host_ids, policy) == next(iter(found), None)
        for option in (each for each in found if not each.obstacle):
            changed, emptied = layout, emptied + 1
            for move in option.moves:
                changed = after(changed, move, may_stop=policy == "cold")
            assert not changed.hosts[int(option.host_id)].children, seed
    assert emptied > len(SEEDS) / 3


def test_the_cheapest_host_stops_the_fewest_servers_and_then_moves_the_fewest():
    hosts = [
        host("container", child("a", why_cold=COLD)),
        host("two", child("b"), child("c")),
        host("large", child("d", 3)),
        host("stopped", child("e", why_cold=COLD, is_running=False)),
        host("pinned", child("f", is_pinned=True)),
        host("empty"),
    ]

    def possible(policy):
        found = consolidation.options(Layout(hosts), [each.id for each in hosts], policy)
        return [each.host_id for each in found if not each.obstacle]

    assert possible("never") == ["empty"]
    assert possible("live") == ["empty", "stopped", "large", "two"]
    assert possible("cold") == possible(None) == [*possible("live"), "container"]


def test_a_host_on_which_a_create_is_under_way_is_not_empty():
    layout = Layout([host("a", held=Size(1, 512, 1)), host("b")])

    assert "being created" in consolidation.cheapest(layout, ["a"], "never").obstacle


def test_an_affinity_group_leaves_only_by_its_owners_order_and_for_one_host():
    members = [child(each, 2, ties=Ties(member_of=GROUPS[0])) for each in "ab"]
    layout = Layout([host("old", *members), host("small", memory=3), host("used", child("c", 4))])

    assert consolidation.cheapest(layout, ["old"], "cold").why_not == TIED
    moves = consolidation.cheapest(layout, ["old"], None).moves
    assert [each.target_id for each in moves] == ["used", "used"]


@pytest.mark.parametrize(("count", "added", "least"), [(6, 1, 3), (7, 1, 3), (6, 2, 4), (1, 3, 0)])
def test_spreading_equal_servers_takes_the_fewest_moves(count, added, least):
    full = host("full", *(child(str(each)) for each in range(count)))
    layout = Layout([full, *(host(f"new-{each}") for each in range(added))])

    assert len(rebalance_plan.plan(layout, False).moves) == least


def test_no_server_moves_to_a_host_that_is_larger_by_a_hair():
    layout = Layout(
        [host("a", child("x"), child("y"), memory=100), host("b", child("z"), memory=101)]
    )

    assert rebalance_plan.plan(layout, True) == rebalance_plan.Plan([], [])


@pytest.mark.parametrize("packing", ["spread", "pack"])
def test_a_plan_says_why_the_servers_that_should_move_stay(packing):
    stuck = child("pinned", is_pinned=True), child("container", why_cold=COLD)
    other = host("b", child("large", 7, is_pinned=True), memory=64)

    found = rebalance_plan.plan(Layout([host("a", *stuck), other], packing), may_stop=False)

    assert not found.moves
    assert {each.child.id: each.reason for each in found.stays} == {
        "pinned": PINNED,
        "container": f"It would have to be stopped. {COLD}",
    }


def test_a_plan_has_a_limit_of_moves(monkeypatch):
    monkeypatch.setattr(rebalance_plan, "MOST_MOVES", 2)
    spread = Layout([host("a", *map(child, "uvwxyz")), host("b")])
    pack = Layout([host(each, child(each)) for each in "abcde"], "pack")

    for found in (rebalance_plan.plan(each, False) for each in (spread, pack)):
        assert len(found.moves) == 2 and found.is_partial
    crowded = Layout([host("a", *map(child, "uvw")), host("b", *map(child, "xyz"))], "pack")
    assert "Drain the host" in rebalance_plan.plan(crowded, False).stays[0].reason


@pytest.mark.parametrize(
    ("metadata", "is_pinned"),
    [
        *(({"nested:pinned": e}, True) for e in ("true", "True", " YES ", "1", "'true'", "ture")),
        *(({"nested:pinned": e}, False) for e in ("false", "False ", "no", "0", "off")),
        ({"Nested:Pinned ": "true"}, True),
        ({"pinned": "true"}, False),
    ],
)
def test_a_pin_is_read_as_users_type_it(metadata, is_pinned):
    assert Server("id", "ACTIVE", "project", metadata=metadata).is_pinned is is_pinned
