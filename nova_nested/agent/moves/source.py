"""The host that a VM leaves.

The worker runs the VM elsewhere only after hearing from here that it is sent. So until this agent
has said that, it may take the VM back by itself, and from then on it may not.
"""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from nova_nested.agent.errors import AgentError
from nova_nested.agent.moves import qemu_migration
from nova_nested.agent.servers.lifecycle import Servers
from nova_nested.agent.state import space
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import Migration, Places, ServerRecord
from nova_nested.agent.vm import monitor, passthrough, qemu, vm_files
from nova_nested.common import pump, threads
from nova_nested.protocol import messages

LOG = logging.getLogger(__name__)

Dial = Callable[[messages.Ticket], socket.socket]

_FOLLOW_SECONDS = 1
# Without a question for this long, the worker is taken to be gone.
_UNFOLLOWED_SECONDS = 15
_MARKER = "leaving"


class _Attempt:
    """One sending of a VM, which lives no longer than the agent."""

    def __init__(self, streams: list[socket.socket]) -> None:
        self.progress = messages.MigrationProgress()
        self.failure = "The live migration was cancelled."
        self.followed_at = time.monotonic()
        self.is_over = threading.Event()
        self.streams = streams

    def cut(self) -> None:
        for each in self.streams:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


class Source:
    """Sends VMs, and takes back those that do not get away."""

    def __init__(self, registry: Registry, servers: Servers) -> None:
        self._registry, self._servers = registry, servers
        self._attempts: dict[str, _Attempt] = {}

    def recover(self) -> None:
        """Deal with the migrations that the previous agent left, as this one starts."""
        for server_id, record in list(self._registry.records.items()):
            if record and not record.migration and self._is_marked(server_id):
                self._registry.leaving.add(server_id)
                threads.start(self._take_back, server_id)

    def describe(self, server_id: str) -> messages.RunningVm:
        record, places = self._running(server_id), self._registry.places(server_id)
        if not (booted := vm_files.booted(places)):
            raise AgentError("An older agent has started this VM. Hard reboot it first.")
        spec = record.spec
        root = 0 if spec.boots_from_volume else vm_files.virtual_size(places.disk, "qcow2")
        local = (places.local_disk(each.slot) for each in spec.local_disks)
        used = space.taken_by(places.disk, places.image(spec.image), *local)
        return messages.RunningVm(booted.platform, root, used)

    def send(self, server_id: str, tickets: messages.MigrationStreams, dial: Dial) -> None:
        with self._registry.locked(server_id):
            record, places = self._running(server_id), self._registry.places(server_id)
            if record.migration or server_id in self._registry.leaving:
                raise AgentError(
                    "The server is in a live migration already. Wait until that migration is over."
                )
            if (nodes := qemu.local_nodes(record.spec)).keys() != tickets.disks.keys():
                raise AgentError(
                    "The server has other disks than Nova knows of. Use a cold migration."
                )
            with contextlib.ExitStack() as opened:
                memory, *disks = (
                    opened.enter_context(pump.in_the_clear(dial(each)))
                    for each in (tickets.memory, *tickets.disks.values())
                )
                (places.run_folder / _MARKER).touch()
                opened.pop_all()
            steps = qemu_migration.send(
                places, memory, dict(zip(tickets.disks, disks, strict=True)), nodes
            )
            self._registry.leaving.add(server_id)
            self._attempts[server_id] = attempt = _Attempt([memory, *disks])
        threads.start(self._drive, server_id, attempt, steps)
        threads.start(self._watch, server_id, attempt)

    def follow(self, server_id: str, force: bool) -> messages.MigrationProgress:
        if self._registry.record(server_id).migration is Migration.SENT:
            return messages.MigrationProgress(is_sent=True)
        if not (attempt := self._attempts.get(server_id)):
            raise AgentError("The agent restarted during the live migration. Try again.")
        attempt.followed_at = time.monotonic()
        if force:
            with self._registry.locked(server_id):
                if not attempt.is_over.is_set():
                    monitor.execute(self._registry.places(server_id), "stop")
        if not attempt.is_over.wait(_FOLLOW_SECONDS):
            return attempt.progress
        with self._registry.locked(server_id):
            if not attempt.progress.is_sent:
                raise AgentError(attempt.failure)
            self._registry.save_or_fail(self._registry.record(server_id), migration=Migration.SENT)
            self._attempts.pop(server_id, None)
            self._registry.leaving.discard(server_id)
        return attempt.progress

    def keep(self, server_id: str, restart: bool) -> None:
        if attempt := self._attempts.get(server_id):
            attempt.cut()
            attempt.is_over.wait()
        with self._registry.locked(server_id):
            record, places = self._registry.record(server_id), self._registry.places(server_id)
            was_sent = record.migration is Migration.SENT
            if was_sent and (restart or not self._registry.running(server_id)):
                self._servers.restart(replace(record, migration=None))
            else:
                record = self._registry.save(record, migration=None) if was_sent else record
                self._resume(record, places)
            self._attempts.pop(server_id, None)

    def _drive(
        self, server_id: str, attempt: _Attempt, steps: Iterator[messages.MigrationProgress]
    ) -> None:
        try:
            for attempt.progress in steps:
                pass
            attempt.progress = replace(attempt.progress, is_sent=True, memory_remaining=0)
        except (AgentError, OSError) as error:
            LOG.warning("Cannot send server %s: %s", server_id, error)
            attempt.failure = str(error)
        finally:
            attempt.cut()
            for each in attempt.streams:
                each.close()
            attempt.is_over.set()
        if not attempt.progress.is_sent:
            self._take_back(server_id, attempt)

    def _watch(self, server_id: str, attempt: _Attempt) -> None:
        """Watch an attempt, so that a worker that has died does not leave the VM paused."""
        while (left := attempt.followed_at + _UNFOLLOWED_SECONDS - time.monotonic()) > 0:
            time.sleep(left)
        attempt.cut()
        attempt.is_over.wait()
        self._take_back(server_id, attempt)
        with self._registry.locked(server_id):
            if self._attempts.get(server_id) is attempt:
                del self._attempts[server_id]

    def _take_back(self, server_id: str, attempt: _Attempt | None = None) -> None:
        with self._registry.locked(server_id):
            record = self._registry.records.get(server_id)
            if self._attempts.get(server_id) is not attempt or (record and record.migration):
                return
            try:
                if record:
                    self._resume(record, self._registry.places(server_id))
            except AgentError as error:
                LOG.error(
                    "Cannot resume server %s after its live migration was stopped: %s",
                    server_id,
                    error,
                )
            finally:
                self._registry.leaving.discard(server_id)

    def _resume(self, record: ServerRecord, places: Places) -> None:
        if attempt := self._attempts.get(places.server_id):
            attempt.progress = messages.MigrationProgress()
        if self._registry.running(places.server_id) and self._is_marked(places.server_id):
            qemu_migration.undo(places)
            # Only running makes QEMU take its disks back.
            if not record.resting or monitor.execute(places, "query-status")["status"] != "paused":
                qemu_migration.resume(places)
            if record.resting:
                monitor.execute(places, "stop")
            (places.run_folder / _MARKER).unlink()
            LOG.info(
                "Server %s stays on this host, since its live migration was stopped",
                places.server_id,
            )
        self._registry.leaving.discard(places.server_id)

    def _is_marked(self, server_id: str) -> bool:
        return (self._registry.places(server_id).run_folder / _MARKER).exists()

    def _running(self, server_id: str) -> ServerRecord:
        record = self._registry.record(server_id)
        if record.spec.runtime != "vm" or record.rescue or not self._registry.running(server_id):
            raise AgentError(
                "Only a VM that is running can be migrated live. Use a cold migration."
            )
        passthrough.refuse(record.spec, "migrated live", "Use a cold migration.")
        return record
