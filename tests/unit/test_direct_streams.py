"""What a hostile peer gets from a host's transfer port. The cloud is a pair of sockets."""

import contextlib
import os
import socket
import struct
import types

import pytest
from msgspec.structs import replace

from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import peers, streams
from nova_nested.agent.moves.direct import DirectStreams
from nova_nested.agent.moves.imports import Imports
from nova_nested.agent.state import images, space
from nova_nested.common import threads
from nova_nested.protocol import extents, messages
from tests.unit import samples
from tests.unit.peers import Machine, secret

HOST, PEER, THIRD = Machine(1), Machine(2), Machine(3)
DISK, SIZE = messages.Image("disk", "blocks", keep=False), 4096
RUNTIME = types.SimpleNamespace(import_image=lambda _, sent, usable: usable.hardlink_to(sent))


class Site:
    """A host that receives disks, with its port on loopback."""

    def __init__(self, folder, patch, opened):
        # Bound and never listening, so that the port stays this test's while it is closed.
        holder = opened.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        holder.bind(("127.0.0.1", 0))
        self.port, self.opened, self.controls = holder.getsockname()[1], opened, {}
        patch.setattr(peers, "listen", lambda port: socket.create_server(("127.0.0.1", port)))
        patch.setattr(streams, "dial", self._redeem)
        self.direct, self.cache = DirectStreams(self.port), images.ImageCache(folder)
        self.imports = Imports(self.cache, space.FreeSpace(folder, 0))

    def _redeem(self, who, ticket, options):
        if ticket in self.controls:
            raise AgentError("The ticket is spent.")
        ours, theirs = socket.socketpair()
        self.controls[ticket] = self.opened.enter_context(ours)
        return theirs

    def expect(self, machine=PEER, idle_seconds=10):
        """Return the host's ticket, and what the peer is told."""
        ticket, shared = messages.Ticket(samples.an_id(7), secret()), secret()
        self.direct.meet(messages.MeetPeer(ticket, machine.as_peer(shared), idle_seconds), HOST.who)
        return ticket, HOST.as_peer(shared)

    def dial(self, told, who=PEER.who):
        return self.opened.enter_context(peers.dial(who, told, self.port))

    def receive(self, ticket):
        request = messages.ReceiveImage(DISK, ticket, SIZE, "container", 1, start=0)
        self.imports.receive(request, RUNTIME, lambda: self.direct.dial(HOST.who, ticket))

    def is_closed(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) != 0


@pytest.fixture
def site(tmp_path, monkeypatch):
    with contextlib.ExitStack() as opened:
        yield Site(tmp_path, monkeypatch, opened)


def send(stream, folder, size=SIZE):
    (folder / "sent").write_bytes(os.urandom(size))
    with (folder / "sent").open("rb") as file:
        extents.send(file, stream, 0)


def has_ended(stream):
    with contextlib.suppress(ConnectionError):
        return stream.recv(1) == b""
    return True


def test_the_port_is_open_only_until_the_expected_peer_has_come(site, tmp_path):
    assert site.is_closed()
    ticket, told = site.expect()

    send(stream := site.dial(told), tmp_path)
    site.receive(ticket)

    assert site.cache.has(DISK)
    assert has_ended(stream)
    assert threads.poll(site.is_closed, 10)


def test_a_stream_opens_once_and_only_for_its_own_host_and_secret(site):
    (ticket, told), (_, told_third) = site.expect(), site.expect(THIRD)

    for who, shown in (
        (THIRD.who, told),
        (replace(THIRD.who, host_id=PEER.id), told),
        (PEER.who, told_third),
        (PEER.who, replace(told, secret=secret())),
    ):
        with pytest.raises(ConnectionError):
            site.dial(shown, who)
    site.dial(told)
    with site.direct.dial(HOST.who, ticket):
        with pytest.raises(ConnectionError):
            site.dial(told)
        with pytest.raises(AgentError, match="not open"):
            site.direct.dial(HOST.who, ticket)


def test_a_peer_cannot_send_more_than_the_cloud_has_announced(site, tmp_path):
    ticket, told = site.expect()
    send(site.dial(told), tmp_path, SIZE + 512)
    with pytest.raises(AgentError, match="not of the size"):
        site.receive(ticket)

    ticket, told = site.expect()
    beyond = extents.RESUMABLE_MAGIC + struct.pack("!3Q", SIZE, 0, SIZE + 512) + bytes(2 * SIZE)
    site.dial(told).sendall(beyond)
    with pytest.raises(AgentError, match="malformed"):
        site.receive(ticket)

    assert not site.cache.has(DISK)
    assert list((tmp_path / "incoming").iterdir()) == []


def test_a_peer_that_idles_is_cut_off(site):
    ticket, told = site.expect(idle_seconds=0.05)
    stream = site.dial(told)

    with pytest.raises(AgentError, match="stalled"):
        site.receive(ticket)

    assert has_ended(stream)


@pytest.mark.parametrize("stage", ["expected", "connected", "in use"])
def test_a_stream_ends_with_its_control_stream_whatever_the_peer_does(site, stage):
    ticket, told = site.expect()
    stream = site.dial(told) if stage != "expected" else None
    if stage == "in use":
        site.opened.enter_context(site.direct.dial(HOST.who, ticket))

    site.controls[ticket].close()

    assert stream is None or has_ended(stream)
    assert threads.poll(site.is_closed, 10)
    with pytest.raises(AgentError):
        site.direct.dial(HOST.who, ticket)


def test_no_peer_is_expected_on_a_ticket_that_the_gateway_refuses(site):
    ticket = messages.Ticket(samples.an_id(7), secret())
    site.controls[ticket] = None

    with pytest.raises(AgentError, match="spent"):
        site.direct.meet(messages.MeetPeer(ticket, PEER.as_peer(secret()), 10), HOST.who)

    assert site.is_closed()


def test_the_start_of_a_disk_that_no_stream_resumes_is_dropped(site, tmp_path):
    ticket, told = site.expect()
    site.dial(told).close()
    with pytest.raises(AgentError, match="was cut"):
        site.receive(ticket)

    site.imports.drop_parts(unused_for=60)
    assert len(list((tmp_path / "incoming").iterdir())) == 1
    site.imports.drop_parts(unused_for=0)
    assert list((tmp_path / "incoming").iterdir()) == []
