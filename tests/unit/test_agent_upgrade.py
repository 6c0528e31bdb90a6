"""Upgrading on a machine without systemd, from a real gateway. The agents are shell scripts."""

import hashlib
import platform
import shutil
import signal
import tarfile

import msgspec
import pytest

from nova_nested.agent import config as configuration
from nova_nested.agent.daemon import service
from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity
from nova_nested.agent.package import switch, trees, upgrade
from nova_nested.agent.state import stored, upgrades
from nova_nested.agent.system import installation, units
from nova_nested.common import threads
from nova_nested.protocol import messages, packages
from tests.unit import gateways, samples

# It runs under a shell from its own tree, as the agent does under its own Python.
LAUNCHER = """#!/bin/sh
bin=$(dirname "$(readlink -f "$0")")
[ "$1" = run ] || exit {version_status}
exec "$bin/sh" "$bin/agent" run
"""
AGENT = """{first}
printf '{state}' >$RUN/state
printf '%s' "$$ $(cut -d' ' -f22 /proc/$$/stat)" >$RUN/agent
while sleep 0.05; do :; done
"""


@pytest.fixture(scope="module")
def gateway():
    with gateways.running() as running:
        yield running


class Machine:
    def __init__(self, folder, gateway):
        self.config = configuration.Config(folder / "state", folder / "run")
        self.folder, self.gateway = folder, gateway
        for each in (self.config.state_dir, self.config.run_dir):
            each.mkdir()
        authority = (gateway.packages.parent / "ca.crt").read_text()
        who = identity.Identity(
            host_id=samples.an_id(1),
            gateway_url=f"wss://127.0.0.1:{gateway.port}",
            token_digest="",
            key="",
            credentials=messages.Credentials("", authority, 0),
            proxy="",
        )
        stored.write(identity.joined_file(self.config), who)

    def tree(self, parent, version, state="connected", first="", version_status=0):
        (programs := parent / version / "bin").mkdir(parents=True)
        shutil.copy("/bin/sh", programs)
        (programs / "agent").write_text(AGENT.format(first=first, state=state))
        (programs / "nova-nested-agent").write_text(LAUNCHER.format(version_status=version_status))
        (programs / "nova-nested-agent").chmod(0o755)
        return parent / version

    def start(self, **options):
        trees.make_current(tree := self.tree(installation.HOME, "1", **options))
        environment = {"RUN": str(self.config.run_dir), "PATH": "/usr/bin:/bin"}
        service.start_detached(self.config, [tree / installation.COMMAND, "run"], environment)
        assert threads.poll(lambda: service.running_agent(self.config), 30)

    def offer(self, version, **options):
        file = self.gateway.packages / f"nova-nested-agent-{version}-any.tar.gz"
        shutil.rmtree(self.folder / "built", ignore_errors=True)
        with tarfile.open(file, "w:gz") as archive:
            archive.add(self.tree(self.folder / "built", version, **options), version)
        digest, size = hashlib.sha256(file.read_bytes()).hexdigest(), file.stat().st_size
        package = packages.Package(version, platform.machine(), file.name, digest, size)
        (self.gateway.packages / packages.INDEX).write_bytes(msgspec.json.encode([package]))
        return package

    def versions(self):
        """The one that runs, the current one, and all that are installed."""
        assert threads.poll(lambda: service.running_agent(self.config), 30)
        running = trees.of_process(service.running_agent(self.config).pid).name
        installed = sorted(e.name for e in installation.HOME.iterdir() if e.name != "current")
        return running, trees.current().name, installed


@pytest.fixture
def machine(tmp_path, gateway, monkeypatch):
    monkeypatch.setattr(installation, "HOME", tmp_path / "opt")
    monkeypatch.setattr(installation, "CURRENT", tmp_path / "opt/current")
    monkeypatch.setattr(trees, "_LINK_IN_PATH", tmp_path / "bin/nova-nested-agent")
    monkeypatch.setattr(units, "FOLDER", tmp_path)
    monkeypatch.setattr(units, "has_systemd", lambda: False)
    monkeypatch.setattr(service, "make_folders", lambda config: None)
    monkeypatch.setattr(upgrade.signal, "signal", lambda *_: None)
    monkeypatch.setattr(upgrade.os, "umask", lambda mask: None)
    monkeypatch.setattr(switch, "_STEADY_SECONDS", 0.1)
    monkeypatch.setattr(switch, "_SUPERVISOR_SECONDS", 0)
    yield (made := Machine(tmp_path, gateway))
    if agent := service.running_agent(made.config):
        agent.send(signal.SIGKILL)


