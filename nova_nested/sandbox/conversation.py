"""What a host may say on its link, and when. No I/O."""

import itertools

from nova_nested.protocol import frames, messages, wire
from nova_nested.protocol.report import Report
from nova_nested.protocol.requests import Request
from nova_nested.sandbox.host_report import HostReport

MOST_UNANSWERED = 256

# An answer, as the worker gets it.
Result = messages.Message | HostReport


class Conversation:
    """One connection's rules: an Answer for each Call, and a Changed for each Describe."""

    def __init__(self) -> None:
        self._ids = itertools.count()
        self._unanswered: set[int] = set()
        self._changes_allowed = 0

    def call(self, request: Request, request_id: str | None) -> frames.Call:
        call = frames.Call(next(self._ids), request, request_id)
        self._unanswered.add(call.id)
        if isinstance(request, messages.Describe):
            # One more may already be on its way, from before this Describe.
            self._changes_allowed = min(self._changes_allowed + 1, 2)
        return call

    def hear(self, frame: bytes) -> tuple[int, Result] | None:
        """The ID of a call and its result, or None for news. Raises ProtocolError."""
        message = wire.FROM_HOST.read(frame)
        if isinstance(message, frames.Changed):
            self._count_change()
            return None
        if message.id not in self._unanswered:
            raise wire.ProtocolError("an answer to no call")
        self._unanswered.remove(message.id)
        result = message.result
        return message.id, HostReport(result) if isinstance(result, Report) else result

    def _count_change(self) -> None:
        self._changes_allowed -= 1
        if self._changes_allowed < 0:
            raise wire.ProtocolError("a change announced twice")
