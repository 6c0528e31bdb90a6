"""Workers that export volumes, each with a folder for its machine. They share a real database."""

import contextlib
import struct
import types

from nova_nested.common import grants
from nova_nested.compute.volumes.attachment import Attachment
from nova_nested.compute.volumes.backends import Backends
from nova_nested.compute.volumes.export_table import ExportTable
from nova_nested.db import leases

KEY = "fingerprint"
READ, WRITE, TRIM = 0, 1, 4


def attachment(volume="volume", host="first", kind="iscsi", **data):
    info = {"driver_volume_type": kind, "data": data or {"target_iqn": "iqn.a", "target_lun": 1}}
    return Attachment(f"{volume} on {host}", volume, "server", host, info)


def serve(table, given, redirect=lambda _: None):
    return table.serve(given, KEY, redirect)


def export(table, given):
    table.add(given)
    return serve(table, given)


class Workers(contextlib.ExitStack):
    """Also stands for the broker between them."""

    def __init__(self, conf, database, folder):
        super().__init__()
        self._conf, self.database, self._folder = conf, database, folder
        self.answering = {}

    def grants(self, name):
        return grants.GrantFolder(self._folder / name).prepare(None)

    def start(self, name="a"):
        """Start a worker, or start it again."""
        shared = types.SimpleNamespace(conf=self._conf, database=self.database, cloud=None)
        shared.streams, shared.grants = types.SimpleNamespace(worker_id=name), self.grants(name)
        (notes := self._folder / f"{name}.exports").mkdir(exist_ok=True)
        self.answering[name] = table = ExportTable(shared, Backends(self._conf), self, notes)
        self.database.run(leases.keep_alive, name, 3600)
        self.callback(lambda: [table.held.end(each) for each in table.held])
        return table

    def stop(self, name, lease_ends=True):
        del self.answering[name]
        if lease_ends:
            self.database.run(leases.forget_worker, name)

    def fence(self, name, volume_ids):
        return self._call(name, "fence", volume_ids)

    def release(self, name, volume_id, host_id):
        return self._call(name, "release", volume_id, host_id)

    def _call(self, name, method, *arguments):
        if table := self.answering.get(name):
            getattr(table, method)(*arguments)
        return bool(table)

    def dial(self, ticket):
        """An NBD client on the socket to which the ticket's gateway would lead a host."""
        assert self.grants(ticket.home).get(ticket.secret)
        return Client(self.enter_context(self.grants(ticket.home).connect(ticket.secret, 30)), self)


class Client:
    def __init__(self, connection, stack):
        self._connection, self._answers = connection, stack.enter_context(connection.makefile("rb"))
        connection.sendall(struct.pack("!I8sII6s", 3, b"IHAVEOPT", 1, 6, b"volume"))
        (self.size,) = struct.unpack("!18xQ2x", self._answers.read(28))

    def first_answered(self, *requests):
        """Send (command, length) pairs. Return the command that is answered first."""
        for index, (command, length) in enumerate(requests):
            self._connection.sendall(
                struct.pack("!IHHQQI", 0x25609513, 0, command, index, 0, length)
            )
            self._connection.sendall(b"x" * length * (command == WRITE))
        error, index = struct.unpack("!4xIQ", self._answers.read(16))
        assert not error
        self._answers.read(requests[index][1] * (requests[index][0] == READ))
        return requests[index][0]

    def writes(self):
        with contextlib.suppress(ConnectionError, struct.error):
            return self.first_answered((WRITE, 512)) == WRITE
        return False
