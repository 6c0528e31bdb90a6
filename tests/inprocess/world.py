"""One test's zone and hosts, with our services. Nothing runs until it is asked to."""

import contextlib
import datetime
import itertools
import sqlite3
import time
from unittest import mock

from nova import context, objects

from nova_nested.common import grants, names, pki
from nova_nested.common.exceptions import LinkRefused
from nova_nested.compute.host.meetings import Meetings
from nova_nested.compute.host.shared import Shared
from nova_nested.compute.host.streams import Streams
from nova_nested.compute.volumes import fence_rpc
from nova_nested.compute.volumes.backends import Backends
from nova_nested.compute.volumes.export_table import ExportTable
from nova_nested.compute.worker import port_watch, standby_keeper, worker
from nova_nested.controller import loop
from nova_nested.db import hosts, leases
from nova_nested.wiring.base import Wirings
from tests.inprocess import fakes, machine
from tests.unit import fake_api, samples

_NUMBERS = itertools.count()
_NEWEST = {"OpenStack_API_Version": "nested-compute latest"}
# Longer than a stuck move waits for a lost message.
PATIENCE = 70


class Clock:
    """In place of `time.monotonic`."""

    def __init__(self):
        self._real, self.skipped = time.monotonic, 0

    def __call__(self):
        return self._real() + self.skipped


