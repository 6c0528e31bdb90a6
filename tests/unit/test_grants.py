"""Streams on grants, through a real gateway that has no worker."""

import contextlib
import ssl

import pytest

from nova_nested.agent.link import identity
from nova_nested.common import grants, pki, threads
from nova_nested.protocol import dialing
from tests.unit import gateways, samples

WORKER, HOST, KEY = samples.an_id(7), samples.an_id(1), pki.new_key()
OF_HOST = {"host_id": HOST, "key_fingerprint": pki.key_fingerprint(KEY.public_key())}


@pytest.fixture(scope="module")
def gateway():
    with gateways.running() as running:
        running.grants.note_gateways(WORKER, {})
        yield running


def dial(gateway, secret, host=HOST, key=KEY, through=None):
    authorities = pki.Trust((gateway.authority,)).certificates_pem
    tls = ssl.create_default_context(cadata=authorities)
    if key:
        certificate = gateway.authority.certify_host(host, key.public_key(), 60)
        tls = identity.tls_context(authorities, pki.key_pem(key) + pki.certificate_pem(certificate))
    url = f"//127.0.0.1:{(through or gateway).port}"
    stream = dialing.dial_once(url, tls, WORKER, secret, lambda: dialing.connect(url))
    stream.settimeout(30)
    return stream


def has_ended(stream):
    with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
        return stream.recv(1) == b""
    return True


@pytest.fixture
def export(gateway):
    secret = gateway.grants.issue(grants.Grant(**OF_HOST))
    with gateway.grants.listen(secret) as listening:
        listening.settimeout(30)
        yield secret, listening


def test_a_grant_opens_stream_after_stream_and_each_ends_the_one_before(gateway, export):
    secret, listening = export
    with (
        dial(gateway, secret) as older,
        listening.accept()[0] as first,
        dial(gateway, secret) as newer,
        listening.accept()[0] as second,
    ):
        newer.sendall(b"write")

        assert (second.recv(9), first.recv(9)) == (b"write", b"")
        assert has_ended(older)
        assert gateway.grants.is_carried(secret)
    assert threads.poll(lambda: not gateway.grants.is_carried(secret), 30)


@pytest.mark.parametrize(
    "shown", [{"host": samples.an_id(2)}, {"key": pki.new_key()}, {"key": None}]
)
def test_a_grant_is_of_no_use_without_its_hosts_key(gateway, export, shown):
    secret, listening = export
    with dial(gateway, secret) as rightful, listening.accept()[0] as inner:
        with pytest.raises(ConnectionError):
            dial(gateway, secret, **shown)
        inner.sendall(b"read")

        assert rightful.recv(9) == b"read"


def test_revoking_a_grant_ends_its_stream_and_refuses_the_next(gateway, export):
    secret, _ = export
    with dial(gateway, secret) as stream:
        gateway.grants.revoke(secret)

        assert has_ended(stream)
    with pytest.raises(dialing.Refused):
        dial(gateway, secret)


def test_a_grant_that_is_dialled_without_pause_is_refused(gateway, export):
    secret, _ = export
    with pytest.raises(ConnectionError):
        for _ in range(100):
            dial(gateway, secret).close()


def test_the_two_grants_of_a_meeting_are_joined_again_after_either_leaves(gateway):
    ours = gateway.grants.issue(grants.Grant(**OF_HOST, meeting="a"))
    theirs = gateway.grants.issue(grants.Grant(host_id=HOST, key_fingerprint=None, meeting="a"))
    stranger = gateway.grants.issue(grants.Grant(**OF_HOST, meeting="b"))
    for _ in range(2):
        with dial(gateway, stranger), dial(gateway, ours) as host:
            host.sendall(b"frame")
            assert not gateway.grants.is_carried(ours)
            with dial(gateway, theirs, key=None) as service:
                assert service.recv(9) == b"frame"
                assert gateway.grants.is_carried(ours)
                assert not gateway.grants.is_carried(stranger)
            assert has_ended(host)
        assert threads.poll(lambda: not gateway.grants.is_carried(ours), 30)


def test_another_gateway_passes_a_stream_on_to_the_grants_home(gateway, export):
    secret, listening = export
    with gateways.running() as other:
        other.grants.note_gateways(samples.an_id(8), {WORKER: f"127.0.0.1:{gateway.port}"})
        with dial(gateway, secret, through=other) as stream, listening.accept()[0] as inner:
            stream.sendall(b"write")

            assert inner.recv(9) == b"write"
