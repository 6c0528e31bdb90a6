"""An earlier release, from the history of this repository."""

import configparser
import contextlib
import subprocess
import sys
from importlib import metadata
from unittest import mock

import pytest

from tests.functional import harness

FIRST, WITH_VOLUMES = "ef021c7", "864965f"
SERVICES = {
    "api": ("nova-nested.conf", "Booting worker"),
    "gateway": ("gateway.conf", "is listening"),
    "compute": ("nova-nested.conf", "is listening"),
    "controller": ("nova-nested.conf", "is running"),
}


class Release:
    def __init__(self, cloud, folder, commit=FIRST):
        self._cloud, self._folder = cloud, folder
        tree = ["git", "-C", harness.HERE.parents[1], "archive", commit, "nova_nested", "setup.cfg"]
        subprocess.run(["tar", "-x", "-C", folder], input=subprocess.check_output(tree), check=True)
        self._declare_plugins()

    def _declare_plugins(self):
        """The installed entry points name today's modules."""
        setup, info = configparser.ConfigParser(), self._folder / "nova_nested-0.dist-info"
        setup.read(self._folder / "setup.cfg")
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text("Name: nova-nested\nVersion: 0\n")
        groups = (f"[{name}]{points}\n" for name, points in setup["options.entry_points"].items())
        (info / "entry_points.txt").write_text("".join(groups))

    def requirements(self, extra):
        (setup := configparser.ConfigParser()).read(self._folder / "setup.cfg")
        return setup["options.extras_require"][extra].split()

    def command(self, module, *words):
        program = f"from nova_nested.{module} import main; main()"
        return ["env", f"PYTHONPATH={self._folder}", sys.executable, "-P", "-c", program, *words]

    @contextlib.contextmanager
    def agent(self, machine):
        words = ("on", machine, "--", *self.command("agent.cli", "run"))
        with (
            self._cloud.agent_down(machine),
            mock.patch.dict(self._cloud.agent_commands, {machine: self.command("agent.cli")}),
            subprocess.Popen(**harness.lab_command(self._cloud.lab.folder, *words)) as agent,
        ):
            try:
                harness.until(lambda: self._cloud.agent_status(machine)["pid"] != "none")
                yield
            finally:
                agent.terminate()

    @contextlib.contextmanager
    def services(self):
        """On a database of their own, which is upgraded as the manual says and then kept."""
        if not metadata.version("nova").startswith("34."):
            pytest.skip("The first release's worker needs Nova 34: use NOVA_NESTED_RELEASE=2026.2.")
        cloud = self._cloud
        settings = ("--config-file", cloud.lab.etc / "nova-nested.conf")
        cloud.contents()
        with contextlib.ExitStack() as stopped:
            for name in SERVICES:
                stopped.enter_context(cloud.stopped(f"nested-{name}"))
            (cloud.lab.data / "nova-nested.sqlite").unlink()
            cloud.run("exec", "--", *self.command("manage", *settings, "db", "sync"))
            stopped.callback(cloud.run, "exec", "--", "nova-nested-manage", *settings, "db", "sync")
            for name, (file, ready) in SERVICES.items():
                command = self.command(f"{name}.main", "--config-file", cloud.lab.etc / file)
                stopped.enter_context(cloud.running(name, command, ready))
            cloud.connect()
            stopped.callback(cloud.connect)
            yield
