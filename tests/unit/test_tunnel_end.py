"""Datagram sockets stand for taps here."""

import contextlib
import os
import socket
import struct
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nova_nested.protocol import tunnel_frames
from nova_nested.protocol.tunnel_frames import HEADER, MAX_BODY_BYTES, Kind
from nova_nested.tunnel import tunnel_end

OWN, OTHER, FOREIGN = (bytes([number]) * 16 for number in (1, 2, 3))


class Bench(contextlib.ExitStack):
    def __init__(self, *limit):
        super().__init__()
        with socket.create_server(("127.0.0.1", 0)) as listening:
            self.peer = self.enter_context(socket.create_connection(listening.getsockname()))
            stream = self.enter_context(listening.accept()[0])
        self.end, self.guests = tunnel_end.TunnelEnd(stream, lambda *_: None, *limit), {}
        self.end.step(0)
        assert self.peer.recv(100) == HEADER.pack(Kind.PING, b"", 0)
        for port in (OWN, OTHER):
            guest, tap = socket.socketpair(type=socket.SOCK_SEQPACKET)
            guest.setblocking(False)
            self.guests[port] = self.enter_context(guest)
            self.end.add(port, fake := tap.detach())
            os.set_blocking(fake, False)
            self.callback(self.end.remove, port)

    def delivered(self, port):
        found = []
        with contextlib.suppress(BlockingIOError):
            while True:
                found.append(self.guests[port].recv(MAX_BODY_BYTES))
        return found

    def feed(self, data):
        wanted = self.end.counts.received_bytes + len(data)
        self.peer.sendall(data)
        while self.end.counts.received_bytes < wanted:
            self.end.step(1)

    def sent(self):
        self.end.step(1)
        with self.peer.makefile("rb", buffering=0) as file:
            data, count = b"", self.end.counts.sent_bytes
            self.end.counts.sent_bytes = 0
            while len(data) < count:
                data += file.read(count - len(data))
        found = []
        while data:
            _, port, length = HEADER.unpack_from(data)
            found.append((port, data[HEADER.size :][:length]))
            data = data[HEADER.size + length :]
        return found


def frame(size, kind=0, segment=0):
    return (
        struct.pack("<xBxxH4x", kind, segment)
        + bytes(range(256)) * (size // 256)
        + bytes(size % 256)
    )


def framed(port, body):
    return HEADER.pack(Kind.FRAME, port, len(body)) + body


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from([OWN, OTHER, FOREIGN]), st.integers(14, 9000)), max_size=8),
    st.integers(1, 5000),
)
def test_frames_arrive_whole_at_their_own_ports_however_the_stream_is_cut_up(frames, piece):
    data = b"".join(framed(port, frame(size)) for port, size in frames)
    with Bench() as bench:
        for start in range(0, len(data), piece):
            bench.feed(data[start : start + piece])

        for own in (OWN, OTHER):
            assert bench.delivered(own) == [frame(size) for port, size in frames if port == own]
        assert bench.end.counts.refused_frames == sum(port == FOREIGN for port, _ in frames)


@pytest.mark.parametrize(
    "body",
    [b"", frame(13), frame(9000, 1, 1), frame(9000, 1, 0), frame(9000, 3, 1400)],
    ids=["empty", "runt", "tiny segments", "no segments", "not TCP"],
)
def test_a_frame_that_no_tap_would_give_is_dropped(body):
    with Bench() as bench:
        bench.feed(framed(OWN, body) + framed(OWN, good := frame(60_000, 1, 1400)))

        assert bench.delivered(OWN) == [good]


def test_a_stream_may_be_the_local_socket_that_a_proxy_with_tls_gives():
    stream, peer = socket.socketpair()
    with stream, peer:
        tunnel_end.TunnelEnd(stream, lambda *_: None).step(0)

        assert peer.recv(100) == HEADER.pack(Kind.PING, b"", 0)


def test_a_frame_over_the_limit_ends_the_tunnel():
    with Bench() as bench, pytest.raises(ConnectionAbortedError):
        bench.feed(HEADER.pack(Kind.FRAME, OWN, MAX_BODY_BYTES + 1))


def test_small_segments_cost_their_headers():
    cheap, dear = (tunnel_frames.bytes_on_wire(frame(60_000, 1, size)) for size in (1400, 66))

    assert (cheap // 1000, dear // 1000) == (62, 119)


def test_a_busy_port_leaves_room_for_a_quiet_one():
    with Bench() as bench:
        for _ in range(3):
            bench.guests[OWN].send(frame(65_000, 1, 1400))
        bench.guests[OTHER].send(frame(60))

        assert (OTHER, frame(60)) in bench.sent()


def test_a_queue_that_stands_loses_frames_and_one_that_empties_does_not(monkeypatch):
    now = [time.monotonic()]
    monkeypatch.setattr(tunnel_end.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(tunnel_end, "_BATCH_BYTES", 100)
    monkeypatch.setattr(tunnel_end, "PING_SECONDS", 100)

    def passed(count):
        for _ in range(count):
            bench.guests[OWN].send(frame(200))
        total = 0
        while tunnel_end._has_frames(bench.end.taps[OWN].descriptor):
            total += len(bench.sent())
            now[0] += 0.06
        return total

    with Bench() as bench:
        assert [passed(1) for _ in range(10)] == [1] * 10
        assert 2 < passed(20) < 20
        assert passed(2) == 2


def test_a_peer_that_is_kept_waiting_for_its_allowance_is_not_taken_for_silent(monkeypatch):
    now = [time.monotonic()]
    monkeypatch.setattr(tunnel_end.time, "monotonic", lambda: now[0])

    def wait(seconds):
        for _ in range(seconds):
            now[0] += 1
            bench.end.step(0)

    with Bench(1000) as bench:
        for _ in range(2):
            bench.feed(framed(FOREIGN, frame(40_000)))
        wait(2 * tunnel_frames.SILENT_SECONDS)
        with pytest.raises(TimeoutError):
            wait(2 * tunnel_frames.SILENT_SECONDS)
