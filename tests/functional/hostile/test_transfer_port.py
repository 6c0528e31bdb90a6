"""What a hostile source gets from its destination's transfer port, and what others do."""

import asyncio
import contextlib
import socket
import struct

import pytest
from msgspec.structs import replace

from nova_nested.agent.link import identity, peers
from nova_nested.lab import layout, machines
from nova_nested.protocol import extents, messages
from nova_nested.protocol.peers import TRANSFERS_PORT
from tests.functional.harness import until
from tests.functional.hostile import rogue as rogues

pytestmark = pytest.mark.slow

SIZE = 2**20
PORT = (machines.address("host-1"), TRANSFERS_PORT)


def who(rogue):
    return identity.Identity(
        host_id=rogue.host.id,
        gateway_url="",
        token_digest="",
        key=rogue.key,
        credentials=rogue.credentials,
    )


class Move:
    """A server leaves a rogue for host-1. The test plays the rogue's end of the direct stream."""

    def __init__(self, cloud, make, make_rogue):
        self.cloud, self.make = cloud, make
        self.rogue = rogue = make_rogue(connect=False, capabilities=["direct-moves"])

        async def describe(request):
            report = await rogues.Pretender.answer(rogue, request)
            is_over = rogue.asked(messages.DropAside) or rogue.asked(messages.BringBack)
            aside = () if is_over else tuple(e.server_id for e in rogue.asked(messages.SetAside))
            addresses = (layout.GATEWAY_ADDRESS, "127.0.0.1", "::1")
            return replace(report, addresses=addresses, aside=aside)

        async def export(request):
            return messages.Exported(SIZE)

        async def meet(request):
            await self._has_met.wait()

        self._has_met = asyncio.Event()
        rogue.tricks |= {
            messages.Describe: describe,
            messages.BeginExport: export,
            messages.MeetPeer: meet,
        }
        rogue.connect()
        cloud.host_with(rogue.host, "READY")
        self.server = make.running(rogue.zone)
        make.host(rogue.zone, "host-1")
        make.cleanup.callback(make.delete_server, self.server)
        make.cleanup.callback(self.go_on)

    def start(self):
        """Return what the rogue is told. The destination waits for it until `go_on`."""
        self.cloud.admin.compute.migrate_server(self.server)
        return until(lambda: self.rogue.asked(messages.MeetPeer))[0]

    def dial(self, told, as_who=None):
        stream = peers.dial(as_who or who(self.rogue), told.peer, TRANSFERS_PORT)
        return self.make.cleanup.enter_context(stream)

    def go_on(self):
        async def release():
            self._has_met.set()

        rogues.run(release())


@pytest.fixture
def move(cloud, make, make_rogue):
    return Move(cloud, make, make_rogue)


def has_ended(stream, seconds=20):
    stream.settimeout(seconds)
    with contextlib.suppress(TimeoutError):
        with contextlib.suppress(ConnectionError):
            return stream.recv(1) == b""
        return True
    return False


def is_closed():
    with socket.socket() as probe:
        return probe.connect_ex(PORT) != 0


def lets_in(move, told, as_who=None):
    with contextlib.suppress(ConnectionError):
        return move.dial(told, as_who)
    return None


@pytest.mark.guard("agent", "nova_nested.agent.link.peers:_check_key=lambda *_: None")
def test_a_transfer_port_admits_one_host_once_and_takes_only_the_announced_disk(
    cloud, make_rogue, move
):
    neighbour = make_rogue(move.rogue.zone, connect=False)
    assert is_closed()
    told = move.start()

    with socket.create_connection(PORT, 20) as stranger:
        stranger.sendall(bytes(peers.KNOCK_BYTES))
        assert has_ended(stranger)
    assert not lets_in(move, told, replace(who(neighbour), host_id=move.rogue.host.id))
    assert not lets_in(move, replace(told, peer=replace(told.peer, secret=bytes(32))))
    stream = move.dial(told)
    assert not lets_in(move, told)
    # Its ticket gives it no second way to send.
    with move.rogue.open_stream(told.ticket) as control:
        control.sendall(b"x")
        assert has_ended(control)
    stream.sendall(extents.MAGIC + struct.pack("!3Q", SIZE, SIZE - 512, 1024))
    move.go_on()

    assert has_ended(stream)
    until(lambda: cloud.moves(move.server) == ["reverted"])
    assert "it is malformed" in cloud.errors(move.server)
    assert is_closed()


@pytest.mark.guard("agent", "nova_nested.common.pump:cut=lambda _: None")
@pytest.mark.parametrize("end", ["delete", "quarantine"])
def test_the_cloud_ends_a_direct_stream_that_its_source_holds_open(cloud, make, move, end):
    stream, ours = move.dial(move.start()), cloud.admin.nested_compute
    move.go_on()
    until(lambda: list((cloud.state("host-1") / "incoming").iterdir()))

    if end == "delete":
        cloud.owner.compute.delete_server(move.server)
    else:
        ours.update_host(move.rogue.host, quarantined=True)
        make.cleanup.callback(move.rogue.connect)
        make.cleanup.callback(ours.update_host, move.rogue.host, quarantined=False)

    assert has_ended(stream)
    until(lambda: not list((cloud.state("host-1") / "incoming").iterdir()))
    if end == "delete":
        held = f"/resource_providers/{move.rogue.host.id}/allocations"
        until(lambda: not cloud.placement(held)["allocations"], 120)
