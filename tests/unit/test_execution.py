"""What becomes of an exec's processes. The commands are real, and no container is around them."""

import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import threading

import pytest

from nova_nested.agent.runtime import execution
from nova_nested.common.process import Process
from nova_nested.protocol.exec_frames import Channel, Kind

# Prints its own ID, and stays.
STAYS = "sh -c 'echo $$ >&2; exec sleep 600'"


def start(cleanup, command):
    """As runc does: in a new session, whose leader is not the command."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    runtime = ["sh", "-c", """sh -c 'echo $$; exec "$@"' sh "$@"; exit""", "sh", *command.command]
    child = subprocess.Popen(runtime, bufsize=0, start_new_session=True, **pipes)
    cleanup.callback(child.wait)
    process = Process(int(child.stdout.readline()))
    cleanup.callback(process.send, signal.SIGKILL)
    ended = os.fdopen(os.dup(process.descriptor), "rb", 0)
    outputs = {Kind.STDOUT: child.stdout, Kind.STDERR: child.stderr}
    return execution.Running(child.stdin, outputs, ended, lambda: child.wait() % 256, process)


@pytest.fixture
def disconnect_from(monkeypatch):
    """Runs a script, and hangs up once it has named processes. Returns those."""
    monkeypatch.setattr("nova_nested.agent.runtime.sessions._GRACE_SECONDS", 0.3)

    def run(script, count=1, until_exit=False):
        ours, theirs = socket.socketpair()
        arguments = (theirs, functools.partial(start, cleanup))
        agent = threading.Thread(target=execution.serve, args=arguments, daemon=True)
        agent.start()
        with ours:
            channel, said, has_exited = Channel(ours), b"", False
            channel.send(Kind.START, json.dumps({"command": ["bash", "-c", script]}).encode())
            channel.send(Kind.STDIN, b"go on\n")
            for kind, data in channel:
                said += data * (kind == Kind.STDERR)
                has_exited |= kind == Kind.EXIT
                if said.count(b"\n") == count and has_exited == until_exit:
                    break
            named = [Process(int(each)) for each in said.split()]
        for each in named:
            cleanup.callback(each.send, signal.SIGKILL)
        agent.join(20)
        return named

    with contextlib.ExitStack() as cleanup:
        yield run


@pytest.mark.parametrize(
    "script",
    [
        f"{STAYS} | {STAYS}",
        f"trap '' HUP; {STAYS} | {STAYS}",
        f"set -m; {STAYS} & {STAYS} & wait",
        f"{STAYS} & {STAYS} & exec yes",
        f"{STAYS} & {STAYS} & exec cat",
    ],
    ids=["pipeline", "deaf-pipeline", "jobs", "leader-loses-its-output", "leader-loses-its-input"],
)
def test_all_of_a_command_ends_when_its_user_disconnects(disconnect_from, script):
    assert [each.wait(20) for each in disconnect_from(script, count=2)] == [True, True]


@pytest.mark.parametrize("script", [f"setsid {STAYS} & wait", f"set -m; nohup {STAYS} & wait"])
def test_what_a_command_has_detached_runs_on(disconnect_from, script):
    (detached,) = disconnect_from(script)

    assert detached.is_running


def test_what_a_command_has_left_behind_at_its_end_runs_on(disconnect_from):
    (left,) = disconnect_from("sleep 600 & echo $! >&2; read -r _", until_exit=True)

    assert left.is_running
