"""Which hosts can be emptied, and at what cost. No side effects."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nova_nested.controller.packing.layout import PINNED, Child, Draft, Layout, Move
from nova_nested.protocol.messages import Size

NO_ROOM = "No other host has room for it and suits its hints, its server group and its ports."
_NEVER = "The pool's setting consolidate is never."
_UNSETTLED = "A server is being created on it, or is moving to or from it."


class Cost(NamedTuple):
    """What emptying a host takes. An earlier field outweighs the later ones."""

    stopped: int
    moved: int
    memory_mb: int
    disk_gb: int


@dataclasses.dataclass(frozen=True)
class Emptying:
    """How one host could be emptied, or why it cannot."""

    host_id: str
    cost: Cost
    moves: Sequence[Move] = ()
    # Why not, and the server that this is about, if it is about one.
    why_not: str | None = None
    blocker: Child | None = None

    @property
    def obstacle(self) -> str | None:
        """Why the host cannot be emptied, in sentences for its owner."""
        return f"Server {self.blocker.name} stays. {self.why_not}" if self.blocker else self.why_not


def cheapest(layout: Layout, host_ids: Iterable[str], policy: str | None) -> Emptying | None:
    """The first of `options`, found with less work. None only if there are no hosts."""
    draft, first = Draft(layout), None
    for host_id in by_cost(draft, host_ids):
        option = _option(draft, host_id, layout.packing, policy)
        if not option.why_not:
            return option
        first = first or option
    return first


def options(layout: Layout, host_ids: Iterable[str], policy: str | None) -> list[Emptying]:
    """Judge each host by itself. The cheapest is first, and those with an obstacle are last.

    The `policy` is a pool's `consolidate`. None is for a host that has to go by its owner's order.
    Hosts of equal cost keep their order.
    """
    draft = Draft(layout)
    found = [_option(draft, each, layout.packing, policy) for each in by_cost(draft, host_ids)]
    return sorted(found, key=lambda each: each.why_not is not None)


def by_cost(draft: Draft, host_ids: Iterable[str]) -> list[str]:
    return sorted(host_ids, key=lambda each: _cost(draft, each))


def _cost(draft: Draft, host_id: str) -> Cost:
    children = draft.children[host_id].values()
    return Cost(
        sum(each.is_running and bool(each.why_cold) for each in children),
        len(children),
        sum(each.size.memory_mb for each in children),
        sum(each.size.disk_gb for each in children),
    )


def _option(draft: Draft, host_id: str, packing: str, policy: str | None) -> Emptying:
    if policy == "never" and draft.children[host_id]:
        return Emptying(host_id, _cost(draft, host_id), why_not=_NEVER)
    may_stop = policy in ("cold", None)
    return emptying(draft, host_id, draft.hosts, packing, may_stop, is_ordered=policy is None)


def emptying(
    draft: Draft,
    host_id: str,
    target_ids: Iterable[str],
    packing: str,
    may_stop: bool,
    is_ordered: bool = False,
) -> Emptying:
    """Place a host's servers as the scheduler would, largest first. The draft is left as it is."""
    cost = _cost(draft, host_id)
    children = sorted(draft.children[host_id].values(), key=lambda e: (-e.size.memory_mb, e.id))
    for child in children:
        if why := _why_undrained(child) if is_ordered else draft.why_stays(child, may_stop):
            return Emptying(host_id, cost, why_not=why, blocker=child)
    if draft.hosts[host_id].held.memory_mb and not is_ordered:
        return Emptying(host_id, cost, why_not=_UNSETTLED)
    moves: list[Move] = []
    least = Size(0, children[-1].size.memory_mb if children else 0, 0)
    targets = [each for each in target_ids if each != host_id and draft.has_room(least, each)]
    for child in children:
        if any(each.child is child for each in moves):
            continue
        targets.sort(key=draft.fullness, reverse=packing == "pack")
        together = _with_partners(draft, child, children)
        placed = next(filter(None, (_place(draft, together, e, may_stop) for e in targets)), None)
        if placed is None:
            draft.undo(moves)
            return Emptying(host_id, cost, why_not=NO_ROOM, blocker=child)
        moves += placed
    draft.undo(moves)
    return Emptying(host_id, cost._replace(stopped=sum(bool(e.stop_reason) for e in moves)), moves)


def _why_undrained(child: Child) -> str | None:
    return PINNED if child.is_pinned else child.obstacle


def _with_partners(draft: Draft, child: Child, neighbours: Sequence[Child]) -> list[Child]:
    found = [child]
    for each in found:
        partners = draft.partners(each)
        found += [e for e in neighbours if e.id in partners and e not in found]
    return found


def _place(draft: Draft, together: Sequence[Child], host_id: str, may_stop: bool) -> list[Move]:
    """Move all of the servers to the host, or none."""
    moves: list[Move] = []
    for child in together:
        if not draft.takes(child, host_id, may_stop):
            draft.undo(moves)
            return []
        moves.append(draft.move_of(child, host_id))
        draft.apply(moves[-1])
    return moves
