"""Which way a move's bytes take. The LAN is a fake, whose connections are on loopback."""

import socket
import types

import pytest

from nova_nested.agent.link import peers
from nova_nested.common import threads
from nova_nested.compute.host.streams import Streams
from nova_nested.compute.moves import route
from nova_nested.db import hosts
from nova_nested.protocol import extents, messages
from nova_nested.sandbox.tickets import Purpose
from tests.inprocess import test_live_migration as live
from tests.inprocess.test_resuming import CONTENT, MIB, assert_is_on, cut_streams


class Lan:
    """Joins a dial to whichever listener expects its secret, unless the dialler is `blocked`."""

    def __init__(self, world, patch):
        self.listeners, self.blocked, self.dials, self.relayed = [], set(), [], []
        patch.setattr(peers, "listen", lambda port: None)
        patch.setattr(peers, "Listener", self._listen)
        patch.setattr(peers, "dial", self._dial)

        def between(streams, *terms, real=Streams.between):
            self.relayed.append(terms[0].purpose)
            return real(streams, *terms)

        patch.setattr(Streams, "between", between)
        for number, each in enumerate(world.machines, 1):
            each.agent._addresses = (f"192.0.2.{number}",)
            each.disconnect()
        world.converge()

    def _listen(self, listening, who, known, on_peer):
        self.listeners.append(entry := (known, on_peer))
        return types.SimpleNamespace(close=lambda: self.listeners.remove(entry))

    def _dial(self, who, peer, port):
        self.dials.append((who.host_id, peer.addresses))
        for known, on_peer in [] if who.host_id in self.blocked else list(self.listeners):
            for caller in known():
                if (caller.host_id, caller.secret) == (who.host_id, peer.secret):
                    with socket.create_server(("127.0.0.1", 0)) as listening:
                        ours = socket.create_connection(listening.getsockname())
                        on_peer(caller, listening.accept()[0])
                    return ours
        raise ConnectionError("no route")


@pytest.fixture
def lan(world, monkeypatch):
    world.write(world.resident, CONTENT)
    made = Lan(world, monkeypatch)
    yield made
    assert threads.poll(lambda: not made.listeners, 10), "a transfer port has stayed open"


@pytest.mark.parametrize(("blocked", "dials", "relayed"), [(0, 1, 0), (1, 2, 0), (2, 2, 1)])
def test_a_disk_goes_directly_if_either_host_reaches_the_other(world, lan, blocked, dials, relayed):
    lan.blocked = {each.id for each in world.machines[:blocked]}

    world.act(world.resident, "migrate")

    assert_is_on(world, world.second, "VERIFY_RESIZE")
    assert (
        lan.dials == [(world.first.id, ("192.0.2.2",)), (world.second.id, ("192.0.2.1",))][:dials]
    )
    assert len(lan.relayed) == relayed


def test_a_cut_direct_stream_resumes_directly_with_a_new_secret(world, lan, monkeypatch):
    starts = cut_streams(monkeypatch, MIB + 999)

    world.act(world.resident, "migrate")

    assert_is_on(world, world.second, "VERIFY_RESIZE")
    assert (starts, lan.relayed) == ([0, MIB], [])
    assert len({each.peer.secret for each in world.first.asked(messages.MeetPeer)}) == 2


def test_the_rest_of_a_disk_goes_through_the_cloud_once_the_lan_is_gone(world, lan, monkeypatch):
    starts = cut_streams(monkeypatch, MIB + 999)
    world.second.before(
        messages.ReceiveImage, lambda: lan.blocked.update(each.id for each in world.machines)
    )

    world.act(world.resident, "migrate")

    assert_is_on(world, world.second, "VERIFY_RESIZE")
    assert (starts, len(lan.relayed)) == ([0, MIB], 1)


