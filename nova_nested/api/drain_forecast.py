"""What a drain would do to each server of a host, as Nova's scheduler judges it now."""

import collections
import operator
import time
from collections.abc import Sequence

from msgspec.structs import astuple, replace
from oslo_log import log

from nova_nested.api import capacity
from nova_nested.api.call import Call
from nova_nested.api.schemas.host import DrainStep
from nova_nested.cloud import placement, rest, scheduling, servers
from nova_nested.controller.drain import drain_plan
from nova_nested.controller.drain.order import Order
from nova_nested.controller.remedies import Remedy
from nova_nested.db import records
from nova_nested.protocol.messages import Size
from nova_nested.sandbox import live_migration

LOG = log.getLogger(__name__)

_WITH_OBSTACLES = (1, 7)
# The dashboard gives up after 30 seconds. Servers beyond this time are shown as not checked.
_SECONDS = 15
_FILLED = (
    "The hosts that could take it would be filled by the servers that move before it. Make room, "
    "or add a host."
)


def steps(
    call: Call,
    zone: records.Zone,
    host: records.Host,
    zone_hosts: Sequence[records.Host],
    is_connected: bool,
) -> list[DrainStep]:
    deadline, found = time.monotonic() + _SECONDS, []
    children = servers.on_host(call.cloud, host.id)
    for child in children:
        reason = None
        if child.status in servers.RUNNING:
            asked = servers.image_properties(call.cloud, child.id), child.flavor.extra_specs
            reason = live_migration.why_cold(*asked, zone, host, zone_hosts)
        found.append(DrainStep(child.id, child.name, child.status, reason))
    if call.microversion < _WITH_OBSTACLES:
        return found
    forecast = _Forecast(call.cloud, deadline)
    found = [replace(e, is_pinned=c.is_pinned) for c, e in zip(children, found, strict=True)]
    for child, step in zip(children, found, strict=True):
        is_live = child.status in servers.RUNNING and not step.stop_reason
        if not is_connected:
            forecast.obstacles[child.id] = f"The host is not connected. {Remedy.Reconnect}"
        elif child.status == "VERIFY_RESIZE":
            forecast.obstacles[child.id] = f"It has an unconfirmed move. {Remedy.EndMove}"
        elif not (child.task or is_live or child.status in drain_plan.MOVABLE):
            forecast.obstacles[child.id] = f"It is {child.status}. {Remedy.MakeMovable}"
    try:
        forecast.place(children, zone, zone_hosts)
    except rest.CloudError as error:
        LOG.warning("Cannot foresee the drain of host %s: %s", host.id, error)
    return [*map(forecast.completed, found), *_unconfirmed(call.cloud, host, children)]


def _unconfirmed(
    cloud: rest.Cloud, host: records.Host, children: Sequence[servers.Server]
) -> list[DrainStep]:
    """The servers that have left, and whose old disks keep the host from being empty."""
    away = {m.instance_uuid for m in servers.open_moves(cloud, host.id) if m.status == "finished"}
    found = (servers.get(cloud, each) for each in sorted(away - {each.id for each in children}))
    obstacle = f"Its old disk is here until its move is over. {Remedy.EndMove}"
    return [
        DrainStep(e.id, e.name, e.status, None, obstacle, True, e.is_pinned) for e in found if e
    ]


class _Forecast:
    """Places a host's servers one after another, in a drain's order, without claiming anything."""

    def __init__(self, cloud: rest.Cloud, deadline: float) -> None:
        self._cloud, self._deadline = cloud, deadline
        self.obstacles: dict[str, str] = {}
        self._placed: dict[str, str] = {}
        self._arrived: dict[str, list[Size]] = collections.defaultdict(list)

    def completed(self, step: DrainStep) -> DrainStep:
        is_checked = step.id in self.obstacles or step.id in self._placed
        return replace(step, obstacle=self.obstacles.get(step.id), is_checked=is_checked)

    def place(
        self,
        children: Sequence[servers.Server],
        zone: records.Zone,
        zone_hosts: Sequence[records.Host],
    ) -> None:
        if all(each.id in self.obstacles for each in children):
            return
        ties = {each.id: scheduling.ties(self._cloud, each.id) for each in children}
        order = Order(children, ties)
        used = placement.usages(self._cloud, [zone], zone_hosts)
        free = {each.id: capacity.free(each, used[each.id]) for each in zone_hosts}
        for child in order.in_turn():
            if order.is_tied(child.id) and (
                holder := order.held_back(self.obstacles).get(child.id)
            ):
                fact = f"It has to stay with {holder.name}."
                self.obstacles[child.id] = f"{fact} {Remedy.MoveCompanion}"
            if child.id in self.obstacles or time.monotonic() > self._deadline:
                continue
            full = {
                host_id
                for host_id, sizes in self._arrived.items()
                if not _holds(free[host_id], capacity.total([*sizes, child.local_size]))
            }
            avoided = {self._placed[each] for each in self._placed.keys() & ties[child.id].avoids}
            ahead = (self._placed[e] for e in order.companions(child.id) if e in self._placed)
            self._place(child, full | avoided, next(ahead, None))

    def _place(self, child: servers.Server, taken: set[str], beside: str | None) -> None:
        def ask(ignore: set[str]) -> scheduling.Destination:
            return scheduling.destination(
                self._cloud, child.id, ignore=ignore, as_if_emptied=True, beside=beside
            )

        if host_id := (answer := ask(taken)).host_id:
            self._placed[child.id] = host_id
            self._arrived[host_id].append(child.local_size)
        else:
            self.obstacles[child.id] = (ask(set()) if taken else answer).reason or _FILLED


def _holds(free: Size, wanted: Size) -> bool:
    return all(map(operator.ge, astuple(free), astuple(wanted)))
