import asyncio
import contextlib
import socket
import time
from concurrent import futures

import pytest
from openstack import exceptions
from websockets.exceptions import ConnectionClosed, InvalidMessage, InvalidStatus

from nova_nested.lab import layout
from nova_nested.protocol import frames, messages, wire
from tests.functional.harness import until
from tests.functional.hostile.rogue import an_address, run, stall

GATEWAY = (layout.GATEWAY_ADDRESS, layout.GATEWAY_PORT)
NO_LIMITS = (
    "nova_nested.common.token_bucket:TokenBuckets.__getitem__=lambda *_: TokenBucket(1, 1000)"
)
NO_METER = "nova_nested.gateway.connection_limits:MeteredSocket.charge=lambda *_: True"

OFFENCES = {
    "garbage": [b"\xc1"],
    "deeply nested": [b"\x91" * 200_000],
    "huge": [bytes(wire.MAX_FROM_HOST_BYTES + 1)],
    "an answer to nothing": [wire.encode(frames.Answer(9999, messages.Done()))],
    "a request for an image": [
        wire.encode(frames.Call(0, messages.BeginImage(messages.Image("any", "raw"))))
    ],
    "a flood of news": [wire.encode(frames.Changed())] * 50,
    "a flood of fragments": [[b"x"] * 400],
}


def offend(rogue, frames):
    async def send():
        with contextlib.suppress(ConnectionClosed):
            for frame in frames:
                await rogue.gateway.send(frame)

    run(send())
    rogue.closed_with()


def is_cut(connection, seconds):
    connection.settimeout(seconds)
    try:
        return not connection.recv(1)
    except (TimeoutError, BlockingIOError):
        return False
    except OSError:
        return True


@pytest.mark.guard("gateway", NO_LIMITS)
def test_an_address_that_keeps_knocking_gets_no_handshake_while_others_do(make_rogue):
    rogue = make_rogue(connect=False)
    for _ in range(250):
        socket.create_connection(GATEWAY, source_address=(rogue.source, 0)).close()

    with pytest.raises((OSError, InvalidMessage)):
        for _ in range(20):
            run(wire.hang_up(run(rogue.dial(wire.AUTHORITIES_PATH))))
    rogue.source = an_address()
    assert "CERTIFICATE" in run(run(rogue.dial(wire.AUTHORITIES_PATH)).recv())


