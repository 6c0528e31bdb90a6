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
        self.report: messages.Report | None = None

    @property
    def channel(self) -> channels.Channel | None:
        channel = self._channel
        return channel if channel and channel.is_open else None

    def attach(self, channel: channels.Channel) -> None:
        with self._attached:
            self.close(wire.Close.REPLACED, "another connection has this host's identity")
            self._channel = channel
            self._attached.notify_all()

    def close(self, code: wire.Close, reason: str) -> None:
        if channel := self.channel:
            channel.close(code, reason)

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

    def submit(self, request: messages.Request) -> futures.Future[messages.Result]:
        with self._attached:
            channel = self._attached.wait_for(lambda: self.channel, _PATIENCE)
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
            self.close(wire.Close.BROKEN_PROTOCOL, "an answer of the wrong kind")
            raise HostUnreachable(why="gave an answer of the wrong kind")
        return result
