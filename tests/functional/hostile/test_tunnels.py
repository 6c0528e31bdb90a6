"""A host's root writes whatever it likes into its tunnel."""

import asyncio
import contextlib
import socket
import struct
import threading
import time
import uuid

import pytest

from nova_nested.common import pump
from nova_nested.lab import layout, ovn
from nova_nested.protocol import messages
from nova_nested.protocol.messages import Capability
from nova_nested.protocol.tunnel_frames import HEADER, Kind
from tests.functional import harness, networks
from tests.functional.harness import until
from tests.functional.networks import address

pytestmark = pytest.mark.slow

NO_OFFLOAD = bytes(10)
OPEN, CLOSED = 998, 999


@pytest.fixture(scope="module")
def site(cloud):
    with contextlib.ExitStack() as cleanup:
        yield networks.Site(networks.Networks(harness.Maker(cloud, cleanup)))


class Intruder:
    """A rogue host with one server. It holds the newest stream itself."""

    def __init__(self, nets, make_rogue, site):
        able = (Capability.TUNNEL.value,)
        self.rogue = rogue = make_rogue(capabilities=able, wanted_attachment="tunnel")
        self.streams, self.is_silent = [], False

        async def has_image(request):
            return messages.Done()

        async def connect(request):
            self.ticket = request.ticket
            stream = pump.in_the_clear(await asyncio.to_thread(rogue.open_stream, request.ticket))
            nets.make.cleanup.callback(stream.close)
            self.streams.append(stream)
            threading.Thread(target=self._ping, args=[stream], daemon=True).start()

        rogue.tricks |= {messages.ConnectTunnel: connect, messages.BeginImage: has_image}
        self.server = nets.make.running(rogue.zone, **site.fields)
        self.port, self.ip = nets.port_of(self.server), address(self.server)

    def _ping(self, stream):
        with contextlib.suppress(OSError):
            while not self.is_silent:
                stream.sendall(HEADER.pack(Kind.PING, b"", 0))
                time.sleep(1)

    def send(self, frame, port=None, offload=NO_OFFLOAD):
        body, label = offload + frame, uuid.UUID((port or self.port).id).bytes
        self.streams[-1].sendall(HEADER.pack(Kind.FRAME, label, len(body)) + body)

    def heard(self, seconds=2):
        """What has come down the stream since the last call, as kinds, ports and bodies."""
        data, stream, deadline = b"", self.streams[-1], time.monotonic() + seconds
        stream.settimeout(0.2)
        while time.monotonic() < deadline:
            with contextlib.suppress(TimeoutError):
                data += stream.recv(2**16)
        found = []
        while data:
            kind, port, length = HEADER.unpack_from(data)
            found.append((kind, str(uuid.UUID(bytes=port)), data[HEADER.size :][:length]))
            data = data[HEADER.size + length :]
        return [each for each in found if each[0] != Kind.PING]


@pytest.fixture
def intruder(nets, make_rogue, site):
    return Intruder(nets, make_rogue, site)


def has_ended(stream):
    deadline = time.monotonic() + 60
    stream.settimeout(60)
    with contextlib.suppress(ConnectionError):
        while stream.recv(2**16):
            if time.monotonic() > deadline:
                return False
    return True


def datagram(from_mac, from_ip, to_mac, to_ip, port, text=b"x"):
    addresses = socket.inet_aton(from_ip) + socket.inet_aton(to_ip)
    header = struct.pack("!BxHxxxxBBxx", 0x45, 28 + len(text), 64, 17) + addresses
    total = sum(struct.unpack("!10H", header)) % 0xFFFF
    header = header[:10] + struct.pack("!H", 0xFFFF - total) + header[12:]
    macs = bytes.fromhex((to_mac + from_mac).replace(":", ""))
    return macs + b"\x08\x00" + header + struct.pack("!HHHxx", 4000, port, 8 + len(text)) + text


@contextlib.contextmanager
def counting(on):
    """Give the datagrams that have got to the two ports, on a machine."""
    chain = "add table inet t; add chain inet t c { type filter hook prerouting priority 0; };"
    rules = "".join(f"add rule inet t c udp dport {each} counter;" for each in (OPEN, CLOSED))
    on("nft", chain + rules)
    try:
        yield lambda: [
            int(w.split()[0]) for w in on("nft", "list table inet t").split("packets ")[1:]
        ]
    finally:
        on("nft", "delete table inet t")


def only_one_is_open(cloud, nets, site):
    port = nets.port_of(site.ordinary)
    udp = {"protocol": "udp", "port_range_min": OPEN, "port_range_max": OPEN}
    cloud.owner.network.update_port(port, security_group_ids=[nets.group(udp).id])
    nets.make.cleanup.callback(
        cloud.owner.network.update_port, port, security_group_ids=[site.anyone.id]
    )
    cloud.run("exec", "--", "ovn-nbctl", f"--db={ovn.NORTH}", "--wait=hv", "sync")
    return port.mac_address, address(site.ordinary)


