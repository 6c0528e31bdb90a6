"""`--guards-off` runs each test marked `guard` with that guard off, and expects it to fail.

The mark takes where the guard is, and then the changes that `tampered.py` makes there.
"""

import contextlib
import importlib
import subprocess
import sys

import pytest

from tests.functional import harness, tampered

_SERVICES = {
    "api": ("nova-nested.conf", "Booting worker"),
    "compute": ("nova-nested.conf", "is listening"),
    "gateway": ("gateway.conf", "is listening"),
}


def pytest_addoption(parser):
    parser.addoption("--guards-off", action="store_true", help=__doc__.partition("\n")[0])


def pytest_collection_modifyitems(config, items):
    if config.getoption("--guards-off"):
        items[:] = [each for each in items if each.get_closest_marker("guard")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if not item.config.getoption("--guards-off"):
        return (yield)
    try:
        yield
    except (AssertionError, pytest.fail.Exception) as error:
        pytest.xfail(" ".join(str(error).split())[:150])
    pytest.fail("The test passes with its guard off.")


@pytest.fixture(autouse=True)
def _guard_off(request, monkeypatch):
    with contextlib.ExitStack() as stack:
        if request.config.getoption("--guards-off"):
            where, *changes = request.node.get_closest_marker("guard").args
            if where == "here":
                for module, change in (each.split(":", 1) for each in changes):
                    tampered.apply(importlib.import_module(module), change, monkeypatch.setattr)
            else:
                stack.enter_context(switched_off(request.getfixturevalue("cloud"), where, *changes))
        yield


@contextlib.contextmanager
def switched_off(cloud, where, *changes):
    """`where` is one of our services, or "agent" for that of host-1."""
    start = [sys.executable, harness.HERE / "tampered.py"]
    is_joined = (cloud.state("host-1") / "identity.json").exists()

    def reconnect():
        if is_joined:
            harness.until(lambda: cloud.agent_status("host-1")["agent"] == "connected")
            host = cloud.admin.nested_compute.get_host(cloud.agent_status("host-1")["host"])
            cloud.host_with(host, "READY")

    if where == "agent":
        command = [
            "on",
            "host-1",
            "--",
            *start,
            "nova_nested.agent.cli.main",
            *changes,
            "--",
            "run",
        ]
        with (
            cloud.agent_down("host-1"),
            subprocess.Popen(**harness.lab_command(cloud.lab.folder, *command)) as agent,
        ):
            try:
                reconnect()
                yield
            finally:
                agent.terminate()
    elif where == "tunnel":
        files = (
            f"--config-file={cloud.lab.etc / f}" for f in ("nova-nested.conf", "tunnel-1.conf")
        )
        command = [*start, "nova_nested.tunnel.main", *changes, "--", *files]
        with cloud.replaced("nested-tunnel-1", command, "is running"):
            yield
    else:
        file, ready = _SERVICES[where]
        command = [*start, f"nova_nested.{where}.main", *changes, "--", "--config-file"]
        with cloud.replaced(f"nested-{where}", [*command, cloud.lab.etc / file], ready):
            reconnect()
            yield
    reconnect()
