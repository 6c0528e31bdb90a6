"""The host that a VM comes to. It neither runs the VM nor plugs its ports before it is told to."""

import contextlib
import logging
import os
import socket

from nova_nested.agent.errors import AgentError
from nova_nested.agent.moves import qemu_migration
from nova_nested.agent.moves.source import Dial
from nova_nested.agent.network.ports import Ports
from nova_nested.agent.servers.lifecycle import Servers
from nova_nested.agent.state import space
from nova_nested.agent.state.images import ImageCache
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import Migration, Places, ServerRecord
from nova_nested.agent.vm import hypervisor, passthrough, qemu, vm_files
from nova_nested.common import pump, threads
from nova_nested.protocol import messages

LOG = logging.getLogger(__name__)


class Destination:
    """Receives VMs."""

    def __init__(
        self, registry: Registry, servers: Servers, ports: Ports, images: ImageCache
    ) -> None:
        self._registry, self._servers, self._ports, self._images = registry, servers, ports, images

    def expect(self, spec: messages.ServerSpec, source: messages.RunningVm) -> None:
        def make_files(record: ServerRecord, places: Places) -> None:
            if spec.moved_files:
                self._images.hold(spec.moved_files, bundle := places.image(spec.moved_files))
                self._images.forget([spec.moved_files])
                vm_files.unpack(bundle, places, record.first_id, with_media=True)
            with space.of(places.config).claim(source.used_bytes, "the server's disks"):
                vm_files.make_empty_disk(places, source.root_bytes)
            os.chown(places.disk, record.first_id, record.first_id)
            for each in spec.local_disks:
                with places.local_disk(each.slot).open("xb") as disk:
                    disk.truncate(each.size_mb * space.MIB)
                    os.fchown(disk.fileno(), record.first_id, record.first_id)
            vm_files.note_boot(places, source.platform, spec.hardware)

        passthrough.refuse(spec, "migrated live", "Use a cold migration.")
        hypervisor.check(source.platform)
        self._servers.build(spec, make_files, start=True, migration=Migration.INCOMING)

    def receive(self, server_id: str, tickets: messages.MigrationStreams, dial: Dial) -> None:
        with self._registry.locked(server_id):
            record, places = self._registry.record(server_id), self._registry.places(server_id)
            if record.migration is not Migration.INCOMING:
                raise AgentError(
                    "The server is not expected on this host in a live migration. Try the "
                    "migration again."
                )
            with pump.in_the_clear(dial(tickets.memory)) as memory:
                qemu_migration.listen(places, memory, qemu.local_nodes(record.spec))
            for ticket in tickets.disks.values():
                ends = (dial(ticket), qemu_migration.connect_to_disks(places))
                threads.start(_copy, *ends)

    def run(self, server_id: str, paused: bool) -> None:
        with self._registry.locked(server_id):
            record = self._registry.record(server_id)
            if record.migration is Migration.INCOMING:
                try:
                    record = self._take(record, paused)
                except (AgentError, OSError) as error:
                    # So that no later request can run it after all.
                    self._servers.halt(record)
                    raise AgentError(str(error), messages.Cause.NOT_RECEIVED) from None
            if not record.resting and self._registry.running(server_id):
                qemu_migration.resume(self._registry.places(server_id))

    def _take(self, record: ServerRecord, paused: bool) -> ServerRecord:
        qemu_migration.stop_listening(places := self._registry.places(record.spec.id))
        for port in record.spec.ports:
            self._ports.plug(port)
            self._servers.runtime(record.spec.runtime).shape_port(places, port)
        LOG.info("Server %s has arrived", record.spec.id)
        resting = messages.Power.PAUSED if paused else None
        return self._registry.save_or_fail(
            record, migration=None, resting=resting, start_on_boot=not paused
        )


def _copy(stream: socket.socket, qemus: socket.socket) -> None:
    with stream, qemus, contextlib.suppress(OSError):
        pump.pump(stream, qemus)
