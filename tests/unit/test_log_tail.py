"""The end of a log, as the dashboard and Ansible read it from a host that may be hostile."""

import contextlib
import json
import socket

import pytest
from openstack import exceptions

from nova_nested.client import log_tail
from nova_nested.common import threads
from nova_nested.protocol.exec_frames import CHUNK_BYTES, Channel, Kind


def read_from(host, seconds=120):
    ours, theirs = socket.socketpair()

    def serve():
        with theirs, contextlib.suppress(OSError):
            channel = Channel(theirs)
            host(channel, json.loads(next(iter(channel))[1]))

    threads.start(serve)
    return log_tail.read(lambda: ours, 7, True, seconds)


def test_a_character_that_two_frames_share_stays_whole():
    def host(channel, wanted):
        for byte in f"{wanted['tail']} {wanted['timestamps']} é".encode() + b"\xff":
            channel.send(Kind.STDOUT, bytes([byte]))
        channel.send(Kind.EXIT, b"\0")

    assert read_from(host) == "7 True é\ufffd"


def test_only_the_end_of_a_flood_is_kept():
    def host(channel, wanted):
        for _ in range(3 * log_tail.MOST_BYTES // CHUNK_BYTES):
            channel.send(Kind.STDOUT, b"x" * CHUNK_BYTES)
        channel.send(Kind.STDOUT, b"end")
        channel.send(Kind.EXIT, b"\0")

    text = read_from(host)

    assert (len(text), text[-4:]) == (log_tail.MOST_BYTES, "xend")


def stall(channel, wanted):
    list(channel)


def never_end(channel, wanted):
    while True:
        channel.send(Kind.STDOUT, b"x")


@pytest.mark.parametrize("host", [stall, never_end])
def test_a_host_that_does_not_finish_is_cut_off(host):
    with pytest.raises(exceptions.ResourceTimeout, match="Ask for fewer lines"):
        read_from(host, seconds=0.1)


def test_a_refusal_keeps_its_reason():
    with pytest.raises(exceptions.SDKException, match="Too many"):
        read_from(lambda channel, wanted: channel.send(Kind.FAILURE, b"Too many streams."))
