"""Copying a running VM to another host, up to the moment at which either could run it."""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from oslo_utils import units

from nova_nested.common import executor
from nova_nested.compute.exceptions import Explained
from nova_nested.compute.moves import peer_rpc, states
from nova_nested.compute.moves.route import Route
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.volumes import block_devices, host_volumes
from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.sandbox import live_migration
from nova_nested.sandbox.tickets import Purpose, Terms

_AT_ONCE = 2
# Bounds what a host that answers at once can cost.
_SHORTEST_ROUND, _SAVE_SECONDS = 0.5, 2
_PROGRESS = ("memory_total", "memory_processed", "memory_remaining", "disk_total", "disk_processed")


class Aborted(Exception):
    """An administrator has asked for that."""


@dataclasses.dataclass
class _Job:
    """A live migration that is queued or running, and what has been asked of it since."""

    work: Callable[[], None]
    is_aborted: bool = False
    is_forced: bool = False
    # Whoever takes it first, its thread or an abort, carries the migration out.
    unclaimed: threading.Lock = dataclasses.field(default_factory=threading.Lock)


class LiveTransfer:
    """The copying of VMs from one host. It has threads of its own, and holds up no other host."""

    def __init__(self, host: ServedHost) -> None:
        self._host, self._exports = host, host.exports
        self._options = host.shared.conf.compute
        self.threads = executor.Executor(_AT_ONCE)
        self._jobs: dict[str, _Job] = {}

    def enqueue(self, server_id: str, work: Callable[[], None]) -> None:
        """Queue a migration. It counts as under way from here on, and waits for `start`."""
        self._jobs[server_id] = _Job(work)

    def start(self, server_id: str) -> None:
        if job := self._jobs.get(server_id):
            self.threads.submit(self._run_once, server_id, job)

    def is_under_way(self, server_id: str) -> bool:
        return server_id in self._jobs

    def abort(self, server_id: str) -> None:
        """Abort a migration. One that waits for its turn ends at once."""
        if job := self._jobs.get(server_id):
            job.is_aborted = True
            self._run_once(server_id, job)

    def force(self, server_id: str) -> None:
        if job := self._jobs.get(server_id):
            job.is_forced = True

    def _run_once(self, server_id: str, job: _Job) -> None:
        if job.unclaimed.acquire(blocking=False):
            try:
                job.work()
            finally:
                del self._jobs[server_id]

    @contextlib.contextmanager
    def sent(self, context: Any, server: Any, move: Any) -> Iterator[None]:
        """Send the VM, so that it is paused here and whole at its destination. Raises Aborted."""
        self._raise_if_aborted(server.uuid)
        if (there := self._host.read_record(move.dest_compute)) is None:
            raise Explained(text="The chosen host is no longer delegated.")
        ask = functools.partial(peer_rpc.ask, context, move.dest_compute, move_id=move.id)
        states.advance(move, "preparing")
        route = Route(self._host, context, there)
        self._prepare(server.uuid, there, route, ask)
        self._raise_if_aborted(server.uuid)
        mappings = host_volumes.mappings_of(server.uuid)
        sizes = {d.slot: d.size_mb for d in block_devices.local_disks(server.flavor, mappings)}
        if not block_devices.boots_from_volume(mappings):
            sizes[messages.ROOT_SLOT] = self._root_mb(server)
        ends = [
            Terms.of(h, Purpose.LIVE_MIGRATION, server.uuid) for h in (self._host.record, there)
        ]
        with contextlib.ExitStack() as opened:
            memory = opened.enter_context(route.stream(*ends))
            disks = {slot: opened.enter_context(route.stream(*ends)) for slot in sizes}
            ours, theirs = (
                messages.MigrationStreams(memory[end], {s: d[end] for s, d in disks.items()})
                for end in (0, 1)
            )
            ask("receive_vm", streams=msgspec.json.encode(theirs).decode())
            states.advance(move, "running")
            self._host.link.tell_once(messages.SendVm(server.uuid, ours))
            size_gb = max((server.flavor.memory_mb + sum(sizes.values())) / units.Ki, 2)
            self._follow(server, move, size_gb * self._options.live_migration_seconds_per_gib)
            yield

    def _root_mb(self, server: Any) -> int:
        """The root disk's size. Under a flavor without one, only the host knows it."""
        if server.flavor.root_gb:
            return int(server.flavor.root_gb * units.Ki)
        vm = self._host.link.ask(messages.DescribeVm(server.uuid), messages.RunningVm)
        return int(min(vm.root_bytes, live_migration.largest_root(server.flavor)) // units.Mi)

    def _prepare(
        self, server_id: str, there: records.Host, route: Route, ask: Callable[..., Any]
    ) -> None:
        """Prepare the destination, whose host gets its ticket only after the admission."""
        if route.is_direct:
            ask("admit_vm")
        try:
            size = self._exports.begin_vm_files(server_id, live_migration.MOST_FILES_BYTES)
            leaving = Terms.of(self._host.record, Purpose.DISK_OUT, server_id, size)
            arriving = Terms.of(there, Purpose.DISK_IN, server_id, size)
            with route.stream(leaving, arriving) as (ours, theirs):
                self._host.link.tell_once(messages.SendExport(server_id, ours, messages.FILES_SLOT))
                ask("expect_vm", is_long=True, ticket=msgspec.to_builtins(theirs), size=size)
        except Exception:
            self._exports.end(server_id)
            raise

    def _follow(self, server: Any, move: Any, seconds: float) -> None:
        began = saved_at = advanced_at = time.monotonic()
        last = messages.MigrationProgress()
        while True:
            self._raise_if_aborted(server.uuid)
            asked_at = time.monotonic()
            request = messages.FollowVm(server.uuid, self._jobs[server.uuid].is_forced)
            seen = self._host.link.ask(request, messages.MigrationProgress)
            if seen.is_sent:
                return
            now = time.monotonic()
            advanced_at, last = advanced_at if seen == last else now, seen
            if now - advanced_at > self._options.call_timeout:
                raise Explained(text=f"Nothing was copied for {now - advanced_at:.0f} seconds.")
            if now - began > seconds:
                raise Explained(
                    text=f"It took over {seconds:.0f} s. Migrate again, and force that migration "
                    "to complete."
                )
            if now - saved_at >= _SAVE_SECONDS or saved_at == began:
                _show(server, move, seen)
                saved_at = now
            time.sleep(max(asked_at + _SHORTEST_ROUND - time.monotonic(), 0))

    def _raise_if_aborted(self, server_id: str) -> None:
        if self._jobs[server_id].is_aborted:
            raise Aborted


def _show(server: Any, move: Any, seen: messages.MigrationProgress) -> None:
    for name in _PROGRESS:
        setattr(move, name, getattr(seen, name))
    move.disk_remaining = max(seen.disk_total - seen.disk_processed, 0)
    move.save()
    memory = server.flavor.memory_mb * units.Mi
    left = move.disk_remaining + (seen.memory_remaining if seen.memory_total else memory)
    server.progress = max(100 - 100 * left // (seen.disk_total + memory), 0)
    server.save()
