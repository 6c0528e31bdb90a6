"""Talking to a fake of QEMU's monitor."""

import json
import socket
import threading

import pytest

from nova_nested.agent import config
from nova_nested.agent.errors import MonitorFailed
from nova_nested.agent.state.server import Places
from nova_nested.agent.vm import monitor

VERSION = {"qemu": {"major": 7, "minor": 2, "micro": 0}, "package": ""}
GREETING = {"QMP": {"version": VERSION, "capabilities": []}}
REFUSAL = {"class": "GenericError", "desc": "No such device"}
EVENT = {"event": "BLOCK_JOB_READY", "timestamp": {"seconds": 1, "microseconds": 0}}


@pytest.fixture
def places(tmp_path_factory):
    made = Places(config.Config(run_dir=tmp_path_factory.mktemp("r")), "vm")
    made.run_folder.mkdir(parents=True)
    yield made
    monitor.close(made)


def serve(places, early_events):
    """One client for each count of events that overtake its first answer. Return what it runs."""
    listening, executed = socket.socket(socket.AF_UNIX), []
    listening.bind(str(monitor.socket_file(places)))
    listening.listen()

    def converse(client, events):
        client.sendall(json.dumps(GREETING).encode() + b"\n")
        while data := client.recv(4096):
            asked = json.loads(data)
            executed.append(asked.pop("execute"))
            if executed[-1] == "hang":
                continue
            answer = {"error": REFUSAL} if executed[-1] == "refused" else {"return": {}}
            answers, events = [*[EVENT] * events, answer | {"id": asked.get("id")}], 0
            answers += [EVENT] * (executed[-1] == "device_del")
            client.sendall("".join(json.dumps(each) + "\n" for each in answers).encode())
            if executed[-1] == "quit":
                return

    def accept():
        with listening:
            for events in early_events:
                with listening.accept()[0] as client:
                    converse(client, events)

    threading.Thread(target=accept, daemon=True).start()
    return executed


def test_an_event_before_the_first_answer_costs_no_command_and_doubles_none(places):
    executed = serve(places, [1, 2, 0])

    assert monitor.execute(places, "cont") == {}
    assert executed == ["qmp_capabilities"] * 3 + ["cont"]


def test_a_monitor_that_never_negotiates_is_given_up(places):
    serve(places, [1] * 5)

    with pytest.raises(MonitorFailed, match="Negotiation failed"):
        monitor.execute(places, "cont")


def test_commands_share_one_connection_also_after_a_refusal(places):
    executed = serve(places, [0])

    monitor.execute(places, "stop")
    with pytest.raises(MonitorFailed, match="No such device"):
        monitor.execute(places, "refused")
    monitor.execute(places, "cont")

    assert executed == ["qmp_capabilities", "stop", "refused", "cont"]


def test_a_command_without_an_answer_costs_the_connection_and_no_later_command(places, monkeypatch):
    executed = serve(places, [0, 0])
    monitor.execute(places, "stop")

    with monkeypatch.context() as patch, pytest.raises(MonitorFailed, match="no answer"):
        patch.setattr(monitor, "_SECONDS", 0.05)
        monitor.execute(places, "hang")
    monitor.execute(places, "cont")

    assert executed[2:] == ["hang", "qmp_capabilities", "cont"]


def test_the_next_qemu_of_a_server_gets_a_connection_of_its_own(places):
    executed = serve(places, [0, 0])
    monitor.execute(places, "quit")

    monitor.close(places)
    monitor.execute(places, "cont")

    assert executed == ["qmp_capabilities", "quit", "qmp_capabilities", "cont"]


def test_an_event_ends_a_wait_before_its_next_poll(places):
    executed = serve(places, [0])

    def is_gone():
        return "device_del" in executed or bool(monitor.execute(places, "device_del"))

    waiter = threading.Thread(
        target=monitor.wait_until, args=(places, is_gone, 3600, 3600), daemon=True
    )
    waiter.start()
    waiter.join(30)

    assert not waiter.is_alive()
