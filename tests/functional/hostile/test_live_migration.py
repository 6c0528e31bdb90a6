"""A live migration in which one of the two hosts lies."""

import asyncio
import socket
import struct
import tempfile

import msgspec
import pytest

from nova_nested.protocol import extents, messages
from nova_nested.protocol.hardware import BRIDGE_WINDOWS, USUAL, Hypervisor, Platform
from tests.functional import guests, live
from tests.functional.harness import IS_NOVA_33, until
from tests.functional.hostile import rogue as rogues

pytestmark = pytest.mark.slow

PLATFORM = Platform((1, 0, 0), False, "pc-i440fx-6.2", "Nehalem")
HONEST = messages.RunningVm(PLATFORM, 2**30, 0)
# One file, which is the config drive.
BUNDLE = struct.pack(">8Q", 0, 0, 0, 0, 2048, 0, 0, 0) + bytes(2048)


def answering(result):
    async def answer(request):
        return result

    return answer


@pytest.fixture
def liar(cloud, make_rogue):
    def made(zone=None):
        rogue = make_rogue(zone, connect=False, capabilities=tuple(messages.Capability))

        async def describe(request):
            report = await rogues.Pretender.answer(rogue, request)
            claimed = Hypervisor((99, 0, 0), "any", (*USUAL.features, BRIDGE_WINDOWS))
            return msgspec.structs.replace(report, hypervisor=claimed)

        rogue.tricks[messages.Describe] = describe
        rogue.connect()
        cloud.host_with(rogue.host, "READY")
        return rogue

    return made


@pytest.fixture
def disk(make, tmp_path):
    return make.image(guests.tiny_disk(tmp_path / "disk"))


def as_source(rogue, vm=HONEST, bundle=BUNDLE):
    """It says that it has sent the VM, and sends nothing of it."""

    def send_files(ticket):
        with tempfile.TemporaryFile() as file, rogue.open_stream(ticket) as stream:
            file.write(bundle)
            file.flush()
            extents.send(file, stream)

    async def send(request):
        asyncio.get_running_loop().run_in_executor(None, send_files, request.ticket)

    rogue.tricks |= {
        messages.DescribeVm: answering(vm),
        messages.BeginExport: answering(messages.Exported(len(bundle))),
        messages.SendExport: send,
        messages.FollowVm: answering(messages.MigrationProgress(is_sent=True)),
    }


@pytest.mark.in_ci
def test_a_source_that_only_says_it_has_sent_the_vm_gets_nothing_run(cloud, make, liar, disk):
    source = liar()
    server = make.running(source.zone, image=disk)
    make.host(source.zone, "host-1")
    as_source(source)

    assert live.outcome(cloud, server, live.start(cloud, server)) == "failed"

    assert "memory has not arrived" in cloud.errors(server)
    assert cloud.server(server).compute_host == source.host.compute_host
    assert (len(source.asked(messages.KeepVm)), live.copies(cloud, server)) == (1, [])


def test_a_source_chooses_no_size_file_or_option_of_its_destination(cloud, make, liar, disk):
    source = liar()
    server = make.running(source.zone, image=disk)
    make.host(source.zone, "host-1")
    options = msgspec.structs.replace(PLATFORM, machine="pc,dumpdtb=/etc/x")

    for lie, says in (
        ({"vm": messages.RunningVm(PLATFORM, 2**40, 0)}, "larger than its flavor"),
        ({"bundle": struct.pack(">8Q", *[2**60] * 8)}, "did not arrive as they should"),
        ({"vm": messages.RunningVm(options, 2**30, 0)}, "The delegated host"),
    ):
        as_source(source, **lie)
        assert live.outcome(cloud, server, live.start(cloud, server)) in ("error", "failed")
        assert says in cloud.errors(server)
        assert live.copies(cloud, server) == []
    assert source.closed_with() == rogues.wire.Close.BROKEN_PROTOCOL


@pytest.mark.parametrize("lie", ["silence", "rubbish"])
def test_a_destination_that_takes_nothing_leaves_the_vm_running_and_holds_up_no_other(
    cloud, make, liar, disk, lie
):
    zone = make.zone()
    make.host(zone, "host-1")
    make.with_ports = True
    vm, other = live.Witness(make, zone), make.running(zone, image=disk)
    rogue, honest = liar(zone), make.host(zone, "host-2")
    make.cleanup.callback(make.delete_server, other)

    async def receive(request):
        for ticket in (request.streams.memory, *request.streams.disks.values()):
            stream = make.cleanup.enter_context(await asyncio.to_thread(rogue.open_stream, ticket))
            stream.sendall(b"NBDMAGIC" * 999 * (lie == "rubbish"))

    rogue.tricks[messages.ReceiveVm] = receive
    before = live.start(cloud, vm.server, rogue.host.compute_host)
    until(lambda: rogue.asked(messages.ReceiveVm), 120)
    live.migrate(cloud, other, honest.compute_host)

    assert live.outcome(cloud, vm.server, before) == "failed"
    print("silent for", vm.check())
    assert rogue.asked(messages.RunVm) == []
    assert rogue.asked(messages.DestroyServer) == [messages.DestroyServer(vm.server.id)]
    assert other.id.encode() not in rogue.received


@pytest.mark.guard(
    "compute",
    "nova_nested.sandbox.admission:refusal=lambda *_: None",
    "nova_nested.sandbox.live_migration:refusal=lambda *_: None",
)
def test_a_host_of_another_zone_hears_nothing_of_a_vm_that_is_forced_at_it(cloud, make, liar, disk):
    zone, stranger = make.zone(), liar()
    make.host(zone, "host-1")
    server, heard = make.running(zone, image=disk), len(stranger.requests)

    before = live.start(cloud, server, stranger.host.compute_host, force=True)

    assert live.outcome(cloud, server, before) == "error"
    assert {type(each) for each in stranger.requests[heard:]} <= {messages.Describe}


@pytest.mark.skipif(IS_NOVA_33, reason="Its ports take no connection but the real proxy's.")
def test_novas_vnc_proxy_gets_no_handshake_of_a_hosts_making(cloud, make, liar, disk):
    rogue = liar()
    server = make.running(rogue.zone, image=disk)

    async def attach(request):
        stream = make.cleanup.enter_context(
            await asyncio.to_thread(rogue.open_stream, request.ticket)
        )
        # No security type, and the length of a reason that the proxy would make room for.
        stream.sendall(b"RFB 003.008\n\0\xff\xff\xff\xff")

    rogue.tricks[messages.AttachDisplay] = attach
    url = cloud.owner.compute.create_server_remote_console(server, protocol="vnc", type="novnc").url
    found = cloud.admin.compute.get(f"/os-console-auth-tokens/{url[-36:]}", microversion="2.31")
    console = found.json()["console"]

    assert console["host"] == "127.0.0.1"
    with socket.create_connection((console["host"], console["port"]), 30) as proxy:
        proxy.sendall(f"CONNECT {console['internal_access_path']} HTTP/1.1\r\n\r\n".encode())
        assert proxy.recv(100) == b""
    assert rogue.asked(messages.AttachDisplay)
