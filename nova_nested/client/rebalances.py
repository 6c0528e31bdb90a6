"""A zone's rebalance, for openstacksdk."""

from collections.abc import Callable
from typing import Any, cast

from openstack import exceptions, resource, utils

from nova_nested.client import calls


class Rebalance(resource.Resource):
    """A zone's latest rebalance, or without an ID and a state the plan of one."""

    zone_id = resource.Body("zone_id")
    # running, cancelling, done, failed or cancelled.
    state = resource.Body("state")
    message = resource.Body("message")
    packing = resource.Body("packing")
    cold = resource.Body("cold")
    moves = resource.Body("moves")
    created_at = resource.Body("created_at")
    # These come only with a plan, and with a rebalance that has just begun.
    staying = resource.Body("staying")
    more_staying = resource.Body("more_staying")
    is_partial = resource.Body("is_partial")
    is_checked = resource.Body("is_checked")


class RebalanceCalls(calls.Calls):
    """A part of `Proxy`."""

    def rebalance_plan(self, zone: Any, cold: bool = False) -> Rebalance:
        """Say what `rebalance_zone` would do, and change nothing."""
        query = {"cold": str(bool(cold)).lower()}
        return self._ask_of_rebalance("GET", zone, "rebalance-plan", params=query)

    def rebalance_zone(self, zone: Any, cold: bool = False) -> Rebalance:
        """Start moving servers to follow the zone's packing. Only with `cold` is any stopped."""
        return self._ask_of_rebalance("POST", zone, json={"cold": cold})

    def get_rebalance(self, zone: Any) -> Rebalance:
        """Get a zone's latest rebalance."""
        return self._ask_of_rebalance("GET", zone)

    def cancel_rebalance(self, zone: Any) -> Rebalance:
        """Have a zone's rebalance begin no more moves."""
        return self._ask_of_rebalance("DELETE", zone)

    def wait_for_rebalance(
        self,
        rebalance: Rebalance,
        interval: float = 1,
        wait: int | None = None,
        callback: Callable[[str], object] | None = None,
    ) -> Rebalance:
        """Wait until it is done or cancelled. Raises ResourceFailure, or ResourceTimeout.

        The `callback` gets each new message of its progress.
        """
        awaited, told = rebalance.id, None
        for _ in utils.iterate_timeout(wait, "Gave up waiting. The rebalance goes on.", interval):
            rebalance = self.get_rebalance(rebalance.zone_id)
            if rebalance.id != awaited:
                raise exceptions.ResourceFailure(
                    "Another rebalance has begun. The zone's events say how this one ended."
                )
            if rebalance.state not in ("running", "cancelling"):
                break
            if callback and rebalance.message != told:
                callback(told := rebalance.message)
        if rebalance.state == "failed":
            raise exceptions.ResourceFailure(rebalance.message)
        return rebalance

    def _ask_of_rebalance(
        self, method: str, zone: Any, leaf: str = "rebalance", **options: Any
    ) -> Rebalance:
        response = self._call(method, f"/zones/{calls.segment(zone)}/{leaf}", "1.7", **options)
        return cast(Rebalance, Rebalance.existing(**response.json()))


def in_words(rebalance: Rebalance) -> list[str]:
    """A line for each move, and for each server that stays."""
    lines = list(map(_move_in_words, rebalance.moves))
    lines += [
        f"Cannot move {_named(each)} from {each['host_name']}: {each['reason']}"
        for each in rebalance.staying or ()
    ]
    if rebalance.more_staying:
        lines.append(f"{rebalance.more_staying} more server(s) cannot move.")
    if rebalance.is_checked is False:
        lines.append("The scheduler did not answer in time, so some moves are not checked.")
    if rebalance.is_partial:
        lines.append(
            "The plan has reached the most moves of one rebalance. Rebalance again after it."
        )
    return lines


def _move_in_words(move: dict[str, Any]) -> str:
    source, target = (move[f"{e}host_name"] or move[f"{e}host_id"] for e in ("source_", ""))
    way = f"{_named(move)} from {source} to {target}"
    if move["state"] != "planned":
        return f"{move['state'].title()}: {way}. {move['reason'] or ''}".strip()
    return (
        f"Stops and moves {way}: {move['stop_reason']}" if move["stop_reason"] else f"Moves {way}."
    )


def _named(server: dict[str, Any]) -> str:
    return f"{server['server_name']!r} ({server['server_id']})"
