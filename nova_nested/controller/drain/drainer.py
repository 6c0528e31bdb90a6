"""Draining and evacuating hosts. All progress is read from Nova, so a crash loses none."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import msgspec
import sqlalchemy as sa
from oslo_log import log

from nova_nested.cloud import placement, rest, scheduling, servers
from nova_nested.common import names, worker_rpc
from nova_nested.controller import state, steps
from nova_nested.controller.drain import drain_plan, group_turns, health_watch, mover, saving_plan
from nova_nested.controller.drain.ended_drains import EndedDrains
from nova_nested.controller.drain.order import Order
from nova_nested.controller.packing import rebalancer
from nova_nested.controller.remedies import Remedy
from nova_nested.db import engine, hosts, leases, records
from nova_nested.db.records import Task
from nova_nested.sandbox import live_migration

LOG = log.getLogger(__name__)

_REMEMBERED = 4096


class Drainer:
    """Takes each drain, evacuation and rebalance, and each move of one server, one step further."""

    def __init__(
        self, database: engine.Database, cloud: rest.Cloud, measure: worker_rpc.Measure
    ) -> None:
        self._database = database
        self._cloud = cloud
        self._health = health_watch.HealthWatch(cloud, measure)
        self._ties_of = functools.lru_cache(_REMEMBERED)(functools.partial(scheduling.ties, cloud))
        self._turns = group_turns.GroupTurns(cloud, self._ties_of)
        self._mover = mover.Mover(database, cloud, self._turns)
        self._ended = EndedDrains(cloud)
        self._rebalancer = rebalancer.Rebalancer(database, cloud, self._health)
        # They change only with the image.
        self._properties_of = functools.lru_cache(_REMEMBERED)(
            lambda server_id, image: servers.image_properties(cloud, server_id)
        )

    def advance(self, wanted: state.Wanted, observed: state.Observed) -> bool:
        """Advance every drain. True if a host is not empty yet, or has just become so."""
        busy = [
            (h, h.emptying) for h in wanted.hosts.values() if h.emptying and not h.emptying.is_done
        ]
        watched = {emptying.watched: host.id for host, emptying in busy if emptying.watched}
        if is_rebalancing := self._rebalancer.advance():
            watched |= self._rebalancer.watched()
        # First, so that a drain does not take such a move for one that waits for its user.
        is_moving = self._mover.advance(watched)
        is_moving |= self._ended.advance([(host.id, drain.started_at) for host, drain in busy])
        for host, emptying in busy:
            # An open host could be chosen for its own servers.
            if host.id in observed.providers - observed.closed:
                continue
            try:
                plan = self._step(host, emptying, wanted, observed, watched)
            except rest.CloudError as error:
                LOG.warning("Could not empty host %s: %s", host.id, error)
                plan = drain_plan.Plan(
                    progress=f"{rest.summary(error)} This goes on by itself. If it does not, tell "
                    "the operator: the controller's log says more."
                )
            changed = msgspec.structs.replace(
                emptying,
                progress=plan.progress,
                is_stuck=plan.is_stuck,
                is_done=plan.is_done,
                keeps_disks=emptying.keeps_disks if plan.keeps_disks is None else plan.keeps_disks,
                watched=emptying.watched if plan.watched is None else plan.watched or None,
                called_off=emptying.called_off or plan.called_off,
            )
            if changed != emptying:
                self._database.run(_note_progress, host, changed)
        return is_rebalancing or is_moving or bool(busy)

    def _step(
        self,
        host: records.Host,
        emptying: records.Drain,
        wanted: state.Wanted,
        observed: state.Observed,
        watched: Mapping[str, str],
    ) -> drain_plan.Plan:
        cloud, task, is_connected = self._cloud, emptying.task, wanted.is_connected(host)
        if task is Task.DRAIN and not is_connected and placement.consumers(cloud, host.id):
            if emptying.saves_room:
                moves = servers.moves_from(cloud, host.id, emptying.started_at)
                return saving_plan.giving_up("The host is not connected.", (), moves)
            return drain_plan.Plan(
                (),
                f"The host is not connected, so its servers cannot move. {Remedy.Reconnect}",
                True,
            )
        if task is Task.REPLACE:
            return drain_plan.Plan(progress="Waiting for its replacement, or for it to return.")
        if task is Task.UNFENCE:
            return self._unfence(host, emptying, wanted)
        if (
            task is Task.EVACUATE
            and emptying.by_pool
            and (held_up := self._all_pinned(host, emptying))
        ):
            return held_up
        if task is not Task.DRAIN and (waiting := self._fence(host, task, observed)):
            return waiting
        # Before the servers. Else one that leaves in between seems to have outstayed its move.
        moves = servers.moves_from(cloud, host.id, emptying.started_at)
        children, awaited = servers.on_host(cloud, host.id), self._awaited(host, task)
        is_healed = task is Task.EVACUATE and host.surplus
        if is_healed and not emptying.keeps_disks and any(e.has_local_disk for e in children):
            # Recorded before the first server leaves, so that no crash forgets its disk.
            return drain_plan.Plan(progress="The parent is off.", keeps_disks=True)
        if task is Task.DELETE_SERVERS:
            confirmed = [c for c in children if emptying.short_id(c.id) in emptying.confirmed]
            for child in confirmed:
                servers.delete(cloud, child.id)
            plan = drain_plan.after_deleting(children, confirmed, awaited)
        else:
            plan = self._plan_moves(host, emptying, children, moves, awaited, wanted)
        # Nova's lists are empty while a cell is down. Placement has no cells.
        if plan.is_done and task is Task.DRAIN and (held := placement.consumers(cloud, host.id)):
            return drain_plan.Plan(
                progress=f"Placement still has an allocation for {min(held)}. If this lasts, tell "
                "the operator."
            )
        if task is Task.DRAIN:
            begun = (
                key for key, move in drain_plan.latest_moves(moves).items() if not move.is_over
            )
            self._ended.note(
                host.id, emptying.started_at, {*begun, *(e.server_id for e in plan.actions)}
            )
        plan = self._act_in_turn(plan, emptying, children, watched)
        if plan.is_done and task is not Task.DRAIN:
            placement.drop_allocations(cloud, host.id)
        return plan

    def _plan_moves(
        self,
        host: records.Host,
        emptying: records.Drain,
        children: Sequence[servers.Server],
        moves: Sequence[servers.Move],
        awaited: Sequence[servers.Move],
        wanted: state.Wanted,
    ) -> drain_plan.Plan:
        if emptying.called_off:
            return saving_plan.giving_up(emptying.called_off, children, moves)
        task, now = emptying.task, wanted.now
        live, health = [], drain_plan.Health()
        if task is Task.DRAIN:
            live = self._live(host, children, moves, wanted)
            health = self._health.look(host, emptying.watched, children, wanted)
        ties = {each.id: self._ties_of(each.id) for each in children}
        if emptying.saves_room:
            # The order in which the pool has found room for them.
            children = sorted(children, key=lambda each: (-each.flavor.ram, each.id))
            why = saving_plan.objection(emptying, children, moves, awaited, live, ties, health, now)
            if why := why or (None if moves else self._refusal(children)):
                return saving_plan.giving_up(why, children, moves)
        kept = drain_plan.off_limits(emptying, children)
        plan = drain_plan.plan(task, children, moves, now, awaited, live, ties, health, kept)
        # A pool gives up on a stuck drain, and this one is about to try again.
        return dataclasses.replace(plan, is_stuck=False) if emptying.saves_room else plan

    def _refusal(self, children: Sequence[servers.Server]) -> str | None:
        """Ask the scheduler about all before any moves, as it knows the operator's filters."""
        for child in (each for each in children if not each.task):
            if reason := scheduling.destination(self._cloud, child.id).reason:
                return f"{child.name} cannot move. {reason}"
        return None

    def _all_pinned(self, host: records.Host, emptying: records.Drain) -> drain_plan.Plan | None:
        """The plan for a lost host of which no server may leave. Its parent is then left alone."""
        children = servers.on_host(self._cloud, host.id)
        if not (kept := drain_plan.off_limits(emptying, children)):
            return None
        ties = {each.id: self._ties_of(each.id) for each in children}
        if len(kept) + len(Order(children, ties).held_back(kept)) < len(children):
            return None
        return drain_plan.plan(emptying.task, children, (), records.now(), ties=ties, kept=kept)

    def _act_in_turn(
        self,
        plan: drain_plan.Plan,
        emptying: records.Drain,
        children: Sequence[servers.Server],
        watched: Mapping[str, str],
    ) -> drain_plan.Plan:
        """Take the plan's actions, less the moves that have to wait. Return it with why they do."""
        progress = plan.progress
        for action in plan.actions:
            server_id, is_move = action.server_id, action.name in drain_plan.MOVING_ACTIONS
            if is_move and self._turns.must_wait(server_id, watched):
                name = next(each.name for each in children if each.id == server_id)
                progress += f" {name} {group_turns.WAITS}"
            elif action.name != "migrate" or emptying.may_stop or self._is_still_off(server_id):
                servers.try_to(self._cloud, server_id, action.name, action.arguments)
        return dataclasses.replace(plan, progress=progress)

    def _is_still_off(self, server_id: str) -> bool:
        server = servers.get(self._cloud, server_id)
        return server is not None and server.status == "SHUTOFF" and not server.task

    def _act(self, plan: drain_plan.Plan) -> None:
        for action in plan.actions:
            servers.try_to(self._cloud, action.server_id, action.name, action.arguments)

    def _live(
        self,
        host: records.Host,
        children: Sequence[servers.Server],
        moves: Sequence[servers.Move],
        wanted: state.Wanted,
    ) -> list[str]:
        """The servers that can move without being stopped."""
        if live_migration.host_refusal(host):
            return []
        zone, found = wanted.zones[host.zone_id], []
        others = [each for each in wanted.hosts.values() if each.zone_id == host.zone_id]
        for child in (each for each in children if each.status in servers.RUNNING):
            properties, specs = (
                self._properties_of(child.id, str(child.image)),
                child.flavor.extra_specs,
            )
            if live_migration.why_cold(properties, specs, zone, host, others):
                continue
            is_doubtful = drain_plan.were_turned_down(moves, child.id)
            if not (is_doubtful and servers.was_refused_live(self._cloud, child.id)):
                found.append(child.id)
        return found

    def _awaited(self, host: records.Host, task: Task) -> list[servers.Move]:
        """The moves to wait for. A lost host cannot end its own, so the other ends are woken."""
        moves, name = servers.open_moves(self._cloud, host.id), names.service_name(host.id)
        if task is Task.DRAIN:
            return moves
        awaited = []
        for move in moves:
            is_leaving = move.source_compute == name
            other = names.host_id_of(move.dest_compute if is_leaving else move.source_compute)
            is_handed_over = move.status in ("finished", "confirming", "reverting")
            if other and other != host.id and is_handed_over:
                awaited.append(move)
                self._database.run(hosts.touch, id=other)
        return awaited

    def _fence(
        self, host: records.Host, task: Task, observed: state.Observed
    ) -> drain_plan.Plan | None:
        """Fence a host, so that no server runs twice. Return what is still to wait for."""
        must_be_off = host.parent_id and task is not Task.DELETE_SERVERS
        parent = servers.get(self._cloud, host.parent_id or "") if must_be_off else None
        # The pass may have begun long ago, and the host's return or its owner may have ended this.
        with self._database.transaction() as connection:
            now, live = hosts.get(connection, host.id), leases.live_workers(connection)
        if now is None or now.emptying != host.emptying:
            return drain_plan.Plan()
        if now.connected and now.worker_id in live:
            return drain_plan.Plan((), f"The host is connected again. {Remedy.DrainInstead}", True)
        if parent and parent.status not in drain_plan.OFF:
            self._act(drain_plan.Plan((drain_plan.Action(parent.id, "os-stop"),)))
            return drain_plan.Plan(progress=f"Stopping the parent, which is {parent.status}.")
        service = observed.service_of(host)
        if service and not service.forced_down:
            steps.ForceDown(host.id, service.id).run(self._cloud, self._database)
        return None

    def _unfence(
        self, host: records.Host, emptying: records.Drain, wanted: state.Wanted
    ) -> drain_plan.Plan:
        """Undo a fence, since the host may have connected while its parent was being stopped."""
        parent = servers.get(self._cloud, host.parent_id) if host.parent_id else None
        if parent and (parent.task or parent.status == "SHUTOFF"):
            plan = drain_plan.restarting(parent)
        else:
            children = servers.on_host(self._cloud, host.id)
            moves = servers.moves_from(self._cloud, host.id, emptying.started_at)
            plan = drain_plan.after_return(children, moves, wanted.now)
        self._act(plan)
        return plan


def _note_progress(connection: sa.Connection, host: records.Host, changed: records.Drain) -> None:
    """Record a drain's progress, unless the host's owner has changed its task meanwhile."""
    now = hosts.get(connection, host.id, lock=True)
    if now and now.emptying == host.emptying:
        hosts.update(connection, host.id, emptying=changed)