@pytest.mark.in_ci
def test_a_closed_port_stays_closed_and_a_forged_source_is_dropped(cloud, nets, site, intruder):
    target, mac = only_one_is_open(cloud, nets, site), intruder.port.mac_address
    honest = datagram(mac, intruder.ip, *target, OPEN)
    tagged = honest[:12] + b"\x81\x00\x00\x02" + honest[12:]

    with counting(lambda *words: cloud.on("host-4", *words)) as counts:
        intruder.send(datagram(mac, intruder.ip, *target, CLOSED))
        intruder.send(datagram(mac, "10.1.0.99", *target, OPEN))
        intruder.send(datagram("02:00:00:00:00:99", intruder.ip, *target, OPEN))
        intruder.send(tagged)
        intruder.send(honest)

        assert until(lambda: any(found := counts()) and found) == [1, 0]
    # Nor does the host get what its own server's group keeps out.
    intruder.heard()
    for port in (81, 80):
        nets.fetch("host-4", intruder.ip, port)
    frames = (body[10:] for _, _, body in intruder.heard())
    assert {f[36:38] for f in frames if (f[12:14], f[23]) == (b"\x08\x00", 6)} == {b"\0P"}


@pytest.mark.guard("tunnel", "nova_nested.tunnel.relay_table:_is_for=lambda *_: True")
def test_a_host_neither_sends_nor_hears_for_a_port_of_another(cloud, nets, site, make_rogue):
    with nets.without_tunnel_service(2):
        victim, intruder = (Intruder(nets, make_rogue, site) for _ in range(2))
        target = only_one_is_open(cloud, nets, site)

        with counting(lambda *words: cloud.on("host-4", *words)) as counts:
            intruder.send(datagram(victim.port.mac_address, victim.ip, *target, OPEN), victim.port)
            intruder.send(datagram(intruder.port.mac_address, intruder.ip, *target, OPEN))
            assert until(lambda: any(found := counts()) and found) == [1, 0]
        nets.fetch("host-4", victim.ip)

        assert {port for _, port, _ in intruder.heard()} == {intruder.port.id}
        assert any(kind == Kind.FRAME for kind, _, _ in victim.heard())


@pytest.mark.parametrize("leaving", ["detached", "stopped", "quarantined"])
def test_a_host_loses_a_port_that_is_no_longer_its_own(cloud, nets, site, intruder, leaving):
    frame = datagram(
        intruder.port.mac_address, intruder.ip, *only_one_is_open(cloud, nets, site), OPEN
    )

    with counting(lambda *words: cloud.on("host-4", *words)) as counts:
        intruder.send(frame)
        until(lambda: counts() == [1, 0])
        if leaving == "quarantined":
            cloud.admin.nested_compute.update_host(intruder.rogue.host, quarantined=True)
            assert has_ended(intruder.streams[-1])
            cloud.admin.nested_compute.update_host(intruder.rogue.host, quarantined=False)
            until(lambda: cloud.host(intruder.rogue.host).status != "ERROR")
            intruder.rogue.connect()
            return
        if leaving == "stopped":
            cloud.owner.compute.stop_server(intruder.server)
        else:
            cloud.owner.compute.delete_server_interface(intruder.port.id, server=intruder.server)
        until(lambda: any(kind == Kind.REMOVE for kind, _, _ in intruder.heard()))
        intruder.send(frame)
        intruder.heard()

        assert counts() == [1, 0]


@pytest.mark.guard("tunnel", "nova_nested.tunnel.tap:_MOVE='mirror'")
def test_the_services_own_machine_gets_no_frame(cloud, nets, site, make_rogue):
    with nets.without_tunnel_service(2):
        intruder = Intruder(nets, make_rogue, site)
        mac, everyone = intruder.port.mac_address, "ff:ff:ff:ff:ff:ff"

        with counting(lambda *words: cloud.run("exec", "--", *words)) as counts:
            for to_mac in (everyone, f"fe{mac[2:]}"):
                intruder.send(datagram(mac, intruder.ip, to_mac, layout.GATEWAY_ADDRESS, OPEN))
            intruder.heard()

            assert counts() == [0, 0]
        assert (
            cloud.run("exec", "--", "ps", "-o", "user=", "-p", relay_of(cloud, intruder))
            == "nobody\n"
        )


def relay_of(cloud, intruder):
    return cloud.run(
        "exec", "--", "pgrep", "-f", f"[t]unnel.relay {intruder.rogue.host.id}"
    ).strip()


@pytest.mark.parametrize(
    "header",
    [HEADER.pack(Kind.FRAME, b"", 2**31), HEADER.pack(Kind.ADD, b"port", 0), b"\xff" * 64, b""],
    ids=["huge", "a claim", "noise", "silence"],
)
def test_a_host_that_breaks_the_format_loses_only_its_stream(cloud, nets, site, intruder, header):
    stream, count = intruder.streams[-1], len(intruder.streams)

    stream.sendall(header)
    intruder.is_silent = not header

    assert has_ended(stream)
    intruder.is_silent = False
    until(lambda: len(intruder.streams) > count)
    until(lambda: (Kind.ADD, intruder.port.id, b"") in intruder.heard())


def test_a_ticket_opens_no_stream_for_another_host_or_after_a_quarantine(
    cloud, make_rogue, intruder
):
    ours = cloud.admin.nested_compute
    assert not opens(make_rogue(), intruder.ticket)
    assert opens(intruder.rogue, intruder.ticket)

    ours.update_host(intruder.rogue.host, quarantined=True)
    until(lambda: not opens(intruder.rogue, intruder.ticket))

    ours.update_host(intruder.rogue.host, quarantined=False)
    until(lambda: cloud.host(intruder.rogue.host).status != "ERROR")
    intruder.rogue.connect()


def opens(rogue, ticket):
    """Slowly, since a grant that is dialled too often is refused as well."""
    time.sleep(1)
    if stream := rogue.open_stream(ticket):
        stream.close()
    return bool(stream)
