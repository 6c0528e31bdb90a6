import itertools
import types

import pytest

from nova_nested.compute.host.connection import Connection, Event, State
from nova_nested.protocol import wire


def a_channel():
    made = types.SimpleNamespace(is_open=True)
    made.close = lambda *_: setattr(made, "is_open", False)
    return made


def after(events):
    connection = Connection("host")
    for event in events:
        if event is Event.ATTACHED:
            connection.attach(a_channel())
        elif event is Event.LOST:
            connection.close(wire.Close.TRY_AGAIN, "")
        elif event is Event.REFUSED:
            connection.refuse(wire.Close.QUARANTINED, "")
        else:
            connection.fire(event, connection.channel)
    return connection


@pytest.mark.parametrize(
    ("events", "state"),
    [
        ("ATTACHED SERVED", "CONNECTED"),
        ("ATTACHED SERVED FELL_QUIET HEARD", "RETURNING"),
        ("ATTACHED SERVED FELL_QUIET HEARD SERVED", "CONNECTED"),
        ("ATTACHED FELL_QUIET SERVED", "QUIET"),
        ("ATTACHED FELL_QUIET HEARD", "CONNECTING"),
        ("ATTACHED SERVED FELL_QUIET WITHDRAWN HEARD", "CONNECTING"),
        ("ATTACHED LOST SERVED", "DISCONNECTED"),
        ("ATTACHED REFUSED LOST", "REFUSED"),
        ("REFUSED ATTACHED", "CONNECTING"),
    ],
)
def test_events_lead_to(events, state):
    assert after(Event[each] for each in events.split()).state is State[state]


def test_whatever_happens_a_host_is_connected_only_once_it_is_served_on_an_open_channel():
    for events in itertools.product(Event, repeat=4):
        state, channel = after(events).look()

        assert (channel is None) == (state in (State.DISCONNECTED, State.REFUSED))
        if state is State.CONNECTED:
            assert [each for each in events if each is not Event.HEARD][-1] is Event.SERVED


def test_a_replaced_channel_is_closed_and_its_events_change_nothing():
    connection = after([Event.ATTACHED])
    old = connection.channel

    connection.attach(a_channel())
    connection.fire(Event.SERVED, old)

    assert (old.is_open, connection.state) == (False, State.CONNECTING)
