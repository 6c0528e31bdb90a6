"""A peer's root writes whatever it likes into its direct path to an honest host.

It has a port on the first network, whose groups let it send only to the ports OPEN and SHUT.
"""

import contextlib
import os
import socket
import uuid

import pytest
from msgspec.structs import replace

from nova_nested.agent.link import peers
from nova_nested.agent.system import commands
from nova_nested.protocol.messages import MAX_DIRECT_PORTS, Policy, Rule
from nova_nested.protocol.peers import FRAMES_PORT
from nova_nested.protocol.tunnel_frames import HEADER, Kind
from tests.unit import direct_site, frames
from tests.unit import peers as machines
from tests.unit.direct_site import NETWORK, OPEN, OTHER_NETWORK, SERVER, SHUT, eventually

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not commands.find("nft"), reason="It needs root and nftables."
)

# The victim lets it in, and the intruder's own groups do not let it out.
BARRED = 82
OWN_POLICY = Policy(tuple(Rule("egress", v, 17, OPEN, SHUT) for v in (4, 6)))
VICTIM_POLICY = Policy(
    (*SERVER.rules, Rule("ingress", 4, 17, BARRED, BARRED), Rule("ingress", 4, 1))
)


class Intruder:
    def __init__(self, site):
        self.site, self.target, self.host, third = site, site.host(), site.host(), site.host()
        self.victim, self.own = (
            site.guest(self.target, VICTIM_POLICY),
            site.guest(self.host, OWN_POLICY),
        )
        self.neighbour, self.remote = site.guest(self.target), site.guest(third)
        self.elsewhere = [site.guest(self.target, None, OTHER_NETWORK) for _ in range(2)]
        site.cloud.run("ip link set br0 down")
        site.tell(self.target, third)
        eventually(lambda: third.id in self.target.connected())
        self.stream = None

    def dial(self, machine=None, secret=None):
        target = replace(self.site.peer(self.target), secret=secret or self.site.secret)
        with self.host.entered():
            self.stream = peers.dial((machine or self.host.machine).who, target, FRAMES_PORT)
        self.stream.settimeout(20)
        self.reader = self.stream.makefile("rb")

    def hang_up(self):
        if self.stream:
            self.reader.close()
            self.stream.close()

    def name(self, *port_ids):
        labels = (uuid.UUID(each).bytes for each in port_ids)
        self.stream.sendall(b"".join(HEADER.pack(Kind.ADD, each, 0) for each in labels))

    def send(self, frame, network=NETWORK):
        header = HEADER.pack(Kind.FRAME, uuid.UUID(network).bytes, 10 + len(frame))
        self.stream.sendall(header + bytes(10) + frame)

    def hear(self):
        """The kind, the label and the frame of the next message. None at the end."""
        with contextlib.suppress(ConnectionError):
            if header := self.reader.read(HEADER.size):
                kind, label, length = HEADER.unpack(header)
                return kind, str(uuid.UUID(bytes=label)), self.reader.read(length)[10:]
        return None

    def gets_through(self, guest, attempts, network=NETWORK):
        """The names of the frames that get to a guest. It may be on another host or network."""
        wire, sure = guest.wire(), self.victim.wire()
        for each in attempts.values():
            self.send(each, network)
        self.send(last := frames.datagram(self.own.v4, self.victim.v4, OPEN, os.urandom(8)))
        heard = direct_site.heard_before(sure, last)
        if guest is not self.victim:
            # What the honest host passes on would come before what its own guest now sends.
            sender = self.victim if guest.network == NETWORK else self.elsewhere[1]
            sender.wire().send(last := frames.datagram(sender.v4, guest.v4, OPEN, os.urandom(8)))
            heard = direct_site.heard_before(wire, last)
        return [name for name, frame in attempts.items() if frame[-24:] in {h[-24:] for h in heard}]


@pytest.fixture(scope="module")
def site_with_intruder(tmp_path_factory):
    with contextlib.ExitStack() as cleanup:
        yield Intruder(direct_site.Site(cleanup, tmp_path_factory.mktemp("site")))


@pytest.fixture
def intruder(site_with_intruder):
    site_with_intruder.dial()
    while site_with_intruder.hear()[0] != Kind.ADD:
        pass
    yield site_with_intruder
    site_with_intruder.hang_up()


def datagram(source, sink, port=OPEN, **options):
    return frames.datagram(source, sink, port, os.urandom(24), **options)


