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
EVENT = {"event": "BLOCK_JOB_READY", "timestamp": {"seconds": 1, "microseconds": 0}}


@pytest.fixture
def places(tmp_path_factory):
    made = Places(config.Config(run_dir=tmp_path_factory.mktemp("r")), "vm")
    made.run_folder.mkdir(parents=True)
    return made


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
            answers, events = [*[EVENT] * events, {"return": {}, "id": asked.get("id")}], 0
            client.sendall("".join(json.dumps(each) + "\n" for each in answers).encode())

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
