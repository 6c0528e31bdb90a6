"""The consoles' ports for Nova 33, with a fake relay that says whose console it is."""

import socket
import time

import pytest
import tenacity
from nova import exception

from nova_nested.compute.virt import console_ports, serial_relay


@pytest.fixture(autouse=True)
def relay(monkeypatch):
    def run(_, proxy, host, server_id):
        proxy.sendall(f"{server_id} on {host}".encode())

    monkeypatch.setattr(serial_relay.Relays, "run", run)


def heard(console):
    with socket.create_connection((console.host, console.port), timeout=30) as proxy:
        return proxy.recv(100).decode()


def ports(token_seconds=5):
    return console_ports.ConsolePorts(
        "127.0.0.1", "10000:20000", token_seconds, serial_relay.Relays()
    )


def test_a_server_keeps_a_port_of_its_own_with_no_path():
    consoles = ports()
    web, database = consoles.console("a", "web"), consoles.console("a", "database")

    assert consoles.console("b", "web").port == web.port != database.port
    assert web.internal_access_path is None
    assert (heard(web), heard(database)) == ("web on b", "database on a")


def test_a_port_takes_one_connection_each_time_that_nova_asks():
    consoles = ports()
    web = consoles.console("a", "web")

    assert (heard(web), heard(web)) == ("web on a", "")
    assert heard(consoles.console("a", "web")) == "web on a"


def test_a_late_connection_is_refused(monkeypatch):
    monkeypatch.setattr(console_ports, "_ARRIVAL_SECONDS", 0.05)
    web = ports().console("a", "web")
    time.sleep(0.1)

    assert heard(web) == ""


def test_a_port_is_free_again_once_its_tokens_have_expired():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        number = probe.getsockname()[1]
    consoles = console_ports.ConsolePorts(
        "127.0.0.1", f"{number}:{number + 1}", 1, serial_relay.Relays()
    )
    consoles.console("a", "web")
    with pytest.raises(exception.SocketPortRangeExhaustedException):
        consoles.console("a", "database")

    patience = tenacity.Retrying(stop=tenacity.stop_after_delay(30), wait=tenacity.wait_fixed(0.1))
    assert heard(patience(consoles.console, "a", "database")) == "database on a"