def test_a_path_that_connects_and_passes_nothing_is_left_for_the_cloud(world, lan, monkeypatch):
    cut_streams(monkeypatch, 10)

    world.act(world.resident, "migrate")

    assert_is_on(world, world.second, "VERIFY_RESIZE")
    assert (len(lan.dials), len(lan.relayed)) == (1, 1)


def test_a_host_that_fails_at_meeting_its_peer_still_moves_its_servers(world, lan):
    world.first.fail(messages.MeetPeer)

    world.act(world.resident, "migrate")

    assert_is_on(world, world.second, "VERIFY_RESIZE")


@pytest.mark.parametrize(
    "claim",
    [{"addresses": ("127.0.0.1", "fe80::1")}, {"capabilities": ("streams", "resuming")}],
    ids=["no dialable address", "an older agent"],
)
def test_no_host_is_sent_to_a_peer_that_cannot_be_one(world, lan, claim):
    world.second.describe_as(**claim)
    world.converge()

    world.act(world.resident, "migrate")

    assert_is_on(world, world.second, "VERIFY_RESIZE")
    assert [each.asked(messages.MeetPeer) for each in world.machines] == [[], []]


@pytest.mark.parametrize("end", ["delete", "quarantine", "new key", "deadline"])
def test_the_cloud_ends_a_direct_stream_whose_source_holds_it_open(world, lan, monkeypatch, end):
    server, streams, ended, held = world.resident, world.shared.streams, [], []

    def end_it():
        if end == "delete":
            world.owner.delete(f"/servers/{server}")
            world.broker.deliver()
        elif end == "deadline":
            world.clock.skipped += 1000
            streams.cut_overdue()
        else:
            # The source's own session does not run, as if another worker had it.
            route.cut_refused(world.shared)
            assert streams.of_moves()
            change = {"quarantine": "why"} if end == "quarantine" else {"key_fingerprint": "new"}
            world.database.run(hosts.update, world.first.id, **change)
            route.cut_refused(world.shared)

    def receive(stream, *more, real=extents.receive):
        end_it()
        world.first.fail(messages.SendExport)
        # The source neither sends nor hangs up, and the limit on idling is far off.
        stream.settimeout(10)
        ended.append(stream.recv(1))
        real(stream, *more)

    world.first.tricks[messages.SendExport] = lambda _: messages.Done()
    monkeypatch.setattr(world.first.agent._direct, "_end_with", lambda *kept: held.extend(kept))
    monkeypatch.setattr(extents, "receive", receive)

    world.act(server, "migrate")

    assert ended == [b""]
    held[0].close()
    assert world.status(server) == ("DELETED" if end == "delete" else "ACTIVE")


@pytest.fixture
def migration(stage):
    return live.Migration(stage.world(live.two_hosts))


@pytest.mark.parametrize("is_reachable", [True, False])
def test_all_of_a_live_migration_takes_one_way_which_is_tried_once(
    migration, monkeypatch, is_reachable
):
    lan = Lan(migration.world, monkeypatch)
    lan.blocked = set() if is_reachable else {each.id for each in migration.world.machines}

    migration.run()

    migration.ends(migration.destination, "completed")
    relayed = [Purpose.DISK_OUT, Purpose.LIVE_MIGRATION, Purpose.LIVE_MIGRATION]
    assert (len(lan.dials), lan.relayed) == ((3, []) if is_reachable else (2, relayed))


def test_a_destination_that_is_refused_gets_no_direct_stream(migration, monkeypatch):
    lan, before = Lan(migration.world, monkeypatch), migration.destination.before
    refusal = messages.Failure(messages.Cause.HOST, "its QEMU is too old")
    # It passes the conductor's check, and fails the next.
    before[messages.CheckPlatform] = lambda: before.update(
        {messages.CheckPlatform: lambda: refusal}
    )

    migration.run()

    migration.ends(migration.source, "failed")
    assert (lan.dials, migration.source.machine.asked(messages.SendExport)) == ([], [])
