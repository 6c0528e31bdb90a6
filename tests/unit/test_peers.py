"""Which hosts may connect directly, and what a host's port gives to anyone else."""

import contextlib
import os
import queue
import socket
import ssl
import subprocess
import sys

import msgspec
import pytest
from msgspec.structs import replace

from nova_nested.agent.link import peers
from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.protocol.peers import MAX_ADDRESSES, Addresses
from nova_nested.sandbox import claims
from nova_nested.sandbox import peers as rules
from tests.unit import samples
from tests.unit.peers import Machine, secret

HERE, THERE, THIRD = Machine(1), Machine(2), Machine(3)
SECRET = secret()


class Door:
    """A host's listener on loopback, with the connections that it has let in."""

    def __init__(self, machine, *known):
        self.accepted = queue.SimpleQueue()
        self.listener = peers.Listener(
            socket.create_server(("127.0.0.1", 0)),
            lambda: machine.who,
            lambda: known,
            lambda *pair: self.accepted.put(pair),
        )
        self.port = self.listener.port

    def close(self):
        self.listener.close()
        while not self.accepted.empty():
            self.accepted.get()[1].close()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), 10)

    def answer_to(self, first):
        """All that the listener sends to someone who follows these bytes with a TLS hello."""
        sent = ssl.MemoryBIO()
        with contextlib.suppress(ssl.SSLWantReadError):
            ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent).do_handshake()
        with self.connect() as plain, contextlib.suppress(ConnectionResetError):
            plain.sendall(first + sent.read())
            return plain.recv(4096)
        return b""


@pytest.fixture
def door_of():
    with contextlib.ExitStack() as opened:

        def make(machine, *known):
            opened.callback((door := Door(machine, *known)).close)
            return door

        yield make


@pytest.fixture
def door(door_of):
    return door_of(THERE, THIRD.as_peer(secret()), HERE.as_peer(SECRET))


def test_two_peers_connect_at_the_address_that_works_and_know_each_other(door):
    there = THERE.as_peer(SECRET, ("127.0.0.2", "127.0.0.1"))

    with peers.dial(HERE.who, there, door.port) as ours:
        peer, theirs = door.accepted.get(timeout=10)
        ours.sendall(b"hello")
        with theirs:
            assert (peer.host_id, theirs.recv(5), ours.version()) == (HERE.id, b"hello", "TLSv1.3")


def test_peers_connect_whatever_their_clocks_say(door_of):
    here, there = Machine(1, lifetime=-60), Machine(2, lifetime=-60)
    door = door_of(there, here.as_peer(SECRET))

    peers.dial(here.who, there.as_peer(SECRET), door.port).close()

    door.accepted.get(timeout=10)[1].close()


def test_the_listener_sends_no_byte_before_a_knock_that_is_right_and_new(door):
    right = peers.knock(HERE.id, THERE.as_peer(SECRET), door.port)
    wrong = [
        b"",
        peers.knock(HERE.id, THERE.as_peer(secret()), door.port),
        peers.knock(THIRD.id, THERE.as_peer(SECRET), door.port),
        peers.knock(HERE.id, THERE.as_peer(SECRET), door.port + 1),
        # The listener's own knock at its peer, sent back to it.
        peers.knock(THERE.id, HERE.as_peer(SECRET), door.port),
    ]

    assert [door.answer_to(each) for each in wrong] == [b""] * len(wrong)
    assert door.answer_to(right) != b""
    assert door.answer_to(right) == b""


def test_the_secret_does_not_let_another_key_in(door):
    with pytest.raises(ConnectionError):
        peers.dial(replace(THIRD.who, host_id=HERE.id), THERE.as_peer(SECRET), door.port)

    assert door.accepted.empty()


def test_the_secret_does_not_let_another_key_answer(door_of):
    door = door_of(Machine(2), HERE.as_peer(SECRET))

    with pytest.raises(ConnectionError, match="another key"):
        peers.dial(HERE.who, THERE.as_peer(SECRET), door.port)


