"""A stream passes every kind of proxy that a link does. The gateway is a fake, with real TLS."""

import base64
import contextlib
import os
import socket
import ssl
from concurrent import futures

import pytest

from nova_nested.agent.link import identity, proxy, streams
from nova_nested.common import pki, pump
from nova_nested.protocol import dialing, messages
from tests.functional import proxies
from tests.unit import samples

TICKET = messages.Ticket(samples.an_id(7), os.urandom(messages.SECRET_BYTES))


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """It also vouches for a TLS proxy, as one that the machine trusts."""
    made = pki.Authority.create()
    (tmp_path / "trusted").write_text(pki.certificate_pem(made.certificate))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted"))
    return made


def server_context(authority, file):
    key, context = pki.new_key(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate = authority.certify_gateway(["127.0.0.1"], key.public_key())
    file.write_text(pki.key_pem(key) + pki.certificate_pem(certificate))
    context.load_cert_chain(file)
    context.set_alpn_protocols([dialing.PROTOCOL])
    return context


def a_host(authority, gateway, through):
    key = pki.new_key()
    own = pki.certificate_pem(authority.certify_host(samples.an_id(2), key.public_key(), 60))
    return identity.Identity(
        host_id=samples.an_id(2),
        gateway_url="wss://{}:{}".format(*gateway),
        token_digest="",
        key=pki.key_pem(key),
        credentials=messages.Credentials(own, pki.certificate_pem(authority.certificate), 0),
        proxy=through,
    )


def echo(listening, tls):
    with tls.wrap_socket(listening.accept()[0], server_side=True) as stream:
        assert stream.recv(len(TICKET.secret)) == TICKET.secret
        stream.sendall(dialing.WELCOME)
        with contextlib.suppress(OSError):
            while data := stream.recv(2**16):
                stream.sendall(data)


@pytest.mark.parametrize(
    ("scheme", "login"),
    [
        ("http", base64.b64encode(b"me:p@ss")),
        ("https", base64.b64encode(b"me:p@ss")),
        ("socks4", b"me\0"),
        ("socks4a", b"me\0"),
        ("socks5", b"\2me\4p@ss"),
        ("socks5h", b"\2me\4p@ss"),
    ],
)
def test_a_stream_passes_a_proxy_with_its_login(authority, tmp_path, scheme, login):
    tls, data = server_context(authority, tmp_path / "own"), os.urandom(2**20)
    with (
        futures.ThreadPoolExecutor() as threads,
        socket.create_server(("127.0.0.1", 0)) as listening,
        proxies.running(listening.getsockname(), tls if scheme == "https" else None) as through,
    ):
        listening.settimeout(30)
        threads.submit(echo, listening, tls)
        url = f"{scheme}://me:p%40ss@{through.address}"
        options = [(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10)]

        stream = streams.dial(a_host(authority, listening.getsockname(), url), TICKET, options)

        with pump.in_the_clear(stream) as plain:
            threads.submit(plain.sendall, data)
            assert plain.recv(len(data), socket.MSG_WAITALL) == data
    assert len(through.asked) == 1 and login in through.heard


def test_a_tls_proxy_that_the_machine_does_not_trust_hears_nothing(authority, tmp_path):
    stranger = server_context(pki.Authority.create(), tmp_path / "own")

    with (
        proxies.running(("127.0.0.1", 0), stranger) as through,
        pytest.raises(ssl.SSLCertVerificationError),
    ):
        proxy.connect("wss://127.0.0.1:1", f"https://me:secret@{through.address}")

    assert through.heard == b""
