"""How much work a host may cause the conductor, Placement and the controller, which all share."""

import enum

from nova_nested.common.token_bucket import TokenBucket

_PER_SECOND, _BURST = 0.5, 240


class Work(enum.IntEnum):
    """What a host can cause, by its cost."""

    LOOK_AT_SERVERS = 1
    RESTORE_RECORD = 4
    # A new connection, a new size, or a stopped server that runs again.
    NEWS = 30


class RateLimit:
    """One host's allowance."""

    def __init__(self) -> None:
        self._bucket = TokenBucket(_PER_SECOND, _BURST)

    def delay(self, work: Work) -> float:
        """Zero if the work may be done now, which is then paid for. Otherwise seconds to wait."""
        return 0 if self._bucket.spend(work) else max(self._bucket.seconds_until(work), 0.01)

    def allows(self, work: Work) -> bool:
        return not self.delay(work)
