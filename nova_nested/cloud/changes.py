"""Following many of Neutron's resources at a cost that grows with their changes, not their number.

Neutron lists what has changed, but not what was deleted. So a few are also read in turn.
"""

import datetime
import time
from collections.abc import Collection, Iterable
from typing import Generic, TypeVar

from nova_nested.cloud import neutron, rest
from nova_nested.db import records

T = TypeVar("T", bound=neutron.Resource)

# No more than this are simply all read each time, which is one call.
FEW = 60
_TURN_SECONDS = 30
# Covers clocks that disagree, and a change that commits after its timestamp.
_OVERLAP = datetime.timedelta(seconds=10)


class Unsupported(Exception):
    """Neutron has yet to be restarted with this release of our driver. Read everything."""


class Feed(Generic[T]):
    """A feed of the cloud's resources of one kind that have changed."""

    def __init__(self, cloud: rest.Cloud, kind: type[T]) -> None:
        self._cloud, self._kind = cloud, kind
        self._since = records.now()
        self._handled: dict[str, T] = {}
        self._read: dict[str, T] = {}

    def read(self) -> list[T]:
        """Read the changes. They come again until `advance`, so that a failure loses none."""
        since = f"{self._since - _OVERLAP:%Y-%m-%dT%H:%M:%SZ}"
        try:
            self._read = neutron.search(self._cloud, self._kind, {"changed_since": since})
        except rest.BadRequest:
            raise Unsupported from None
        return [each for key, each in self._read.items() if self._handled.get(key) != each]

    def advance(self, to: datetime.datetime) -> None:
        """Note that all that changed before `to` has been dealt with, from here or otherwise."""
        self._since, self._handled, self._read = to, self._read, {}


class Rotation:
    """Hands out a few keys at a time, and in the end each."""

    def __init__(self) -> None:
        self._last, self._taken_at = "", time.monotonic()

    def take(self, keys: Collection[str]) -> Iterable[str]:
        if len(keys) <= FEW:
            return keys
        if time.monotonic() - self._taken_at < _TURN_SECONDS:
            return ()
        taken = sorted(keys, key=lambda each: (each <= self._last, each))[:FEW]
        self._last, self._taken_at = taken[-1], time.monotonic()
        return taken