@pytest.mark.guard("gateway", NO_METER)
def test_a_stranger_who_drips_bytes_is_cut_off(cloud):
    with socket.create_connection(GATEWAY, source_address=(an_address(), 0)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection.send(b"\x16\x03\x01\x3f\xff")
        with pytest.raises(OSError):
            for _ in range(1000):
                connection.send(b"\x01")
                time.sleep(0.003)


@pytest.mark.guard("gateway", "nova_nested.gateway.peer:HANDSHAKE_SECONDS=600")
@pytest.mark.slow
def test_a_stranger_who_says_nothing_is_cut_off(make_rogue):
    with socket.create_connection(GATEWAY, source_address=(an_address(), 0)) as silent:
        rogue = make_rogue(connect=False)
        rogue.gateway = run(rogue.dial(wire.JOIN_PATH))

        assert is_cut(silent, 30)
        assert rogue.closed_with(30)


@pytest.mark.guard("gateway", NO_LIMITS)
def test_a_host_that_reconnects_in_a_loop_is_turned_away_at_the_gateway(make_rogue):
    rogue = make_rogue(connect=False)

    with pytest.raises(InvalidStatus, match="429"):
        for _ in range(40):
            rogue.source = an_address()
            run(wire.hang_up(run(rogue.dial(wire.LINK_PATH))))


@pytest.mark.guard("gateway", NO_METER)
def test_a_flood_of_pings_ends_the_link(rogue):
    async def flood():
        masked_ping = b"\x89\x80\0\0\0\0"
        rogue.gateway.transport.write(masked_ping * 5000)

    run(flood())

    assert rogue.closed_with()


@pytest.mark.guard(
    "compute", "nova_nested.sandbox.conversation:Conversation._count_change=lambda _: None"
)
def test_a_flood_of_news_ends_the_link(rogue):
    offend(rogue, OFFENCES["a flood of news"])

    assert rogue.gateway.close_code == wire.Close.BROKEN_PROTOCOL


@pytest.mark.guard("gateway", "nova_nested.gateway.relay:_as_bytes=lambda frame: frame")
def test_a_host_cannot_speak_as_the_gateway(rogue):
    offend(rogue, [wire.HEARD])

    assert rogue.gateway.close_code == wire.Close.BROKEN_PROTOCOL


@pytest.mark.guard("compute", "nova_nested.db.offences:record=lambda *_: None")
@pytest.mark.slow
def test_a_host_that_keeps_breaking_the_protocol_is_quarantined(cloud, make, rogue):
    server = make.running(rogue.zone)
    ours = cloud.admin.nested_compute
    cloud.notifications()
    offences = list(OFFENCES.values())

    for run_of_five in (offences[:5], offences[-5:]):
        for sent in run_of_five:
            assert not cloud.host(rogue.host).quarantined
            offend(rogue, sent)
            rogue.connect()
        host = cloud.host_with(rogue.host, "ERROR", "Quarantined", seconds=15)
        assert rogue.closed_with() == wire.Close.QUARANTINED
        rogue.connect()
        assert rogue.closed_with() == wire.Close.QUARANTINED
        assert "broke the protocol 5 times, last with: " in host.conditions[-1]["message"]
        assert cloud.server(server).status == "ACTIVE"
        with pytest.raises(exceptions.ForbiddenException):
            cloud.owner.nested_compute.update_host(cloud.host(host), quarantined=False)
        ours.update_host(host, quarantined=False)
        rogue.connect()
        cloud.host_with(host, "READY")

    audit = [n for n in cloud.notifications() if n["event_type"] == "nested.host.quarantine"]
    assert [each["payload"]["id"] for each in audit] == [host.id] * 2
    assert "a flood of data that was not asked for" in audit[1]["payload"]["quarantine"]


@pytest.mark.guard("compute", "nova_nested.sandbox.rate_limit:RateLimit.delay=lambda *_: 0")
@pytest.mark.slow
def test_a_host_that_keeps_changing_its_size_has_to_wait(cloud, rogue):
    async def grow(request):
        rogue.size = messages.Size(rogue.size.vcpus + 1, 4096, 100)
        await rogue.gateway.send(wire.encode(frames.Changed()))

    rogue.tricks[messages.Describe] = grow
    rogue.announce_change()

    until(lambda: rogue.size.vcpus >= 64 + 16)

    assert 64 < cloud.host(rogue.host).capacity["vcpus"] / 4 <= 64 + 10
    assert rogue.gateway.close_code is None


@pytest.mark.guard(
    "compute",
    "nova_nested.compute.nova_compat.releases:LongTasks="
    "lambda _, shared=LongTasks(executor.Executor(10)): shared",
)
@pytest.mark.slow
def test_stalled_builds_hold_up_no_other_host(cloud, make, make_rogue, rogue):
    honest, relent = make_rogue(), asyncio.Event()

    async def dawdle(request):
        await relent.wait()

    async def give_way():
        relent.set()

    rogue.tricks[messages.CreateServer] = dawdle
    # One more than Nova has threads for builds.
    stalled = [make.request_server(rogue.zone, networks="none") for _ in range(11)]
    try:
        until(lambda: len(rogue.asked(messages.CreateServer)) >= 4)
        cloud.settled(make.request_server(honest.zone), "ACTIVE", seconds=30)
        assert {cloud.server(each).status for each in stalled} == {"BUILD"}
    finally:
        run(give_way())
        for each in stalled:
            cloud.admin.compute.delete_server(each)


@pytest.mark.guard("compute", "nova_nested.compute.host.link:Link.ask_briefly=Link.ask")
@pytest.mark.slow
def test_a_stalled_console_holds_one_thread_of_nova_api(cloud, make, rogue):
    server = make.running(rogue.zone)
    rogue.tricks[messages.ReadConsole] = stall

    with futures.ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(cloud.console, server) for _ in range(4)]
        done, _ = futures.wait(readers, 20)
        rogue.disconnect()

    assert len(rogue.asked(messages.ReadConsole)) == 1
    assert sum("is busy with an earlier request" in str(each.exception()) for each in done) == 3