def test_idle_strangers_keep_no_peer_out_and_hold_few_sockets(door):
    with contextlib.ExitStack() as opened:
        idle = [opened.enter_context(door.connect()) for _ in range(peers.MOST_WAITING + 1)]

        peers.dial(HERE.who, THERE.as_peer(SECRET), door.port).close()

        idle[0].settimeout(peers.HANDSHAKE_SECONDS / 2)
        assert idle[0].recv(1) == b""
    door.accepted.get(timeout=10)[1].close()


def test_a_peer_that_stalls_its_handshakes_keeps_out_only_itself(door_of):
    other = secret()
    door = door_of(THERE, HERE.as_peer(SECRET), THIRD.as_peer(other))
    with contextlib.ExitStack() as opened:
        for _ in range(peers.MOST_HANDSHAKES_OF_PEER):
            knock = peers.knock(HERE.id, THERE.as_peer(SECRET), door.port)
            opened.enter_context(door.connect()).sendall(knock)

        peers.dial(THIRD.who, THERE.as_peer(other), door.port).close()

        assert door.answer_to(peers.knock(HERE.id, THERE.as_peer(SECRET), door.port)) == b""
    door.accepted.get(timeout=10)[1].close()


def test_a_closed_listener_takes_no_connection(door):
    door.listener.close()

    with pytest.raises(ConnectionError, match="none of its addresses"):
        peers.dial(HERE.who, THERE.as_peer(SECRET), door.port)


def test_no_peer_is_told_an_address_that_is_not_one_other_machines():
    refused = (
        *("127.0.0.1", "127.9.9.9", "::1", "0.0.0.0", "0.1.2.3", "::", "169.254.1.1", "fe80::1"),
        *("224.0.0.1", "ff02::1", "255.255.255.255", "::ffff:127.0.0.1", "::ffff:192.0.2.1"),
        *("::127.0.0.1", "192.0.2.1/24", "2130706433", "0177.0.0.1", "cafe"),
    )
    report = samples.report(addresses=(*refused, "192.168.1.7", "fd00:0::7", "192.168.1.7"))

    assert claims.facts(report, messages.Size(1, 1, 1)).addresses == ("192.168.1.7", "fd00::7")


def test_a_host_reports_only_a_few_addresses():
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(["192.0.2.1"] * (MAX_ADDRESSES + 1), Addresses)


def joined(number, **changes):
    own = {"id": samples.an_id(number), "key_fingerprint": f"{number:064x}"}
    return replace(samples.host(), **own | changes)


def test_a_pair_shares_a_secret_that_no_other_pair_or_key_has():
    one, two, three = joined(1), joined(2), joined(3)

    def of(host, other, cloud=SECRET):
        return rules.peer(host, other, cloud).secret

    rejoined = joined(2, key_fingerprint="f" * 64)
    assert of(one, two) == of(two, one)
    assert of(one, two) not in (of(one, three), of(one, rejoined), of(one, two, secret()))
    assert repr(of(one, two)) not in repr(rules.peer(one, two, SECRET))


@pytest.mark.parametrize(
    "changes",
    [
        {"zone_id": samples.an_id(99)},
        {"quarantine": "it broke the protocol"},
        {"phase": records.Phase.RECLAIMING},
        {"key_fingerprint": None},
        {"id": samples.an_id(1)},
    ],
    ids=lambda each: next(iter(each)),
)
def test_only_admitted_hosts_of_one_zone_are_peers(changes):
    one, other = joined(1), joined(2, **changes)

    assert (rules.peer(one, other, SECRET), rules.peer(other, one, SECRET)) == (None, None)


@pytest.mark.skipif(os.geteuid() != 0, reason="it makes a network namespace")
def test_a_host_reports_the_addresses_of_its_working_interfaces():
    script = """
        ip link set lo up
        ip link add lan up type veth peer other
        ip link set other up
        ip link add unplugged up type veth peer off
        ip address add fd00::7/64 dev lan nodad
        ip address add 192.0.2.7/24 dev other
        ip address add 198.51.100.7/24 dev unplugged
        "$0" -c 'from nova_nested.agent.link import addresses; print(*addresses.own())'
    """
    command = ["unshare", "--net", "sh", "-ec", script, sys.executable]

    assert subprocess.check_output(command, text=True) == "192.0.2.7 fd00::7\n"
