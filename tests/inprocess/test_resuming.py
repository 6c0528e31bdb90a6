"""A moved disk, a snapshot or an image whose stream is cut goes on where it stopped."""

import gzip
import random
import types

import pytest

from nova_nested.compute.host import resuming
from nova_nested.protocol import extents, messages

MIB = 2**20
# It takes four extents, and three under gzip.
CONTENT = random.Random(0).randbytes(2 * MIB).hex()


def cut_streams(monkeypatch, *limits):
    """Cut the next streams after these numbers of bytes. Return the starts of all streams."""
    starts, left = [], list(limits)

    def send(file, stream, start, real=extents.send):
        parts = []
        starts.append(start)
        real(file, types.SimpleNamespace(sendall=lambda data: parts.append(bytes(data))), start)
        stream.sendall(b"".join(parts)[: left.pop(0) if left else None])

    monkeypatch.setattr(extents, "send", send)
    return starts


def assert_is_on(world, host, status):
    server = world.resident
    assert (world.status(server), world.host_of(server)) == (status, host), world.errors(server)
    assert host.disks(server) == {"servers": CONTENT}
    assert list((world.second.config.state_dir / "incoming").iterdir()) == []


@pytest.fixture
def world(world):
    world.write(world.resident, CONTENT)
    return world


def test_a_moved_disk_goes_on_from_where_each_stream_was_cut(world, monkeypatch):
    starts = cut_streams(monkeypatch, MIB + 999, 10, 2 * MIB + 999)

    world.act(world.resident, "migrate")

    assert starts == [0, MIB, MIB, 3 * MIB]
    assert_is_on(world, world.second, "VERIFY_RESIZE")


def test_a_snapshot_goes_on_from_where_it_was_cut(world, monkeypatch):
    starts = cut_streams(monkeypatch, MIB + 999)

    world.act(world.resident, "createImage", {"name": "copy"})

    assert starts == [0, MIB]
    assert gzip.decompress([*world.services.glance.data.values()][-1]).decode() == CONTENT


@pytest.mark.parametrize("fruitless", [0, len(resuming.PAUSES)], ids=["at once", "next create"])
def test_an_image_goes_on_from_where_it_was_cut(world, monkeypatch, fruitless):
    glance = world.services.glance
    glance.data[glance.container] = gzip.compress(CONTENT.encode())
    starts = cut_streams(monkeypatch, MIB + 999, *[10] * fruitless)

    for _ in range(2 if fruitless else 1):
        server = world.request_server(on=world.second)
        world.run()

    assert starts == [0, *[MIB] * (fruitless + 1)]
    assert world.second.disks(server) == {"servers": CONTENT}


def test_a_move_waits_for_the_links_that_were_cut_with_its_stream(world, monkeypatch):
    starts, link = cut_streams(monkeypatch, MIB + 999), world.session(world.second).host.link
    missed = []

    def lose_link(request):
        del world.second.tricks[messages.ReceiveImage]
        answer = world.second.answer(request)
        world.second.disconnect()
        return answer

    def come_back_slowly(request, *more, real=link.submit):
        if not world.second.channel.is_open:
            missed.append(request)
            if len(missed) == 3:
                world.reconnect(world.second)
        return real(request, *more)

    world.second.tricks[messages.ReceiveImage] = lose_link
    monkeypatch.setattr(link, "submit", come_back_slowly)

    world.act(world.resident, "migrate")

    assert (starts, len(missed)) == ([0, MIB], 3)
    assert_is_on(world, world.second, "VERIFY_RESIZE")


def test_a_destination_whose_agent_has_restarted_gets_the_whole_disk_again(world, monkeypatch):
    starts = cut_streams(monkeypatch, MIB + 999)
    host = world.second
    host.before(messages.ReceiveImage, lambda: host.before(messages.ResumeImage, host.start_agent))

    world.act(world.resident, "migrate")

    assert starts == [0, 0]
    assert_is_on(world, world.second, "VERIFY_RESIZE")


def test_a_move_that_gets_no_further_is_given_up(world, monkeypatch):
    starts = cut_streams(monkeypatch, MIB + 999, *[10] * 99)

    world.act(world.resident, "migrate")

    assert len(starts) == 1 + len(resuming.PAUSES)
    assert "its stream was cut" in world.errors(world.resident)
    assert_is_on(world, world.first, "ACTIVE")


def test_a_host_that_claims_progress_for_ever_runs_out_of_time(world):
    def claim_more(request):
        world.clock.skipped += 60
        return messages.ImageWanted(len(world.second.asked(messages.ResumeImage)) * 512)

    cut = messages.Failure(messages.Cause.TRANSFER_CUT, "it was cut")
    world.second.tricks |= {messages.ResumeImage: claim_more, messages.ReceiveImage: lambda _: cut}

    world.act(world.resident, "migrate")

    assert 2 < len(world.second.asked(messages.ReceiveImage)) < 12
    assert_is_on(world, world.first, "ACTIVE")


@pytest.mark.parametrize("older", ["first", "second"])
def test_an_older_agent_gets_the_one_stream_that_it_knows(world, monkeypatch, older):
    getattr(world, older).describe_as(capabilities=(*messages.BASE_CAPABILITIES, "streams"))
    world.converge()
    starts = cut_streams(monkeypatch)

    world.act(world.resident, "migrate")

    assert starts == [None]
    assert world.second.asked(messages.ResumeImage) == []
    assert_is_on(world, world.second, "VERIFY_RESIZE")
