"""Which IDs a container gets."""

import itertools

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nova_nested.agent.container.started import Started
from nova_nested.agent.system import id_map
from nova_nested.agent.system.id_map import IdMap

FIRST, COUNT, OPENSHIFT = 2**31 - 262144, 262144, 1000650000


def map_of(used):
    return IdMap(FIRST, COUNT, id_map.high_ranges(used))


def test_a_container_without_high_ids_has_the_plain_map():
    assert map_of({0, 65534, 262143}).extents == [(0, FIRST, COUNT)]


def test_a_high_id_takes_the_place_of_the_last_ordinary_one():
    assert map_of({0, OPENSHIFT}).extents == [(0, FIRST, 262143), (OPENSHIFT, FIRST + 262143, 1)]


@given(
    st.sets(st.integers(0, id_map.HIGHEST_ID), max_size=100),
    st.sets(st.integers(COUNT - 300, COUNT + 300), max_size=300),
)
def test_a_map_has_every_used_id_and_only_the_containers_own_host_ids(scattered, near_the_end):
    used = scattered | near_the_end | {COUNT - 1}

    ids = map_of(used)

    assert ids.has_all({*used, 0, 231071})
    assert id_map.is_sound(ids.high)
    assert ids.extents[0].host == FIRST
    assert sum(each.size for each in ids.extents) <= COUNT
    for one, next_one in itertools.pairwise(ids.extents):
        assert one.guest + one.size <= next_one.guest
        assert one.host + one.size == next_one.host


def test_the_longest_map_fits_into_the_one_write_that_the_kernel_takes():
    ids = map_of(range(4 * 10**9, 4 * 10**9 + 29_000, 2))

    assert len(ids.high) == id_map.MOST_RANGES
    assert len("".join(f"{guest} {host} {size}\n" for guest, host, size in ids.extents)) < 4096


@pytest.mark.parametrize(
    "used",
    [range(OPENSHIFT, OPENSHIFT + 30_001), range(10**6, 130 * 10**6, 10**6), [2**32 - 1]],
    ids=["many", "scattered", "no-id"],
)
def test_ids_beyond_the_limits_have_no_map(used):
    assert id_map.high_ranges(used) is None


@pytest.mark.parametrize(
    "ranges", [((0, 1),), ((10**6, 0),), ((10**6, 2**31),), ((10**6, 5), (10**6 + 1, 1))]
)
def test_ranges_that_no_agent_would_note_are_not_believed(ranges):
    assert not id_map.is_sound(ranges)


def test_a_container_that_an_earlier_agent_started_keeps_its_map():
    stored = b'{"format": 1, "launch": {}, "first_id": 1073741824, "id_count": 262144, "cpus": []}'

    assert msgspec.json.decode(stored, type=Started).ids.extents == [(0, 2**30, 262144)]
