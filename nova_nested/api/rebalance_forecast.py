"""A rebalance's plan, with only the moves that Nova's scheduler agrees to."""

import dataclasses
import time
from collections.abc import Mapping, Sequence

from nova_nested.cloud import rest, scheduling
from nova_nested.controller.packing import layout, rebalance_plan, survey
from nova_nested.db import records

# The dashboard gives up after 30 seconds. Each move is checked again before it begins.
_SECONDS = 15


def plan(
    cloud: rest.Cloud, zone: records.Zone, hosts: Sequence[records.Host], may_stop: bool
) -> tuple[rebalance_plan.Plan, bool]:
    """The plan, and whether the scheduler has judged all of it."""
    deadline = time.monotonic() + _SECONDS
    seen = survey.Survey(cloud).read(zone, hosts)
    agreed: set[tuple[str, str]] = set()
    refusals: dict[str, str] = {}
    while True:
        found, barred = rebalance_plan.plan(seen, may_stop), {}
        left: set[str] = set()
        for move in found.moves:
            key = move.child.id, move.target_id
            if time.monotonic() > deadline:
                break
            # The scheduler sees a host as it is now, and not as it is once others have left it.
            if key not in agreed and move.target_id not in left:
                if reason := scheduling.destination(cloud, *key).reason:
                    barred[move.child.id], refusals[move.child.id] = move.target_id, reason
                else:
                    agreed.add(key)
            left.add(move.source_id)
        if not barred:
            return _explained(found, refusals), time.monotonic() <= deadline
        seen = _barring(seen, barred)


def _barring(seen: layout.Layout, barred: Mapping[str, str]) -> layout.Layout:
    def changed(child: layout.Child) -> layout.Child:
        if child.id not in barred:
            return child
        return dataclasses.replace(child, barred=child.barred | {barred[child.id]})

    hosts = [dataclasses.replace(e, children=[*map(changed, e.children)]) for e in seen.hosts]
    return dataclasses.replace(seen, hosts=hosts)


def _explained(found: rebalance_plan.Plan, refusals: Mapping[str, str]) -> rebalance_plan.Plan:
    stays = [
        dataclasses.replace(each, reason=f"The scheduler refuses its move. {why}")
        if (why := refusals.get(each.child.id))
        else each
        for each in found.stays
    ]
    return dataclasses.replace(found, stays=stays)
