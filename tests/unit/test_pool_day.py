"""A seeded day of arrivals and departures, through a pool's real planners."""

import pytest

from benchmarks import pool_day
from nova_nested.controller.packing.layout import Child
from nova_nested.protocol.messages import Size

SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("seed", "settings"),
    [
        (1, {}),
        (2, {"max_size": 4, "consolidate": "cold"}),
        *(pytest.param(seed, {"headroom": 1}, marks=SLOW) for seed in (3, 4)),
        *(pytest.param(seed, {"consolidate": "never"}, marks=SLOW) for seed in (5, 6)),
        *(pytest.param(seed, {"max_size": 3, "idle_minutes": 2}, marks=SLOW) for seed in (7, 8)),
    ],
)
def test_a_day_loses_no_create_that_had_room_never_flaps_and_beats_a_fixed_pool(seed, settings):
    day = pool_day.Day(**settings)

    outcome = day.run(pool_day.arrivals(seed))

    assert (outcome.lost, outcome.flaps) == (0, 0)
    assert outcome.waited and outcome.most_hosts <= day.pool.max_size
    assert bool(outcome.refused_at_max) == ("max_size" in settings)
    assert outcome.best_hours <= outcome.host_hours < 0.7 * outcome.fixed_hours
    assert not outcome.stops or day.pool.consolidate == "cold"
    assert bool(outcome.moves) == (day.pool.consolidate != "never")


def crowd(count, memory_mb, at=0, life=600):
    size = Size(1, memory_mb, 1)
    return [pool_day.Arrival(at, life, Child(f"{at}-{each}", size)) for each in range(count)]


@pytest.mark.parametrize(("memory_mb", "parents"), [(256, 2), (2048, 6), (15000, 40)])
def test_forty_creates_at_once_start_just_the_parents_that_they_need(memory_mb, parents):
    outcome = pool_day.Day(max_size=50).run(crowd(40, memory_mb), seconds=1800)

    assert (outcome.boots, outcome.waited, outcome.hosts_at_end) == (parents, 40, 0)


@pytest.mark.parametrize(("pause", "boots"), [(500, 1), (800, 4)])
def test_a_host_goes_only_after_it_has_been_empty_for_the_idle_time(pause, boots):
    creates = [each for n in range(4) for each in crowd(1, 256, at=n * (pause + 200), life=200)]

    assert pool_day.Day().run(creates, seconds=5000).boots == boots


def test_headroom_that_use_keeps_crossing_is_not_given_back_in_between():
    steady = crowd(1, 15000, life=10**5)
    passing = [each for at in range(300, 3600, 300) for each in crowd(1, 1024, at=at, life=100)]

    outcome = pool_day.Day(headroom=1).run(steady + passing, seconds=3600)

    assert (outcome.boots, outcome.hosts_at_end) == (3, 3)
