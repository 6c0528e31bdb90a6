"""Whether a host is connected: one state machine, which everything else asks."""

import enum
import threading
import time

from oslo_log import log

from nova_nested.compute.host.channel import Channel
from nova_nested.protocol import wire

LOG = log.getLogger(__name__)


class State(enum.Enum):
    """The state of a host's connection."""

    # Requests wait a little for the agent's return.
    DISCONNECTED = enum.auto()
    # The worker has hung up, and requests fail at once.
    REFUSED = enum.auto()
    # There is a channel, on which the session has yet to set the host up.
    CONNECTING = enum.auto()
    # As CONNECTING, and the gateway does not hear from the host.
    STALLED = enum.auto()
    # The one state in which a host gets new servers.
    CONNECTED = enum.auto()
    # The gateway does not hear from the host. Work that is under way goes on.
    QUIET = enum.auto()
    # It is heard again, which the session has yet to confirm.
    RETURNING = enum.auto()


class Event(enum.Enum):
    """What changes that state."""

    ATTACHED = enum.auto()
    SERVED = enum.auto()
    FELL_QUIET = enum.auto()
    HEARD = enum.auto()
    # The session has failed or is ending, and the host would have to be set up again.
    WITHDRAWN = enum.auto()
    LOST = enum.auto()
    REFUSED = enum.auto()


_HEARD = (State.CONNECTING, State.CONNECTED, State.RETURNING)
_UNHEARD = (State.STALLED, State.QUIET)

# An event leaves any state that is not listed for it as it is.
TRANSITIONS: dict[Event, dict[State, State]] = {
    Event.ATTACHED: dict.fromkeys(State, State.CONNECTING),
    Event.SERVED: dict.fromkeys(_HEARD, State.CONNECTED) | {State.STALLED: State.QUIET},
    Event.FELL_QUIET: dict.fromkeys(_HEARD, State.QUIET) | {State.CONNECTING: State.STALLED},
    Event.HEARD: {State.STALLED: State.CONNECTING, State.QUIET: State.RETURNING},
    Event.WITHDRAWN: dict.fromkeys(_HEARD, State.CONNECTING) | {State.QUIET: State.STALLED},
    Event.LOST: dict.fromkeys((*_HEARD, *_UNHEARD), State.DISCONNECTED),
    Event.REFUSED: dict.fromkeys(State, State.REFUSED),
}


class Connection:
    """One host's state, and its channel while it has one. Any thread may call."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._changed = threading.Condition()
        self._state = State.DISCONNECTED
        self._channel: Channel | None = None
        self._lost_at = time.monotonic()

    @property
    def state(self) -> State:
        return self.look()[0]

    @property
    def channel(self) -> Channel | None:
        return self.look()[1]

    @property
    def is_heard(self) -> bool:
        return self.state in _HEARD

    @property
    def seconds_lost(self) -> float:
        return 0 if self.channel else time.monotonic() - self._lost_at

    def look(self) -> tuple[State, Channel | None]:
        with self._changed:
            if self._channel and not self._channel.is_open:
                self._move(Event.LOST, None)
            return self._state, self._channel

    def attach(self, channel: Channel) -> None:
        with self._changed:
            self.close(wire.Close.REPLACED, "another connection has this host's identity")
            self._move(Event.ATTACHED, channel)

    def fire(self, event: Event, channel: Channel | None) -> None:
        """What happens to a channel that has been replaced or lost changes nothing."""
        with self._changed:
            if channel is self.channel:
                self._move(event, channel)

    def close(self, code: wire.Close, reason: str) -> None:
        if channel := self.channel:
            channel.close(code, reason)

    def refuse(self, code: wire.Close, reason: str) -> None:
        with self._changed:
            self.close(code, reason)
            self._move(Event.REFUSED, None)

    def wait_for_channel(self, seconds: float) -> Channel | None:
        with self._changed:
            self._changed.wait_for(lambda: self.state is not State.DISCONNECTED, seconds)
            return self._channel

    def _move(self, event: Event, channel: Channel | None) -> None:
        before, self._state = self._state, TRANSITIONS[event].get(self._state, self._state)
        if self._channel and not channel:
            LOG.info("%s is disconnected", self._name)
            self._lost_at = time.monotonic()
        self._channel = channel
        if self._state is not before:
            LOG.debug("%s: %s to %s, by %s", self._name, before.name, self._state.name, event.name)
            self._changed.notify_all()
