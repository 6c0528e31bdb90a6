"""Asking things of one host, across the connections that come and go."""

import threading
from collections.abc import Iterable
from concurrent import futures
from typing import TypeVar

import tenacity
from oslo_log import log

from nova_nested.compute.exceptions import ChannelClosed, HostFailed, HostUnreachable
from nova_nested.compute.host.connection import Connection
from nova_nested.protocol import messages
from nova_nested.protocol.requests import Request
from nova_nested.sandbox.conversation import Result
from nova_nested.sandbox.host_report import HostReport

LOG = log.getLogger(__name__)

T = TypeVar("T", bound=Result)

# How long a request waits for an agent that is restarting or reconnecting.
_PATIENCE = 10
_ATTEMPTS = 3
_BRIEF_QUEUE_SECONDS, _BRIEF_SECONDS = 2, 5


class Link:
    """Requests to one host and their answers, and the host's last report."""

    def __init__(self, name: str, timeout: float) -> None:
        self.connection = Connection(name)
        self.report = HostReport()
        self._name, self._timeout = name, timeout
        self._describing = threading.Lock()
        self._brief_turn = threading.Lock()

    def refresh(self) -> HostReport:
        """Fetch a report, one at a time, so that an older one never overwrites a newer."""
        with self._describing:
            self.report = self.ask(messages.Describe(), HostReport)
            return self.report

    def tell(self, request: Request, extra_time: float = 0) -> None:
        self.ask(request, messages.Done, extra_time=extra_time)

    def ask(self, request: Request, *expected: type[T], extra_time: float = 0) -> T:
        """Ask the host, again after a lost connection: every request is safe to repeat."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(ChannelClosed),
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
        )
        try:
            return retrying(
                lambda: self.collect(self.submit(request), *expected, extra_time=extra_time)
            )
        except tenacity.RetryError:
            raise HostUnreachable(why="keeps losing its connection") from None

    def tell_once(self, request: Request, extra_time: float = 0) -> None:
        """Send a request without retrying, since its ticket is good for one try."""
        self._collect_or_give_up(self.submit(request), [messages.Done], extra_time)

    def ask_once(self, request: Request, *expected: type[T]) -> T:
        """Ask as `tell_once` tells."""
        return self._collect_or_give_up(self.submit(request), expected, 0)

    def ask_briefly(self, request: Request, expected: type[T]) -> T:
        """Ask with a short timeout, so that a slow host can hold few threads of nova-api."""
        if not self._brief_turn.acquire(timeout=_BRIEF_QUEUE_SECONDS):
            raise HostUnreachable(why="is busy with an earlier request")
        try:
            answer = self.submit(request, patience=0)
            return self._collect_or_give_up(answer, [expected], _BRIEF_SECONDS - self._timeout)
        finally:
            self._brief_turn.release()

    def submit(self, request: Request, patience: float = _PATIENCE) -> futures.Future[Result]:
        channel = self.connection.wait_for_channel(patience)
        if channel is None:
            raise HostUnreachable(why="is not connected")
        LOG.debug("Sending %s to %s", type(request).__name__, self._name)
        return channel.call(request)

    def collect(
        self, answer: futures.Future[Result], *expected: type[T], extra_time: float = 0
    ) -> T:
        try:
            result = answer.result(self._timeout + extra_time)
        except TimeoutError:
            raise HostUnreachable(why="did not answer in time") from None
        LOG.debug("%s answered %s", self._name, type(result).__name__)
        if isinstance(result, messages.Failure):
            raise HostFailed(result)
        if not isinstance(result, expected):
            if channel := self.connection.channel:
                channel.reject("an answer of the wrong kind")
            raise HostUnreachable(why="gave an answer of the wrong kind")
        return result

    def _collect_or_give_up(
        self, answer: futures.Future[Result], expected: Iterable[type[T]], extra_time: float
    ) -> T:
        try:
            return self.collect(answer, *expected, extra_time=extra_time)
        except ChannelClosed:
            raise HostUnreachable(why="lost its connection") from None
