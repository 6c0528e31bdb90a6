import contextlib
import os
import socket
import ssl
import time
from concurrent import futures

import pytest

from nova_nested.common import pki, pump
from nova_nested.compute.exceptions import Explained
from nova_nested.compute.host.streams import Streams
from nova_nested.protocol import dialing, streams
from nova_nested.sandbox import tickets
from tests.unit import samples

WORKER, KEY = samples.an_id(7), pki.new_key().public_key()
HOST = pki.HostCertificate("host", KEY, 0)


def terms(purpose=tickets.Purpose.SNAPSHOT, host="host"):
    return tickets.Terms(host, pki.key_fingerprint(KEY), purpose, "server", 2**20)


@pytest.fixture
def issuer():
    return Streams(WORKER, idle_seconds=60)


def skip(monkeypatch, seconds):
    monkeypatch.setattr(time, "monotonic", lambda real=time.monotonic: real() + seconds)


def test_a_ticket_opens_its_own_stream_once(issuer):
    with issuer.to_host(terms()) as (ticket, ours), issuer.to_host(terms()):
        with issuer.redeem(ticket.secret, HOST)[1] as theirs:
            theirs.sendall(b"mine")

        assert (ours.recv(9), ours.recv(9)) == (b"mine", b"")
        assert issuer.redeem(ticket.secret, HOST) is None


def test_another_host_or_key_neither_uses_a_ticket_nor_spends_it(issuer):
    others = [
        pki.HostCertificate("other", KEY, 0),
        pki.HostCertificate("host", pki.new_key().public_key(), 0),
    ]
    with issuer.to_host(terms()) as (ticket, _):
        assert [issuer.redeem(ticket.secret, each) for each in others] == [None, None]
        issuer.redeem(ticket.secret, HOST)[1].close()


def test_a_ticket_expires_and_whoever_waits_for_it_is_woken(issuer, monkeypatch):
    with issuer.to_host(terms()) as (ticket, ours):
        skip(monkeypatch, tickets.LIFETIME_SECONDS + 1)

        assert issuer.redeem(ticket.secret, HOST) is None
        issuer.cut_overdue()
        assert ours.recv(1) == b""


def test_a_transfer_that_drips_is_cut_but_an_idle_console_is_not(issuer, monkeypatch):
    with (
        issuer.to_host(terms()) as (slow, disk),
        issuer.to_host(terms(tickets.Purpose.CONSOLE)) as (idle, console),
        issuer.redeem(slow.secret, HOST)[1],
        issuer.redeem(idle.secret, HOST)[1] as guest,
    ):
        skip(monkeypatch, 600)
        issuer.cut_overdue()
        guest.sendall(b"login:")

        assert (disk.recv(9), console.recv(9)) == (b"", b"login:")


def test_a_host_with_too_many_streams_gets_no_more_while_others_do(issuer):
    with contextlib.ExitStack() as held:
        for _ in range(tickets.MOST_STREAMS):
            held.enter_context(issuer.to_host(terms()))
        with pytest.raises(Explained, match="streams open"):
            held.enter_context(issuer.to_host(terms()))
        held.enter_context(issuer.to_host(terms(host="other")))


def test_cutting_one_of_two_joined_hosts_ends_the_stream_of_both(issuer):
    with (
        issuer.between(terms(), terms(host="other")) as (first, second),
        issuer.redeem(first.secret, HOST)[1] as source,
        issuer.redeem(second.secret, pki.HostCertificate("other", KEY, 0))[1] as sink,
    ):
        source.sendall(b"disk")
        issuer.cut("host")

        assert (sink.recv(9), sink.recv(9)) == (b"disk", b"")


@pytest.mark.parametrize("is_stream", [True, False])
def test_a_gateway_reads_a_streams_home_from_a_real_client_hello(is_stream):
    tls, hello = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    if is_stream:
        tls.set_alpn_protocols(dialing.alpn_offer(WORKER))
    with pytest.raises(ssl.SSLWantReadError):
        tls.wrap_bio(ssl.MemoryBIO(), hello, server_hostname="gateway.example").do_handshake()

    assert streams.home_named_in(hello.read()) == (WORKER if is_stream else None)


@contextlib.contextmanager
def pumped(**limits):
    (host, outer), (inner, worker) = socket.socketpair(), socket.socketpair()

    def run():
        with outer, inner:
            pump.pump(outer, inner, **limits)

    with futures.ThreadPoolExecutor() as pool, host, worker:
        yield host, worker, pool, pool.submit(run)


def test_the_pump_carries_both_ways_at_once():
    data = os.urandom(5 * 2**20)
    with pumped() as (host, worker, pool, _):
        for end in (host, worker):
            pool.submit(end.sendall, data)

        assert [end.recv(len(data), socket.MSG_WAITALL) for end in (host, worker)] == [data, data]


def test_the_pump_passes_nothing_beyond_the_budget():
    with pumped(most_from_host=4) as (host, worker, _, ended):
        host.sendall(b"four")
        assert worker.recv(9) == b"four"
        host.sendall(b"!")

        assert worker.recv(9) == b""
        assert isinstance(ended.exception(), ConnectionAbortedError)


def test_the_pump_gives_up_on_a_stalled_stream():
    with pumped(idle_seconds=0.01) as (*_, ended):
        assert isinstance(ended.exception(), TimeoutError)
