"""Streams that one gateway passes on to another's public port."""

import contextlib
import select
import socket
import ssl
from unittest import mock

import pytest

from nova_nested.common import grants
from nova_nested.common.token_bucket import TokenBuckets
from nova_nested.gateway import connection_limits, stream_server
from nova_nested.protocol import dialing
from tests.unit import samples

BURST = 3


def client_hello(is_stream):
    tls, hello = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    tls.set_alpn_protocols(dialing.alpn_offer(samples.an_id(7)) if is_stream else [])
    with contextlib.suppress(ssl.SSLWantReadError):
        tls.wrap_bio(ssl.MemoryBIO(), hello, server_hostname="gateway.example").do_handshake()
    return hello.read()


@pytest.mark.parametrize(
    ("source", "is_stream", "is_limited"),
    [("127.0.0.2", True, False), ("127.0.0.2", False, True), ("127.0.0.3", True, True)],
)
def test_only_another_gateways_streams_are_spared_the_limit(source, is_stream, is_limited):
    taken = []
    with connection_limits.LimitedListener("127.0.0.1", 0, TokenBuckets(1e-9, BURST)) as entrance:
        entrance.note_gateways(["127.0.0.2:8791", "[2001:db8::1]:8791", "gateway.example:8795"])
        entrance.on_stream = lambda connection, *_: taken.append(connection)
        for _ in range(2 * BURST):
            with (
                socket.create_connection(entrance.getsockname(), 30, (source, 0)) as caller,
                contextlib.suppress(ConnectionAbortedError),
            ):
                caller.sendall(client_hello(is_stream))
                taken.append(entrance.accept()[0])

    assert len(taken) == (BURST if is_limited else 2 * BURST)


def test_a_stream_whose_hello_comes_late_is_not_taken_for_a_link():
    streams_taken = []
    with (
        connection_limits.LimitedListener("127.0.0.1", 0, TokenBuckets(1, BURST)) as entrance,
        socket.create_connection(entrance.getsockname(), 30) as slow_host,
    ):
        entrance.on_stream = lambda connection, *_: streams_taken.append(connection)
        if not select.select([entrance], [], [], 1.5)[0]:
            slow_host.sendall(client_hello(is_stream=True))

        with pytest.raises(ConnectionAbortedError):
            entrance.accept()

    assert len(streams_taken) == 1


def test_a_gateway_does_not_pass_a_stream_on_to_itself(caplog, tmp_path):
    server, vouch = stream_server.StreamServer(mock.Mock(), str(tmp_path / "compute")), mock.Mock()
    with socket.create_server(("127.0.0.1", 0)) as own:
        folder = grants.GrantFolder(tmp_path / "compute").prepare(None)
        folder.note_gateways("own", {samples.an_id(7): "{}:{}".format(*own.getsockname())})
        with socket.create_connection(own.getsockname()) as host:
            host.sendall(client_hello(is_stream=True))

            server.route(own.accept()[0], samples.an_id(7), vouch)

        assert own.accept()[0].recv(1) == b""
    assert "peer_host" in caplog.text
    assert not vouch.called