class World:
    def __init__(self, stage, zone=None):
        self.services = services = stage.services
        self.conf, self.database, self.clock = stage.conf, stage.database, stage.clock
        self.broker, self.neutron, self.cloud = services.broker, services.neutron, services.cloud()
        self._folder = stage.folder / "hosts"
        self.owner = services.client("nova", "compute", "2.88", samples.OWNER)
        self.admin = services.client("nova", "compute", "2.88")
        self.api = fake_api.Api(self.conf, self.database, self.cloud, self._measure)
        self.zone = zone or self.api.ok("POST /v1/zones", {"name": "edge"})
        self.machines, self.servers = [], []
        self.restart()

    first = property(lambda self: self.machines[0])
    second = property(lambda self: self.machines[1])
    resident = property(lambda self: self.servers[0])
    neighbour = property(lambda self: self.servers[1])

    # Our services.

    def restart(self):
        """As after a crash of the worker and the controller."""
        for each in self.machines:
            each.disconnect()
        for queue in [each for each in self.broker.consumers if each.startswith("compute")]:
            self.broker.hang_up(queue)
        conf, database, cloud = self.conf, self.database, self.cloud
        trust = pki.Trust.load(conf.pki.authority_file, conf.pki.authority_key_file)
        wirings = Wirings(cloud, database, conf)
        self.shared = Shared(
            conf,
            database,
            cloud,
            wirings,
            trust,
            _nothing,
            _nothing,
            self.broker,
            Streams(samples.an_id(7), 60),
            granted := grants.GrantFolder(self._folder / "compute.sock").prepare(None),
            Meetings(granted, samples.an_id(7)),
            None,
        )
        exports = ExportTable(self.shared, Backends(conf), None, self._folder / "exports")
        for_nova = fence_rpc.server_for_nova(samples.an_id(7), exports.fence_everywhere)
        self.broker.listen(names.EXPORTS_TOPIC, 0, lambda each: for_nova._process_incoming([each]))
        self.worker = worker.Worker(self.shared, exports, mock.Mock())
        self.standbys = standby_keeper.StandbyKeeper(self.worker)
        self.controller = self.new_controller()
        self._port_watch = port_watch.PortWatch(self.shared, self.worker)
        with database.transaction() as connection:
            leases.forget_worker(connection, self.worker.id)
        self.worker.lease_keeper.lease.renew()

    def new_controller(self):
        return loop.Controller(self.conf, self.database, self.cloud, _nothing, self._measure)

    def _measure(self, worker_id, servers):
        return self.worker.measure(servers)

    def host(self, **fields):
        """Delegate and join a machine. It is READY after `converge`."""
        usual = {"zone_id": self.zone["id"], "name": f"host-{next(_NUMBERS)}"}
        host_id = self.api.ok("POST /v1/hosts", usual | fields, **_NEWEST)["id"]
        joined = machine.Machine(self._folder, host_id, pki.new_key().public_key(), {}, {})
        self.machines.append(joined)
        self.join(joined)
        return joined

    def join(self, joined):
        with self.database.transaction() as connection:
            hosts.update(connection, joined.id, key_fingerprint=pki.key_fingerprint(joined.key))

    def session(self, of):
        return self.worker.session_of(of.id)

    def run(self, seconds=0):
        """Let time pass, hosts connect, and messages arrive until none is left."""
        self.clock.skipped += seconds
        self.broker.deliver()
        while True:
            self.standbys.look()
            self.worker.keep_leases(list(filter(None, map(self.session, self.machines))))
            for each in self.machines:
                self.tend(each)
            if not self.broker.deliver():
                return

    def settle(self):
        """Give stuck moves the time to be seen through."""
        for _ in range(3):
            for each in filter(None, map(self.session, self.machines)):
                each.look_at_moves_soon()
            self.run(PATIENCE)

    def converge(self):
        self.run()
        self.controller.converge()
        self.run()
        self.run(5)
        self.controller.converge()

    def poll_ports(self):
        self._port_watch.look()
        self.run()

    def lose(self, lost):
        """Cut its power, and wait until Nova calls it down."""
        lost.power_off()
        self.run()
        self.run(10**5)
        service = objects.Service.get_by_compute_host(context.get_admin_context(), lost.name)
        service.last_seen_up -= datetime.timedelta(days=1)
        service.save()

    def reconnect(self, each):
        each.channel = machine.FakeChannel(each, self.shared.streams)
        with contextlib.suppress(LinkRefused):
            self.worker.attach(each.channel)
        each.channel.is_open = bool(self.session(each))

    def tend(self, each):
        if each.agent and not (each.channel and each.channel.is_open):
            self.reconnect(each)
        if session := self.session(each):
            session.step()
            if session.is_leaving:
                session.run()
                self.worker.keep_leases([session])

    def age_moves(self):
        self._age("migrations")

    def age_servers(self):
        self._age("instances")

    def _age(self, table):
        """Nova keeps whole seconds, and a test takes less."""
        with contextlib.closing(sqlite3.connect(self._folder.parent / "cell1")) as cell, cell:
            cell.execute(f"UPDATE {table} SET updated_at = datetime(updated_at, '-1 minute')")

    # What users do and see.

    def request_server(self, with_port=False, on=None, **fields):
        """Nothing is carried out yet."""
        server = {"name": f"server-{next(_NUMBERS)}", "flavorRef": "small"}
        server["imageRef"] = self.services.glance.container
        server["availability_zone"] = self.zone["availability_zone"]
        server["networks"] = [{"uuid": fakes.NETWORK}] if with_port else "none"
        server |= {"host": on.name} if on else {}
        made = self.owner.post("/servers", json={"server": server | fields})
        self.servers.append(server_id := made.json()["server"]["id"])
        return server_id

    def server(self, with_port=False, on=None, **fields):
        """Its disk holds its ID."""
        server_id = self.request_server(with_port, on, **fields)
        self.broker.deliver()
        assert self.status(server_id) == "ACTIVE", self.show(server_id).get("fault")
        self.write(server_id, server_id)
        return server_id

    def write(self, server_id, text):
        (self.host_of(server_id).folder(server_id) / "disk").write_text(text)

    def ask(self, server_id, action, arguments=None):
        """Return the API's response. Nothing is carried out yet."""
        path = f"/servers/{server_id}/action"
        return self.admin.post(path, json={action: arguments}, raise_exc=False)

    def act(self, server_id, action, arguments=None):
        response = self.ask(server_id, action, arguments)
        assert response.ok, response.text
        self.broker.deliver()

    def show(self, server_id):
        response = self.admin.get(f"/servers/{server_id}", raise_exc=False)
        return response.json().get("server", {"status": "DELETED"})

    def status(self, server_id):
        return self.show(server_id)["status"]

    def host_of(self, server_id):
        name = self.show(server_id).get("OS-EXT-SRV-ATTR:host")
        return next((each for each in self.machines if each.name == name), None)

    def disks(self, server_id):
        return [text for each in self.machines for text in each.disks(server_id).values()]

    def errors(self, server_id):
        """What the owner reads in the failed events, as "action: details"."""
        path = f"/servers/{server_id}/os-instance-actions"
        found = []
        for action in self.owner.get(path).json()["instanceActions"]:
            shown = self.owner.get(f"{path}/{action['request_id']}").json()["instanceAction"]
            failed = (each for each in shown["events"] if each["result"] == "Error")
            found += [f"{action['action']}: {each.get('details')}" for each in failed]
        return "\n".join(found)

    def conditions(self, of):
        """The message of each that is false, by its reason."""
        shown = self.api.ok(f"GET /v1/hosts/{of.id}")["conditions"]
        return {each["reason"]: each["message"] for each in shown if not each["status"]}

    def consumers(self, of):
        path = f"/resource_providers/{of.id}/allocations"
        return set(self.cloud.placement.get(path, dict)["allocations"])


def _nothing(*arguments):
    pass
