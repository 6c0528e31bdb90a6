"""Bringing Nova and a host back into agreement about its servers."""

import random
import time

from nova.compute import vm_states

from nova_nested.compute.servers import disposable
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.worker.host_service import Started
from nova_nested.compute.worker.presence import Presence
from nova_nested.sandbox.rate_limit import RateLimit, Work

_RECHECK = 2
_MOVE_RECHECK = 4
_REMOVAL_RETRY = 60
_LEFTOVERS_RECHECK = 600
_ROUTINE_LOOKS_AN_AUDIT = 4


class Reconciler:
    """Decides when one host's power states, ports, volumes, moves and leftovers are looked at."""

    def __init__(self, host: ServedHost, presence: Presence, rate_limit: RateLimit) -> None:
        self._host, self._presence, self._rate_limit = host, presence, rate_limit
        self._moves_at = self._due_at = 0.0
        self._has_moves = False
        # Hosts that connect together must not be looked at together.
        self._phase = random.random()
        self._strangers: set[str] = set()

    def look_at_moves_soon(self) -> None:
        self._moves_at = min(self._moves_at, time.monotonic() + _MOVE_RECHECK)

    def note_new_record(self) -> None:
        """Look at moves again: a new record may mean that a move's other host is given up."""
        if self._strangers or self._has_moves:
            self._moves_at = 0

    def start_over(self, running: Started) -> None:
        """Look at everything again after a new connection, before the host gets servers."""
        placed = {each.uuid for each in running.servers.placed()}
        self._host.ports.mark_stale(placed)
        running.volumes.audit_soon()
        self._see_to_moves(running, placed)

    def run(self, running: Started) -> float:
        """Return how long nothing will be due."""
        sync, allows = running.servers, self._rate_limit.allows
        servers = sync.placed()
        is_settled = sync.restore_records(servers, lambda: allows(Work.RESTORE_RECORD))
        is_settled &= running.compute.updates.follow(servers)
        is_settled &= sync.sync_power_states(servers, lambda: allows(Work.NEWS))
        sync.show_health(servers)
        sync.show_restarts(servers)
        is_settled &= disposable.record(self._host, servers, self._presence.write)
        placed = {each.uuid for each in servers}
        self._has_moves = any(each.vm_state == vm_states.RESIZED for each in servers)
        pause = min(sync.sync_ports(), running.volumes.run(servers))
        strangers = running.cleaner.strangers(placed)
        if not strangers <= self._strangers or self._host.guests.has_pending_deletes:
            self.look_at_moves_soon()
        self._strangers = strangers
        if time.monotonic() >= self._moves_at:
            self._see_to_moves(running, placed)
        self._due_at = time.monotonic() + min(
            self._until_routine() if is_settled else _RECHECK, pause
        )
        return min(self._due_at, self._moves_at) - time.monotonic()

    def seconds_until_due(self) -> float:
        """The seconds until the next look at a host that has said nothing new."""
        host = self._host
        if host.ports.backlog.waits() or host.port_sync.readdressed or host.volumes.to_check:
            return 0
        return min(self._due_at, self._moves_at) - time.monotonic()

    def _until_routine(self) -> float:
        """A host reports each change, so this finds only edits of Nova's records."""
        period: float = self._host.shared.conf.compute.idle_audit_interval / _ROUTINE_LOOKS_AN_AUDIT
        return period - (time.monotonic() + self._phase * period) % period

    def _see_to_moves(self, running: Started, placed: set[str]) -> None:
        self._moves_at, pause = float("inf"), float(_MOVE_RECHECK)
        self._strangers = running.cleaner.strangers(placed)
        try:
            is_settled, outcome = running.moves.look(), running.cleaner.clean(placed)
            if outcome.shown != self._host.record.leftovers:
                self._presence.write(leftovers=outcome.shown)
            if is_settled and not outcome.is_waiting:
                pause = _LEFTOVERS_RECHECK if self._strangers or outcome.shown else float("inf")
                pause = _REMOVAL_RETRY if outcome.shown and outcome.shown.not_removed else pause
        finally:
            self._moves_at = min(self._moves_at, time.monotonic() + pause)
