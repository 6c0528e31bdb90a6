"""One look at a lost host's servers, which starts at most one more of them elsewhere."""

import collections
import datetime
import functools
from collections.abc import Callable

import sqlalchemy as sa
from msgspec.structs import replace
from oslo_log import log

from nova_nested.cloud import glance, placement, rest, scheduling, servers
from nova_nested.controller import steps
from nova_nested.controller.drain import drain_plan
from nova_nested.controller.drain.order import Order
from nova_nested.controller.zone_healing import waiting
from nova_nested.controller.zone_healing.waiting import Wait
from nova_nested.db import engine, events, hosts, leases, port_bindings, records

LOG = log.getLogger(__name__)

_AT_ONCE = 4
_NAMED_AT_MOST = 5
_LONGEST_NAME = 64
_RETRY = datetime.timedelta(seconds=20)


class Rescue:
    """The servers of one lost host, as Nova has them now."""

    def __init__(
        self,
        database: engine.Database,
        cloud: rest.Cloud,
        host: records.Host,
        healing: records.Healing,
        ties_of: Callable[[str], scheduling.Ties],
    ) -> None:
        self._database, self._cloud, self._host, self._healing = database, cloud, host, healing
        # Before the servers. Else one that leaves in between seems to have outstayed its move.
        moves = servers.moves_from(cloud, host.id, healing.started_at)
        self._children = {each.id: each for each in servers.on_host(cloud, host.id)}
        children, now = list(self._children.values()), records.now()
        self._latest = {
            m.instance_uuid: m for m in reversed(moves) if m.migration_type == "evacuation"
        }
        self._rebuilding = drain_plan.being_rebuilt(children, moves, now)
        self._recent = {
            key
            for key, m in self._latest.items()
            if now.replace(tzinfo=None) - m.created_at < _RETRY
        }
        self._order = Order(children, {each: ties_of(each) for each in self._children})
        self._waits: dict[str, Wait] = {}
        # The scheduler's words, for those that fit nowhere.
        self._details: dict[str, str] = {}
        self._parent_progress = ""

    def advance(self, service_id: str) -> records.Healing:
        """Take the next step, and return the record as it should be now."""
        rebuilt = {key for key, m in self._latest.items() if m.status in drain_plan.REBUILT}
        placement.drop_allocations(self._cloud, self._host.id, rebuilt - self._children.keys())
        for child in self._children.values():
            if child.id not in self._rebuilding | rebuilt and (wait := self._why_wait(child)):
                self._waits[child.id] = wait
        self._hold_companions()
        self._start_next(rebuilt, service_id)
        return self._summed_up(self._tell_of_waits())

    def _why_wait(self, child: servers.Server) -> Wait | None:
        cloud, host = self._cloud, self._host
        last = self._latest.get(child.id)
        if wait := waiting.for_disks(child, host) or waiting.for_state(child, host, last):
            return wait
        if child.is_pinned:
            return Wait.Pinned
        if child.id in self._parent_ids:
            return Wait.IsParent
        if waiting.needs_machine_off(self._attachments[child.id]) and not self._can_be_off:
            return Wait.Address
        if isinstance(child.image, dict):
            is_offered = glance.find(cloud, child.image["id"]).get("status") == "active"
            return None if is_offered else Wait.ImageGone
        properties = servers.image_properties(cloud, child.id)
        return waiting.for_firmware(properties, child.flavor.extra_specs)

    def _hold_companions(self) -> None:
        held = self._order.held_back(self._waits).keys() - self._rebuilding
        self._waits |= dict.fromkeys(held, Wait.Companion)

    def _start_next(self, rebuilt: set[str], service_id: str) -> None:
        """Evacuate the first server that has a host. Nova would put one that has none in error."""
        order, rebuilding = self._order, self._rebuilding
        # Until a host has claimed the last one, its room would be counted twice.
        is_unclaimed = any(self._latest[e].status == "accepted" for e in rebuilding & self._recent)
        if is_unclaimed or len(rebuilding) >= _AT_ONCE or any(map(order.is_tied, rebuilding)):
            return
        passed_over = rebuilding | rebuilt | self._recent
        for child in order.in_turn():
            if child.id in self._waits or child.id in passed_over or order.is_early(child.id):
                continue
            if rebuilding and order.is_tied(child.id):
                return
            if reason := scheduling.destination(self._cloud, child.id).reason:
                self._waits[child.id], self._details[child.id] = Wait.NoHost, reason
            elif waiting.needs_machine_off(self._attachments[child.id]) and not self._is_off:
                self._stop_parent()
            elif not self._is_still_lost() or self._evacuate(child, service_id):
                return
            else:
                self._waits[child.id] = Wait.Refused
            self._hold_companions()

    def _stop_parent(self) -> None:
        parent = self._parent
        if parent is None or self._parent_progress:
            return
        self._parent_progress = f"Stopping the parent, which is {parent.status}."
        # Recorded a pass earlier, so that no crash forgets to start it if the host returns.
        if self._healing.stops_parent and not parent.task and self._is_still_lost():
            servers.try_to(self._cloud, parent.id, "os-stop")

    def _evacuate(self, child: servers.Server, service_id: str) -> bool:
        """Ask Nova, and return whether it has agreed."""
        steps.ForceDown(self._host.id, service_id).run(self._cloud, self._database)
        try:
            for action in drain_plan.moving(records.Task.EVACUATE, child, is_live=False):
                servers.act(self._cloud, child.id, action.name, action.arguments)
        except (rest.Conflict, rest.BadRequest, rest.Forbidden) as error:
            LOG.warning("Nova does not evacuate server %s: %s", child.id, rest.explanation(error))
            return False
        if child.id not in self._latest:
            told = f"Server {child.name} ({child.id}) is being started on another host."
            self._database.run(events.add, self._host, "server.heal", told)
        return True

    def _is_still_lost(self) -> bool:
        """Look again: since the pass began, the host may have returned or been disabled."""

        def read(connection: sa.Connection) -> bool:
            now, live = hosts.get(connection, self._host.id), leases.live_workers(connection)
            return bool(now and not now.disabled and not (now.connected and now.worker_id in live))

        return self._database.run(read)

    def _tell_of_waits(self) -> frozenset[str]:
        """Put each cause into its server's events, once."""
        present = {records.Drain.short_id(each) for each in self._children}
        told = {each for each in self._healing.told if each.partition("/")[0] in present}
        for server_id, wait in self._waits.items():
            key = f"{records.Drain.short_id(server_id)}/{list(Wait).index(wait)}"
            if key not in told:
                why = " ".join(filter(None, (f"{wait.fact}.", self._details.get(server_id))))
                text = f"The server's host is lost. It is not started elsewhere, as it {why}"
                servers.add_incident(self._cloud, server_id, "heal-waits", f"{text} {wait.remedy}")
                child = self._children[server_id]
                news = f"Server {child.name} ({server_id}) waits: it {why}"
                self._database.run(events.add, self._host, "server.waits", news)
                told.add(key)
        return frozenset(told)

    def _summed_up(self, told: frozenset[str]) -> records.Healing:
        left, stops_parent = len(self._children), self._healing.stops_parent
        sentences = [f"{left} server(s) left.", self._parent_progress]
        named = list(self._waits.items())[:_NAMED_AT_MOST]
        for remedy in dict.fromkeys(wait.remedy for _, wait in named):
            for server_id, wait in (each for each in named if each[1].remedy == remedy):
                name = self._children[server_id].name[:_LONGEST_NAME]
                sentences += [f"{name} {wait.fact}.", self._details.get(server_id, "")]
            sentences.append(remedy)
        return replace(
            self._healing,
            progress=" ".join(filter(None, sentences)),
            is_paused=False,
            is_stuck=0 < left == len(self._waits),
            is_done=not left,
            told=told,
            stops_parent=stops_parent or bool(self._parent_progress),
            has_stopped_parent=self._healing.has_stopped_parent or (stops_parent and self._is_off),
        )

    @functools.cached_property
    def _parent(self) -> servers.Server | None:
        return servers.get(self._cloud, self._host.parent_id) if self._host.parent_id else None

    @property
    def _is_off(self) -> bool:
        """Whether the machine is known to be off. Of one with no parent, that is never known."""
        parent = self._parent
        is_off = parent is None or (parent.status in drain_plan.OFF and not parent.task)
        return bool(self._host.parent_id) and is_off

    @property
    def _can_be_off(self) -> bool:
        """A parent is stopped only once, so that its owner can start it again."""
        may_stop = bool(self._host.parent_id) and not self._healing.has_stopped_parent
        return may_stop or self._is_off

    @functools.cached_property
    def _attachments(self) -> dict[str, set[str]]:
        found = collections.defaultdict(set)
        with self._database.transaction() as connection:
            for each in port_bindings.find(connection, host_id=self._host.id):
                found[each.server_id].add(each.port.attachment)
        return found

    @functools.cached_property
    def _parent_ids(self) -> set[str]:
        with self._database.transaction() as connection:
            return {each for each in self._children if hosts.count(connection, parent_id=each)}
