"""The moves that bring a zone closer to its packing. No side effects.

In a `spread` zone each move lowers the sum of used memory squared over capacity. In a `pack` zone
the moves off each host lower the number of hosts with servers. So plans never go in circles.
"""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence

from nova_nested.controller.packing import consolidation
from nova_nested.controller.packing.layout import Child, Draft, Layout, Move

MOST_MOVES = 500
_NO_BETTER_HOST = "No emptier host has room for it and suits its hints, its group and its ports."
_NO_USED_HOST = "No other host in use has room for it and suits its hints, its group and its ports."
_ONLY_COLD = "It would have to be stopped. No host that suits it has its CPU, attachment and QEMU."
_TOO_MANY = "Its host has more servers than one rebalance moves. Drain the host instead."
_NEEDLESS = "The zone has changed, and the move would no longer help."


@dataclasses.dataclass(frozen=True)
class Stay:
    """A server whose move would help, and why it is not planned."""

    child: Child
    host_id: str
    reason: str


@dataclasses.dataclass(frozen=True)
class Plan:
    """The moves in their order, of which no two have the same server."""

    moves: Sequence[Move]
    stays: Sequence[Stay]
    # It has reached the limit of moves, so another plan may find more.
    is_partial: bool = False


def plan(layout: Layout, may_stop: bool) -> Plan:
    draft = Draft(layout)
    open_ids = [each.id for each in layout.hosts if each.is_open]
    return (_pack if layout.packing == "pack" else _spread)(draft, open_ids, may_stop)


def objection(
    layout: Layout, server_id: str, target_id: str, planned: Collection[str], may_stop: bool
) -> str | None:
    """Why a planned move is not to be made any more. The layout's first host is its source.

    `planned` are the servers that are still to leave that host.
    """
    draft, source = Draft(layout), layout.hosts[0]
    if (child := draft.children[source.id].get(server_id)) is None:
        return "It has left its host, or was deleted."
    if why := draft.why_stays(child, may_stop):
        return why
    if not source.is_open:
        return "Its host is disabled, or not ready."
    if target_id not in draft.hosts or not draft.takes(child, target_id, may_stop):
        return "Its new host can no longer take it."
    if layout.packing != "pack":
        return None if _evens_out(draft, child, source.id, target_id) else _NEEDLESS
    all_leave = all(e.id in planned and not draft.why_stays(e, may_stop) for e in source.children)
    return None if all_leave and draft.children[target_id] else _NEEDLESS


def _pack(draft: Draft, open_ids: Sequence[str], may_stop: bool) -> Plan:
    """Empty whole hosts, the cheapest first, onto the fullest."""
    in_use = [each for each in open_ids if draft.children[each]]
    moves: list[Move] = []
    filled: set[str] = set()
    for host_id in consolidation.by_cost(draft, in_use):
        if host_id in filled:
            continue
        option = consolidation.emptying(draft, host_id, in_use, "pack", may_stop)
        if option.why_not:
            continue
        if len(moves) + len(option.moves) > MOST_MOVES:
            too_many = [] if moves else [Stay(e.child, host_id, _TOO_MANY) for e in option.moves]
            return Plan(moves, too_many, is_partial=bool(moves))
        for move in option.moves:
            draft.apply(move)
        moves += option.moves
        filled |= {each.target_id for each in option.moves}
        in_use.remove(host_id)
    left = [each for each in in_use if each not in filled]
    return Plan(moves, [s for each in left for s in _keeping_in_use(draft, each, in_use, may_stop)])


def _keeping_in_use(
    draft: Draft, host_id: str, in_use: Sequence[str], may_stop: bool
) -> Iterator[Stay]:
    """The servers that keep a host in use, though another host has room for each of its own."""
    children = list(draft.children[host_id].values())
    others = [each for each in in_use if each != host_id]
    if not all(any(draft.has_room(child.size, each) for each in others) for child in children):
        return
    for child in children:
        if why := _why_not(draft, child, others, may_stop, _NO_USED_HOST):
            yield Stay(child, host_id, why)