def test_a_peer_passes_no_group_and_forges_no_address(intruder):
    own, victim, neighbour, remote = (
        intruder.own,
        intruder.victim,
        intruder.neighbour,
        intruder.remote,
    )
    attempts = {
        "honest": datagram(own.v4, victim.v4),
        "honest IPv6": datagram(own.v6, victim.v6),
        "honest ARP": frames.arp_reply(own.v4, victim.v4),
        "honest advertisement": frames.advertisement(own.v6, victim.v6, own.ip6),
        "a closed port": datagram(own.v4, victim.v4, SHUT),
        "a closed port of IPv6": datagram(own.v6, victim.v6, SHUT),
        "past its own groups": datagram(own.v4, victim.v4, BARRED),
        "a reply to nothing": datagram(own.v4, victim.v4, 4000, from_port=OPEN),
        "an unknown address": datagram((own.mac, "10.1.0.99"), victim.v4),
        "an unknown MAC": datagram(("02:00:00:00:00:09", own.ip), victim.v4),
        "another's address": datagram((own.mac, remote.ip), victim.v4),
        "another's IPv6 address": datagram((own.mac, remote.ip6), victim.v6),
        "as the host's own port": datagram(neighbour.v4, victim.v4),
        "as a third host's port": datagram(remote.v4, victim.v4),
        "to be routed on": datagram(own.v4, (victim.mac, "10.9.0.1")),
        "under another's rules": datagram(own.v4, (victim.mac, neighbour.ip)),
        "a broadcast": datagram(own.v4, (frames.EVERYONE, victim.ip)),
        "a multicast": datagram(own.v6, (victim.mac, "ff02::1:ff00:2")),
        "a VLAN": frames.tagged(datagram(own.v4, victim.v4)),
        "another protocol": datagram(own.v4, victim.v4).replace(b"\x08\x00", b"\x88\xb5", 1),
        "as DHCP server": datagram(own.v4, victim.v4, 68, from_port=67),
        "as router": frames.router_advertisement((own.mac, own.link_local), victim.v6),
        "ARP for the gateway": frames.arp_reply(own.v4, victim.v4, (own.mac, "10.1.0.1")),
        "ARP for another": frames.arp_reply(own.v4, victim.v4, remote.v4),
        "advertising another": frames.advertisement(own.v6, victim.v6, remote.ip6),
    }

    assert intruder.gets_through(victim, attempts) == [
        each for each in attempts if "honest" in each
    ]


def test_a_peer_sends_no_error_that_its_own_groups_bar(intruder):
    victim, neighbour, wire = intruder.victim, intruder.neighbour, intruder.neighbour.wire()
    victim.wire().send(sent := datagram(victim.v4, neighbour.v4))
    direct_site.heard_before(wire, sent)
    error = frames.unreachable(intruder.own.v4, victim.v4, sent)
    heard = victim.wire()

    intruder.gets_through(victim, {"error": error})

    intruder.send(last := datagram(intruder.own.v4, victim.v4))
    assert error not in direct_site.heard_before(heard, last)


def test_a_peer_reaches_no_other_network_and_no_third_host(intruder):
    own, remote, (one, other) = intruder.own, intruder.remote, intruder.elsewhere
    attempts = {"as itself": datagram(own.v4, one.v4), "as one there": datagram(other.v4, one.v4)}
    onward = {
        "as itself": datagram(own.v4, remote.v4),
        "as ours": datagram(intruder.victim.v4, remote.v4),
    }

    assert intruder.gets_through(one, attempts) == []
    assert intruder.gets_through(one, attempts, OTHER_NETWORK) == []
    assert intruder.gets_through(remote, onward) == []


def test_a_peer_hears_only_what_its_own_ports_groups_let_in_whatever_it_claims(intruder):
    victim, own, site = intruder.victim, intruder.own, intruder.site
    intruder.name(*(each.id for each in site.guests))
    eventually(lambda: intruder.host.id in intruder.target.connected())
    wire, heard = victim.wire(), []

    for sink in (own, intruder.neighbour, intruder.remote):
        wire.send(datagram(victim.v4, sink.v4))
    wire.send(last := frames.arp_reply(victim.v4, own.v4))

    while (Kind.FRAME, NETWORK, last) != (message := intruder.hear()):
        heard.append(message)
    # The guests' own kernels may answer what earlier tests have sent.
    assert [
        frame for kind, _, frame in heard if frame[12:14] == b"\x08\x00" and frame[23] == 17
    ] == []
    named = {label for kind, label, _ in heard if kind == Kind.ADD}
    assert named <= {victim.id, intruder.neighbour.id, own.id}


@pytest.mark.parametrize("abuse", ["a huge frame", "too many ports"])
def test_a_peer_that_breaks_the_format_loses_only_its_stream(intruder, abuse):
    if abuse == "a huge frame":
        intruder.stream.sendall(HEADER.pack(Kind.FRAME, b"", 2**31))
    else:
        intruder.name(*(str(uuid.uuid4()) for _ in range(MAX_DIRECT_PORTS + 1)))

    # Pings would keep a stream open that was only silent.
    with contextlib.suppress(OSError):
        for _ in range(15):
            intruder.stream.sendall(HEADER.pack(Kind.PING, b"", 0))
            if not intruder.hear():
                break
        else:
            pytest.fail("The stream is still open.")
    assert intruder.victim.reaches(intruder.remote, seconds=20)


def test_a_host_that_is_not_in_the_table_gets_no_byte(site_with_intruder):
    intruder = site_with_intruder
    with pytest.raises(ConnectionError):
        intruder.dial(machines.Machine(9 << 96))
    with pytest.raises(ConnectionError):
        intruder.dial(secret=machines.secret())
    scan = intruder.host.socket()
    scan.connect((intruder.target.address, FRAMES_PORT))
    scan.sendall(bytes(peers.KNOCK_BYTES))
    assert scan.recv(1, socket.MSG_PEEK) == b""


def test_a_port_that_has_been_evacuated_is_no_longer_its_old_hosts(intruder):
    """The old host keeps its stream, for another port."""
    site, own, victim = intruder.site, intruder.own, intruder.victim
    intruder.own = site.guest(intruder.host, OWN_POLICY)
    site.tell(intruder.target)
    assert intruder.gets_through(victim, {"before": datagram(own.v4, victim.v4)}) == ["before"]

    own.host = intruder.remote.host
    site.tell(intruder.target)

    claims = {"IP": datagram(own.v4, victim.v4), "ARP": frames.arp_reply(own.v4, victim.v4)}
    assert intruder.gets_through(victim, claims) == []
