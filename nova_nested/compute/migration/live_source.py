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

from nova_nested.compute import executor
from nova_nested.compute.exceptions import Explained
from nova_nested.compute.host_context import HostContext
from nova_nested.compute.migration import peer_rpc
from nova_nested.compute.virt.exports import Exports
from nova_nested.compute.volume import block_devices, host_volumes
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
class _Wishes:
    """What has been asked of a migration since it was queued."""

    is_aborted: bool = False
    is_forced: bool = False
    # Whoever takes it first, its thread or an abort, carries the migration out.
    unclaimed: threading.Lock = dataclasses.field(default_factory=threading.Lock)


class LiveSource:
    """The live migrations from one host. They have threads of their own, and hold up no other's."""

    def __init__(self, host: HostContext, exports: Exports) -> None:
        self._host, self._exports, self._streams = host, exports, host.shared.streams
        self._options = host.shared.conf.compute
        self.threads = executor.Executor(_AT_ONCE)
        self._wishes: dict[str, _Wishes] = {}
        # Servers whose migration has been undone, though the host has yet to hear of it.
        self.unreached: set[str] = set()
        self._queued: dict[str, Callable[[], None]] = {}

    def submit(self, server_id: str, work: Callable[[], None]) -> None:
        self._wishes[server_id] = wishes = _Wishes()

        def once() -> None:
            if wishes.unclaimed.acquire(blocking=False):
                try:
                    work()
                finally:
                    del self._queued[server_id], self._wishes[server_id]

        self._queued[server_id] = once
        self.threads.submit(once)

    def is_under_way(self, server_id: str) -> bool:
        return server_id in self._wishes

    def abort(self, server_id: str) -> None:
        """One that waits for its turn ends at once."""
        with contextlib.suppress(KeyError):
            self._wishes[server_id].is_aborted, carry_out = True, self._queued[server_id]
            carry_out()

    def force(self, server_id: str) -> None:
        with contextlib.suppress(KeyError):
            self._wishes[server_id].is_forced = True

    @contextlib.contextmanager
    def sent(self, context: Any, server: Any, move: Any) -> Iterator[None]:
        """Within this, the VM is paused here and whole at its destination. Raises Aborted."""
        self._heed(server.uuid)
        if (there := self._host.read_record(move.dest_compute)) is None:
            raise Explained(text="The chosen host is no longer delegated.")
        ask = functools.partial(peer_rpc.ask, context, move.dest_compute, move_id=move.id)
        set_status(move, "preparing")
        self._prepare(server.uuid, there, ask)
        self._heed(server.uuid)
        mappings = host_volumes.mappings_of(server.uuid)
        sizes = {d.slot: d.size_mb for d in block_devices.local_disks(server.flavor, mappings)}
        if not block_devices.boots_from_volume(mappings):
            sizes[messages.ROOT_SLOT] = self._root_mb(server)
        ends = [
            Terms.of(h, Purpose.LIVE_MIGRATION, server.uuid) for h in (self._host.record, there)
        ]
        with contextlib.ExitStack() as opened:
            memory = opened.enter_context(self._streams.between(*ends))
            disks = {slot: opened.enter_context(self._streams.between(*ends)) for slot in sizes}
            ours, theirs = (
                messages.MigrationStreams(memory[end], {s: d[end] for s, d in disks.items()})
                for end in (0, 1)
            )
            ask("receive_vm", streams=msgspec.json.encode(theirs).decode())
            set_status(move, "running")
            self._host.link.tell_once(messages.SendVm(server.uuid, ours))
            size_gb = max((server.flavor.memory_mb + sum(sizes.values())) / units.Ki, 2)
            self._follow(server, move, size_gb * self._options.live_migration_seconds_per_gib)
            yield

    def _root_mb(self, server: Any) -> int:
        """Under a flavor without a disk, it is as large as its image, which only the host knows."""
        if server.flavor.root_gb:
            return int(server.flavor.root_gb * units.Ki)
        vm = self._host.link.ask(messages.DescribeVm(server.uuid), messages.RunningVm)
        return int(min(vm.root_bytes, live_migration.largest_root(server.flavor)) // units.Mi)

    def _prepare(self, server_id: str, there: records.Host, ask: Callable[..., Any]) -> None:
        """The destination's host gets its ticket only once its worker has admitted the server."""
        try:
            size = self._exports.begin_vm_files(server_id, live_migration.MOST_FILES_BYTES)
            leaving = Terms.of(self._host.record, Purpose.DISK_OUT, server_id, size)
            arriving = Terms.of(there, Purpose.DISK_IN, server_id, size)
            with self._streams.between(leaving, arriving) as (ours, theirs):
                self._host.link.tell_once(messages.SendExport(server_id, ours, messages.FILES_SLOT))
                ask("expect_vm", is_long=True, ticket=msgspec.to_builtins(theirs), size=size)
        except Exception:
            self._exports.end(server_id)
            raise

    def _follow(self, server: Any, move: Any, seconds: float) -> None:
        began = saved_at = advanced_at = time.monotonic()
        last = messages.MigrationProgress()
        while True:
            asked_at, wishes = time.monotonic(), self._heed(server.uuid)
            request = messages.FollowVm(server.uuid, wishes.is_forced)
            seen = self._host.link.ask(request, messages.MigrationProgress)
            if seen.is_sent:
                return
            now = time.monotonic()
            advanced_at, last = advanced_at if seen == last else now, seen
            if now - advanced_at > self._options.call_timeout:
                raise Explained(text=f"Nothing was copied for {now - advanced_at:.0f} seconds.")
            if now - began > seconds:
                raise Explained(text=f"It took over {seconds:.0f} s. Force the next to complete.")
            if now - saved_at >= _SAVE_SECONDS or saved_at == began:
                _show(server, move, seen)
                saved_at = now
            time.sleep(max(asked_at + _SHORTEST_ROUND - time.monotonic(), 0))

    def _heed(self, server_id: str) -> _Wishes:
        if (wishes := self._wishes[server_id]).is_aborted:
            raise Aborted
        return wishes


def set_status(move: Any, status: str) -> None:
    move.status = status
    move.save()


def _show(server: Any, move: Any, seen: messages.MigrationProgress) -> None:
    for name in _PROGRESS:
        setattr(move, name, getattr(seen, name))
    move.disk_remaining = max(seen.disk_total - seen.disk_processed, 0)
    move.save()
    memory = server.flavor.memory_mb * units.Mi
    left = move.disk_remaining + (seen.memory_remaining if seen.memory_total else memory)
    server.progress = max(100 - 100 * left // (seen.disk_total + memory), 0)
    server.save()
