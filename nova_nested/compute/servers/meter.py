"""Asking hosts what their servers use. Nothing is asked until a user looks."""

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent import futures

from nova_nested.common.worker_rpc import Reading
from nova_nested.compute.host.context import HostContext
from nova_nested.protocol import messages
from nova_nested.sandbox import usage
from nova_nested.sandbox.conversation import Result

_FRESH_SECONDS = 5
# A thread of the API waits for this long, and only once for a host that never answers.
_PATIENCE = 3


class Meter:
    """One host's last answer, which all who look meanwhile share."""

    def __init__(self, host: HostContext) -> None:
        self._host = host
        self._lock = threading.Lock()
        self._answer: futures.Future[Result] | None = None
        self._asked_at = float("-inf")

    def ask(self) -> None:
        channel = self._host.link.connection.channel
        with self._lock:
            is_pending = self._answer is not None and not self._answer.done()
            if is_pending or time.monotonic() - self._asked_at < _FRESH_SECONDS:
                return
            self._answer = None
            if channel:
                has_roots = self._host.record.has(messages.Capability.ROOT_USAGE)
                self._answer = channel.call(messages.MeasureAll(has_roots))
                self._asked_at = time.monotonic()

    def read(self, server_ids: Sequence[str]) -> dict[str, Reading]:
        answer, result = self._answer, None
        if answer:
            futures.wait([answer], max(self._asked_at + _PATIENCE - time.monotonic(), 0))
            result = answer.result() if answer.done() and not answer.exception() else None
        return usage.readings(server_ids, result, self._host.link.report)


def read_all(wanted: Mapping[Meter, Sequence[str]]) -> dict[str, Reading]:
    """Measure on all the hosts at once, so that the slowest alone sets the time."""
    for meter in wanted:
        meter.ask()
    return {key: each for meter, ids in wanted.items() for key, each in meter.read(ids).items()}