def _spread(draft: Draft, open_ids: Sequence[str], may_stop: bool) -> Plan:
    """Relieve the fullest host that can be relieved, again and again."""
    moves: dict[str, Move] = {}
    before = None
    # A move can open the way for a host that had none, so there are several rounds.
    while before != len(moves):
        before, hopeful = len(moves), set(open_ids)
        emptiest_first = sorted(open_ids, key=draft.fullness)
        while hopeful:
            source_id = next(each for each in reversed(emptiest_first) if each in hopeful)
            move = _best_move(draft, source_id, emptiest_first, moves, may_stop)
            if move is None:
                hopeful.remove(source_id)
                continue
            if len(moves) == MOST_MOVES:
                return Plan(list(moves.values()), (), is_partial=True)
            draft.apply(move)
            moves[move.child.id] = move
            emptiest_first.sort(key=draft.fullness)
    stays = [
        Stay(child, host_id, why)
        for host_id in open_ids
        for child in draft.children[host_id].values()
        if child.id not in moves
        and next(_better_hosts(draft, child, host_id, emptiest_first), None)
        and (
            why := _why_not(
                draft,
                child,
                _better_hosts(draft, child, host_id, emptiest_first),
                may_stop,
                _NO_BETTER_HOST,
            )
        )
    ]
    return Plan(list(moves.values()), stays)


def _best_move(
    draft: Draft,
    source_id: str,
    emptiest_first: Sequence[str],
    moved: Collection[str],
    may_stop: bool,
) -> Move | None:
    """The move off the host that gains most. One that stops no server goes before any that does."""
    found = []
    for child in draft.children[source_id].values():
        if child.id in moved or draft.why_stays(child, may_stop):
            continue
        better = _better_hosts(draft, child, source_id, emptiest_first)
        if target_id := next((e for e in better if draft.takes(child, e, may_stop)), None):
            found.append(draft.move_of(child, target_id))
    return min(
        found, key=lambda e: (bool(e.stop_reason), -_gain(draft, e), e.child.id), default=None
    )


def _better_hosts(
    draft: Draft, child: Child, source_id: str, emptiest_first: Sequence[str]
) -> Iterator[str]:
    share = child.size.memory_mb / max(draft.hosts[source_id].capacity.memory_mb, 1)
    too_full = draft.fullness(source_id) - share / 2
    for host_id in emptiest_first:
        if draft.fullness(host_id) >= too_full:
            return
        if _evens_out(draft, child, source_id, host_id):
            yield host_id


def _evens_out(draft: Draft, child: Child, source_id: str, target_id: str) -> bool:
    """Whether the target ends up emptier than the source was, by half of the server's share.

    Without that margin, a server would move between two hosts that differ by a few megabytes.
    """
    memory = child.size.memory_mb
    ours, theirs = (draft.hosts[each].capacity.memory_mb for each in (source_id, target_id))
    after = 2 * (draft.used[target_id].memory_mb + memory) * ours
    return memory > 0 and 0 < after <= (2 * draft.used[source_id].memory_mb - memory) * theirs


def _gain(draft: Draft, move: Move) -> float:
    memory, ends = move.child.size.memory_mb, (move.source_id, move.target_id)
    gap = draft.fullness(move.source_id) - draft.fullness(move.target_id)
    return memory * (2 * gap - sum(memory / draft.hosts[each].capacity.memory_mb for each in ends))


def _why_not(
    draft: Draft, child: Child, target_ids: Iterable[str], may_stop: bool, unfit: str
) -> str | None:
    if why := draft.why_stays(child, may_stop):
        return why
    suitable = [each for each in target_ids if draft.takes(child, each, may_stop=True)]
    if any(draft.takes(child, each, may_stop) for each in suitable):
        return None
    return _ONLY_COLD if suitable else unfit
