"""A host's connection, as its owner and Nova see it."""

from nova_nested.compute.host.connection import Event, State
from nova_nested.protocol import messages


def test_a_quiet_host_gets_no_servers_until_it_is_heard_again(world):
    session = world.session(world.first)

    session.connection.fire(Event.FELL_QUIET, world.first.channel)
    session.presence.check()
    world.converge()
    assert "Disconnected" in world.conditions(world.first)
    assert world.host_of(world.server()) is world.second

    session.connection.fire(Event.HEARD, world.first.channel)
    world.converge()
    assert (session.connection.state, world.conditions(world.first)) == (State.CONNECTED, {})


def test_a_request_that_a_lost_connection_cuts_short_is_made_again(world):
    def reconnect(old=world.first.channel):
        world.first.channel = type(old)(world.first, old.streams)
        world.worker.attach(world.first.channel)

    world.first.before(messages.StopServer, reconnect)

    world.act(world.resident, "os-stop")

    assert world.status(world.resident) == "SHUTOFF"
    assert len(world.first.asked(messages.StopServer)) == 2


def test_an_answer_of_the_wrong_kind_ends_the_link(world):
    world.first.tricks[messages.PauseServer] = lambda _: messages.ImageWanted()

    world.act(world.resident, "pause")

    assert (world.first.channel.is_open, world.first.channel.offence) == (
        False,
        "an answer of the wrong kind",
    )
    assert "an answer of the wrong kind" in world.errors(world.resident)


def test_a_host_that_keeps_reconnecting_has_to_wait_and_is_served_later(world):
    for _ in range(10):
        world.first.disconnect()
        world.run()
    assert world.session(world.first).connection.state is State.CONNECTING

    world.run(61)
    assert world.session(world.first).connection.state is State.CONNECTED


def test_a_request_can_be_followed_in_the_debug_log(world, caplog):
    with caplog.at_level("DEBUG", "nova_nested"):
        world.act(world.resident, "pause")

    for step in ("got the message pause_instance", "Sending PauseServer", "answered Done"):
        assert step in caplog.text
