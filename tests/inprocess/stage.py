"""Making each test's world from a saved copy, which is quicker than building it."""

import contextlib
import copy
import datetime
import gc
import shutil
import sqlite3

from nova_nested.cmd import manage
from nova_nested.common import conf as options
from nova_nested.common import executor
from nova_nested.compute.host import link, resuming
from nova_nested.compute.worker import host_session
from nova_nested.controller import plan
from nova_nested.db import engine, migrate
from tests.inprocess import fakes, machine, services, world

_DATABASES = ("api", "cell0", "cell1", "placement", "nested")
_SETTINGS = """
[database]
connection = sqlite:///{folder}/nested
sqlite_synchronous = false
[compute]
lease_lifetime = 3600
[join]
gateway_url = wss://gateway.example:8791
[network]
open_physical_networks = {physical_network}
[pki]
authority_file = {folder}/ca.crt
authority_key_file = {folder}/ca.key
"""


class Stage:
    def __init__(self, folder, patch):
        self.folder, self.clock, self._saved = folder, world.Clock(), {}
        patch.setattr("time.monotonic", self.clock)
        patch.setattr(executor.Executor, "submit", services.run_inline)
        patch.setattr(host_session.HostSession, "start", lambda self: None)
        patch.setattr(host_session.HostSession, "is_alive", lambda self: not self.is_leaving)
        patch.setattr(host_session, "_REST", 0)
        # It goes by the wall clock. A test that wants a reclaim to end sets it to nothing.
        patch.setattr(plan, "SETTLING_TIME", datetime.timedelta(hours=1))
        patch.setattr(link.Link.submit, "__defaults__", (0,))
        patch.setattr(resuming, "PAUSES", (0,) * len(resuming.PAUSES))
        machine.patch_agent(patch)
        self.services = services.Services(folder, patch)
        settings = _SETTINGS.format(folder=folder, physical_network=fakes.PHYSICAL_NETWORK)
        (folder / "nested.conf").write_text(settings)
        self.conf = options.new()
        options.parse(self.conf, ["--config-file", str(folder / "nested.conf")])
        self.database = engine.Database(self.conf)
        migrate.upgrade(self.database)
        manage.create_authority(self.conf)
        self.services.seed()
        (folder / "hosts").mkdir()
        self._save("empty")
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)

    def empty_world(self):
        self._load("empty")
        return world.World(self)

    def world(self, scene):
        name = scene.__name__
        if name not in self._saved:
            built = scene(self)
            self._save(name)
            machines = [(m.id, m.key, copy.deepcopy((m.guests, m.plugged))) for m in built.machines]
            self._saved[name] += (built.zone, built.servers, machines)
        self._load(name)
        zone, servers, machines = self._saved[name][1:]
        zone, servers = copy.deepcopy((zone, servers))
        made = world.World(self, zone)
        made.servers = servers
        made.machines = [
            machine.Machine(self.folder / "hosts", host_id, key, *copy.deepcopy(state))
            for host_id, key, state in machines
        ]
        made.run()
        for each in made.machines:
            each.requests.clear()
        return made

    def back_up(self):
        """Our own database."""
        _copy_database(self.folder / "nested", self.folder / "backup")

    def restore(self):
        _copy_database(self.folder / "backup", self.folder / "nested")

    def restore_scene(self, scene):
        """Our own database as it was in that scene, or with None before anything was made."""
        saved = self.folder / f"nested.{scene.__name__ if scene else 'empty'}"
        _copy_database(saved, self.folder / "nested")

    def _save(self, name):
        for database in _DATABASES:
            _copy_database(self.folder / database, self.folder / f"{database}.{name}")
        shutil.copytree(self.folder / "hosts", self.folder / f"hosts.{name}")
        self._saved[name] = (copy.deepcopy(self.services.fakes_state()),)

    def _load(self, name):
        for database in _DATABASES:
            _copy_database(self.folder / f"{database}.{name}", self.folder / database)
        shutil.rmtree(self.folder / "hosts")
        shutil.copytree(self.folder / f"hosts.{name}", self.folder / "hosts")
        self.services.reset(copy.deepcopy(self._saved[name][0]))


def _copy_database(source, target):
    with (
        contextlib.closing(sqlite3.connect(source)) as old,
        contextlib.closing(sqlite3.connect(target)) as new,
    ):
        old.backup(new)
