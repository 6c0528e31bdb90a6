"""Which of the host's user and group IDs stand for a container's own."""

import bisect
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from nova_nested.agent.config import IDS_PER_SERVER

# The kernel takes a map in one write of under 4096 bytes, and a line has up to 28.
MOST_RANGES = 128
# This leaves the subordinate IDs of a guest's first two users, which end at 231071.
MOST_HIGH_IDS = 30_000
# The next number means "no ID".
HIGHEST_ID = 2**32 - 2

# Each is a first ID and a count.
Ranges = tuple[tuple[int, int], ...]


class Extent(NamedTuple):
    """One line of a uid_map."""

    guest: int
    host: int
    size: int


class IdMap(msgspec.Struct, frozen=True):
    """A container's IDs, for users and groups alike. It has `count` host IDs from `first_id`.

    Those stand for the guest's IDs from 0, less as many as the `high` ranges need.
    """

    first_id: int
    count: int
    high: Ranges = ()

    @property
    def extents(self) -> list[Extent]:
        ordinary = min([self.count - _size(self.high), *(first for first, _ in self.high)])
        ranges = ((0, ordinary), *self.high)
        starts = itertools.accumulate((size for _, size in ranges), initial=self.first_id)
        return [Extent(g, host, size) for (g, size), host in zip(ranges, starts, strict=False)]

    @property
    def host_ids(self) -> range:
        return range(self.first_id, self.first_id + self.count)

    def has_all(self, guest_ids: Iterable[int]) -> bool:
        ranges = [range(each.guest, each.guest + each.size) for each in self.extents]
        return all(any(wanted in each for each in ranges) for wanted in guest_ids)


def high_ranges(used: Iterable[int]) -> Ranges | None:
    """The `high` of a map that has all of these IDs. None if they are too many or too scattered."""
    ids, displaced = sorted(set(used)), 0
    if ids and ids[-1] > HIGHEST_ID:
        return None
    # Each high ID displaces one of the last ordinary IDs, which may be in use too.
    while True:
        ranges = _merged(ids[bisect.bisect_left(ids, IDS_PER_SERVER - displaced) :])
        if _size(ranges) <= displaced:
            return ranges
        if displaced == MOST_HIGH_IDS:
            return None
        displaced = min(max(_size(ranges), 2 * displaced), MOST_HIGH_IDS)


def is_sound(ranges: Ranges) -> bool:
    """Whether ranges that were read from a disk are in order, and within the limits."""
    edges = [edge for first, size in ranges for edge in (first, first + size)]
    bounded = [IDS_PER_SERVER - MOST_HIGH_IDS - 1, *edges, HIGHEST_ID + 2]
    is_ordered = all(a < b for a, b in itertools.pairwise(bounded))
    return is_ordered and len(ranges) <= MOST_RANGES and _size(ranges) <= MOST_HIGH_IDS


def ids_in(ranges: Ranges) -> set[int]:
    return {each for first, size in ranges for each in range(first, first + size)}


def _merged(ids: list[int]) -> Ranges:
    """Sorted IDs as ranges. The narrowest gaps are filled if there would be too many."""
    if not ids:
        return ()
    gaps = sorted((b - a, at) for at, (a, b) in enumerate(itertools.pairwise(ids), 1) if b - a > 1)
    cuts = [0, *sorted(at for _, at in gaps[1 - MOST_RANGES :]), len(ids)]
    return tuple((ids[a], ids[b - 1] - ids[a] + 1) for a, b in itertools.pairwise(cuts))


def _size(ranges: Ranges) -> int:
    return sum(size for _, size in ranges)