def test_an_upgrade_keeps_the_previous_version_and_no_earlier_one(machine, capsys):
    machine.start()
    for version in ("2", "3+g1"):
        machine.offer(version)
        upgrade.by_owner(machine.config)
    pid = service.running_agent(machine.config).pid
    upgrade.by_owner(machine.config)

    assert machine.versions() == ("3+g1", "3+g1", ["2", "3+g1"])
    assert (machine.folder / "bin/nova-nested-agent").resolve().parents[1].name == "3+g1"
    assert service.running_agent(machine.config).pid == pid
    assert "3+g1 already" in capsys.readouterr().out


def test_a_version_stays_while_a_helper_runs_from_it(machine):
    machine.start()
    command = [installation.HOME / "1/bin/sh", "-c", "while sleep 0.05; do :; done"]
    helper = service.start_detached(machine.config, command)
    try:
        for version in ("2", "3"):
            machine.offer(version)
            upgrade.by_owner(machine.config)
    finally:
        helper.send(signal.SIGKILL)

    assert machine.versions()[2] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"first": "exit 1"}, "did not connect .* The new agent was not running"),
        (
            {"first": "while sleep 0.05; do :; done"},
            "did not connect .* The new agent was not running",
        ),
        ({"state": "disconnected: refused"}, "did not connect .* earlier one runs again"),
        ({"version_status": 1}, "nova-nested-agent"),
    ],
    ids=["ends", "hangs", "is refused", "does not start"],
)
def test_an_agent_that_does_not_connect_is_rolled_back(machine, monkeypatch, fault, words):
    monkeypatch.setattr(switch, "_CONNECT_SECONDS", 0.5)
    machine.start()
    order = upgrades.Order(id=samples.an_id(2), package=machine.offer("2", **fault))
    upgrades.save(machine.config, order)

    with pytest.raises(AgentError, match=words) as raised:
        upgrade.by_cloud(machine.config)

    assert machine.versions() == ("1", "1", ["1"])
    assert upgrades.load(machine.config).failure == str(raised.value)


def test_while_the_cloud_is_away_the_new_agent_only_has_to_start(machine):
    machine.start(state="disconnected")
    machine.offer("2", state="disconnected")

    upgrade.by_owner(machine.config)

    assert machine.versions()[:2] == ("2", "2")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-9]), "incomplete or changed"),
        (lambda file: file.write_bytes(bytes(10**6)), "incomplete or changed"),
        (lambda file: file.unlink(), r"does not serve .*\(404"),
    ],
    ids=["short", "other", "missing"],
)
def test_a_bad_download_changes_nothing(machine, spoil, words):
    machine.start()
    spoil(machine.gateway.packages / machine.offer("2").file)

    with pytest.raises(AgentError, match=words):
        upgrade.by_owner(machine.config)

    assert machine.versions() == ("1", "1", ["1"])


def test_only_one_upgrade_runs_at_a_time(machine):
    with upgrades.lock(machine.config), pytest.raises(AgentError, match="under way"):
        upgrade.by_owner(machine.config)


def test_units_get_the_new_program_and_keep_their_owners_edits(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "FOLDER", tmp_path)
    monkeypatch.setattr(units, "has_systemd", lambda: True)
    monkeypatch.setattr(units.commands, "run", lambda *_: "")
    old = '"/opt/nova-nested/bin/python3" "-m" "nova_nested.agent"'
    (tmp_path / units.AGENT).write_text(f"ExecStart={old} run --debug\nNice=5\n")
    (tmp_path / units.SERVERS).write_text(f"ExecStop={old} shutdown\n")

    units.use_command(tmp_path / "new")

    assert (
        tmp_path / units.AGENT
    ).read_text() == f'ExecStart="{tmp_path}/new" run --debug\nNice=5\n'
    assert (tmp_path / units.SERVERS).read_text() == f'ExecStop="{tmp_path}/new" shutdown\n'
