"""The consoles' ports for Nova 33, with a fake relay that says whose console it is."""

import socket
import time

import pytest
import tenacity
from nova import exception

from nova_nested.compute.servers.consoles import console_ports, serial_relay


@pytest.fixture(autouse=True)
def relay(monkeypatch):
    def run(_, proxy, host, server_id):
        proxy.sendall(f"{server_id} on {host}".encode())

    monkeypatch.setattr(serial_relay.Relays, "run", run)
    monkeypatch.setattr(console_ports, "_HOLD_SECONDS", 0)


def connect(console):
    return socket.create_connection((console.host, console.port), timeout=30)


def heard(console):
    with connect(console) as proxy:
        return proxy.recv(100).decode()


def ports(token_seconds=5):
    return console_ports.ConsolePorts(
        "127.0.0.1", "10000:20000", token_seconds, serial_relay.Relays()
    )


def test_a_server_keeps_a_port_of_its_own_with_no_path():
    consoles = ports()
    web, database = consoles("a", "web"), consoles("a", "database")

    assert consoles("b", "web").port == web.port != database.port
    assert web.internal_access_path is None
    for each in ("web", "database"):
        consoles.expect_proxy(each)
    assert (heard(web), heard(database)) == ("web on b", "database on a")


def test_a_port_takes_one_connection_for_each_that_the_proxy_announces():
    consoles = ports()
    web = consoles("a", "web")
    assert heard(web) == ""

    consoles.expect_proxy("web")

    assert (heard(web), heard(web)) == ("web on a", "")


def test_a_connection_that_comes_ahead_of_the_proxys_hears_nothing(monkeypatch):
    monkeypatch.setattr(console_ports, "_HOLD_SECONDS", 60)
    consoles = ports()
    web = consoles("a", "web")
    consoles.expect_proxy("web")

    with connect(web) as stranger, connect(web) as proxy:
        assert (stranger.recv(100), proxy.recv(100)) == (b"", b"")


def test_a_late_connection_is_refused(monkeypatch):
    monkeypatch.setattr(console_ports, "_ARRIVAL_SECONDS", 0.05)
    consoles = ports()
    web = consoles("a", "web")
    consoles.expect_proxy("web")
    time.sleep(0.1)

    assert heard(web) == ""


def test_a_port_is_free_again_once_its_tokens_have_expired():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        number = probe.getsockname()[1]
    consoles = console_ports.ConsolePorts(
        "127.0.0.1", f"{number}:{number + 1}", 1, serial_relay.Relays()
    )
    consoles("a", "web")
    with pytest.raises(exception.SocketPortRangeExhaustedException):
        consoles("a", "database")

    patience = tenacity.Retrying(stop=tenacity.stop_after_delay(30), wait=tenacity.wait_fixed(0.1))
    database = patience(consoles, "a", "database")
    consoles.expect_proxy("database")
    assert heard(database) == "database on a"
