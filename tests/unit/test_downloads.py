"""The gateway serves the agent's packages, and nothing else of its machine."""

import contextlib
import http.client
import os
import socket
import ssl

import pytest
from websockets.sync import client

from nova_nested.gateway import peer
from nova_nested.protocol import wire
from tests.unit import gateways

FILE = "nova-nested-agent-1.0+g1-x86_64.tar.gz"
# More than the sockets' buffers hold.
CONTENT = os.urandom(1024) * 20_000
ANYONE = ssl._create_unverified_context()


@contextlib.contextmanager
def serving(**options):
    with gateways.running(**{"download_mb_per_second": 1000} | options) as gateway:
        (gateway.packages / FILE).write_bytes(CONTENT)
        yield gateway


@pytest.fixture(scope="module")
def gateway():
    with serving() as running:
        yield running


def get(gateway, name, source="127.0.0.1"):
    connection = http.client.HTTPSConnection(
        "127.0.0.1", gateway.port, timeout=60, source_address=(source, 0), context=ANYONE
    )
    connection.request("GET", f"/agent/{name}")
    return connection.getresponse()


@pytest.mark.parametrize("name", [FILE, FILE.replace("+", "%2B")])
def test_a_package_arrives_whole_without_a_certificate(gateway, name):
    assert get(gateway, name).read() == CONTENT


def test_nothing_but_a_package_in_the_folder_is_served(gateway):
    odd = {kind: f"nova-nested-agent-{kind}.tar.gz" for kind in ("link", "pipe", "folder", "none")}
    (gateway.packages / "notes").write_text("private")
    (gateway.packages / odd["link"]).symlink_to("../ca.crt")
    (gateway.packages / odd["folder"]).mkdir()
    os.mkfifo(gateway.packages / odd["pipe"])
    escapes = ["../ca.crt", "..%2Fca.crt", f"{odd['folder']}/../{FILE}", f"{FILE}%00", f"{FILE}%0A"]

    for name in ("", "notes", *odd.values(), *escapes, str(gateway.packages / FILE)):
        assert get(gateway, name).status == 404, name


def test_stalled_downloads_are_bounded_and_hold_up_neither_a_join_nor_a_stop():
    with serving(downloads_at_once=4) as gateway:
        sources = [f"127.0.0.{each}" for each in (2, 2, 3, 4, 5, 6)]
        stalled = [get(gateway, FILE, each) for each in sources]
        assert [each.status for each in stalled] == [200, 503, 200, 200, 200, 503]

        url = f"wss://127.0.0.1:{gateway.port}{wire.AUTHORITIES_PATH}"
        with client.connect(url, ssl=ANYONE, subprotocols=wire.VERSIONS, proxy=None) as joining:
            assert "BEGIN CERTIFICATE" in joining.recv(60)

        stalled[0].close()
        assert any(get(gateway, FILE, "127.0.0.6").status == 200 for _ in range(150))
        gateway.process.terminate()
        assert gateway.process.wait(30) == 0


@pytest.mark.slow
def test_a_download_outlasts_the_limit_that_ends_a_silent_caller(gateway):
    answer = get(gateway, FILE)
    plain = socket.create_connection(("127.0.0.1", gateway.port), 6 * peer.HANDSHAKE_SECONDS)

    with ANYONE.wrap_socket(plain) as silent, contextlib.suppress(ConnectionError):
        assert silent.recv(1) == b""

    assert answer.read() == CONTENT
