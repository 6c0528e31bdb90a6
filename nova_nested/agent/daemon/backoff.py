"""How long to wait before connecting again."""

import random

_SHORTEST, _LONGEST = 0.5, 8.0
_STABLE_SECONDS = 10


class Backoff:
    """The growing waits between attempts."""

    def __init__(self) -> None:
        self._wait = _SHORTEST

    def after(self, link_lasted: float) -> float:
        self._wait = _SHORTEST if link_lasted > _STABLE_SECONDS else min(self._wait * 2, _LONGEST)
        # Hosts that lost the gateway together must not all return together.
        return self._wait * random.uniform(0.5, 1)
