"""The operator's packages, and a fake of the process that installs one on a host."""

import platform
import shutil
import types

import msgspec
from msgspec.structs import replace

from nova_nested.agent.daemon import cloud_upgrades
from nova_nested.agent.state import upgrades
from nova_nested.common import join_script
from nova_nested.protocol import messages, packages

VERSION = "99.0"


class Packages:
    def __init__(self, world, patch):
        self._world, self._folder = world, world.first.config.state_dir.parents[1] / "packages"
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        world.conf.set_override("package_dir", str(self._folder), "join")
        upgrader = types.SimpleNamespace(remember=lambda file: file.touch())
        patch.setattr(cloud_upgrades, "_start_upgrader", lambda: upgrader)
        patch.setattr(cloud_upgrades, "Process", types.SimpleNamespace(recall=lambda f: f.exists()))

    def build(self, architecture=None):
        architecture = architecture or platform.machine()
        file = f"nova-nested-agent-{VERSION}-{architecture}.tar.gz"
        package = packages.Package(VERSION, architecture, file, "0" * 64, 1)
        (self._folder / packages.INDEX).write_bytes(msgspec.json.encode([package]))
        (self._folder / join_script.INSTALLER).touch()

    def allow(self, machine, is_allowed=True):
        upgrades.allow(machine.config, is_allowed)
        self._converge()

    def is_installing_on(self, machine):
        order = upgrades.load(machine.config)
        return order is not None and not order.is_over

    def install_on(self, machine):
        def describe(request):
            return replace(machine.agent._report(), agent_version=VERSION)

        machine.tricks[messages.Describe] = describe
        self.end_on(machine, None)

    def end_on(self, machine, failure):
        machine.kill_agent()
        if self.is_installing_on(machine):
            upgrades.end(machine.config, upgrades.load(machine.config), failure)
        machine.start_agent()
        self._converge()

    def _converge(self):
        # News of a machine is rate limited.
        self._world.run(600)
        self._world.converge()
