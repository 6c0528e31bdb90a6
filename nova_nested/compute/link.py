"""Asking things of one host, across the connections that come and go."""

import threading
from concurrent import futures
from typing import TypeVar

from nova import exception

from nova_nested.compute import channel as channels
from nova_nested.protocol import messages, wire
from nova_nested.sandbox import text

T = TypeVar("T", bound=messages.Message)

# How long a request waits for an agent that is restarting or reconnecting.
_PATIENCE = 10
_ATTEMPTS = 3
_BRIEF_QUEUE_SECONDS, _BRIEF_SECONDS = 2, 5


class HostUnreachable(exception.NovaException):
    msg_fmt = "The delegated host %(why)s. Run 'nova-nested-agent status' on it."


class HostFailed(exception.NovaException):
    msg_fmt = "The delegated host says: %(words)s"

    def __init__(self, failure: messages.Failure) -> None:
        self.cause = failure.cause
        self.words = text.clean(failure.message)
        super().__init__(words=self.words)


class Link:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._attached = threading.Condition()
        self._channel: channels.Channel | None = None
        self._describing = threading.Lock()
        self._brief_turn = threading.Lock()
        self._is_barred = False
        self.report: messages.Report | None = None

    @property
    def channel(self) -> channels.Channel | None:
        channel = self._channel
        return channel if channel and channel.is_open else None

    def attach(self, channel: channels.Channel) -> None:
        with self._attached:
            self.close(wire.Close.REPLACED, "another connection has this host's identity")
            self._channel, self._is_barred = channel, False
            self._attached.notify_all()

    def close(self, code: wire.Close, reason: str) -> None:
        if channel := self.channel:
            channel.close(code, reason)

    def bar(self, code: wire.Close, reason: str) -> None:
        """Close, and let no request wait for the host's return."""
        with self._attached:
            self._is_barred = True
            self.close(code, reason)
            self._attached.notify_all()

    def refresh(self) -> messages.Report:
        """One at a time, so that an older report never overwrites a newer."""
        with self._describing:
            self.report = self.ask(messages.Describe(), messages.Report)
            return self.report

    def tell(self, request: messages.Request, extra_time: float = 0) -> None:
        self.ask(request, messages.Done, extra_time=extra_time)

    def ask(self, request: messages.Request, *expected: type[T], extra_time: float = 0) -> T:
        """Every request is safe to repeat, so one that a lost connection cut short is."""
        for _ in range(_ATTEMPTS):
            try:
                return self.collect(self.submit(request), *expected, extra_time=extra_time)
            except channels.ChannelClosed:
                continue
        raise HostUnreachable(why="keeps losing its connection")

    def ask_briefly(self, request: messages.Request, expected: type[T]) -> T:
        """For what a thread of nova-api waits on, so that a slow host can hold few of them."""
        if not self._brief_turn.acquire(timeout=_BRIEF_QUEUE_SECONDS):
            raise HostUnreachable(why="is busy with an earlier request")
        try:
            answer = self.submit(request, patience=0)
            return self.collect(answer, expected, extra_time=_BRIEF_SECONDS - self._timeout)
        except channels.ChannelClosed:
            raise HostUnreachable(why="lost its connection") from None
        finally:
            self._brief_turn.release()

    def submit(
        self, request: messages.Request, patience: float = _PATIENCE
    ) -> futures.Future[messages.Result]:
        with self._attached:
            self._attached.wait_for(lambda: self.channel or self._is_barred, patience)
            channel = self.channel
        if channel is None:
            raise HostUnreachable(why="is not connected")
        return channel.call(request)

    def collect(
        self, answer: futures.Future[messages.Result], *expected: type[T], extra_time: float = 0
    ) -> T:
        try:
            result = answer.result(self._timeout + extra_time)
        except TimeoutError:
            raise HostUnreachable(why="did not answer in time") from None
        if isinstance(result, messages.Failure):
            raise HostFailed(result)
        if not isinstance(result, expected):
            if channel := self.channel:
                channel.reject("an answer of the wrong kind")
            raise HostUnreachable(why="gave an answer of the wrong kind")
        return result
