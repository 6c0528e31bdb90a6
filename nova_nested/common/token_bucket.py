"""Limiting how much of something a peer gets: a token bucket."""

import collections
import time
from collections.abc import Hashable

_MOST_REMEMBERED = 100_000


class TokenBucket:
    """An allowance that refills at a steady rate, up to a burst."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = self._level = burst
        self._counted_at = time.monotonic()

    def spend(self, cost: float = 1) -> bool:
        """Spend tokens. Return False, and spend none, if there are too few."""
        if self.seconds_until(cost):
            return False
        self._level -= cost
        return True

    def earn(self, amount: float = 1) -> None:
        self._level = min(self._level + amount, self._burst)

    def seconds_until(self, cost: float) -> float:
        now = time.monotonic()
        self.earn((now - self._counted_at) * self._per_second)
        self._counted_at = now
        return max(0, (cost - self._level) / self._per_second)


class TokenBuckets:
    """A bucket for each peer. Those longest unseen are forgotten, which bounds the memory."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._terms = (per_second, burst)
        self._known: collections.OrderedDict[Hashable, TokenBucket] = collections.OrderedDict()

    def __getitem__(self, peer: Hashable) -> TokenBucket:
        bucket = self._known.setdefault(peer, TokenBucket(*self._terms))
        self._known.move_to_end(peer)
        if len(self._known) > _MOST_REMEMBERED:
            self._known.popitem(last=False)
        return bucket
