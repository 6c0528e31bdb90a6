"""What a change of conditions adds to the history. No side effects."""

import datetime
from collections.abc import Iterator, Mapping

from nova_nested.controller.conditions import STALLS, StatusAndConditions
from nova_nested.controller.reasons import Reason
from nova_nested.db.records import Condition, Host, Pool, Status, Task, Zone

# An event's type and its message.
News = tuple[str, str]

_EMPTIED = {
    Task.DRAIN: ("host.drained", "The host is drained: no server is left on it."),
    Task.EVACUATE: ("host.evacuated", "The host's servers have been rebuilt on other hosts."),
    Task.DELETE_SERVERS: ("host.emptied", "The host's servers have been deleted."),
}
_HEALED = ("host.healed", "The pool has replaced the host, and rebuilt its servers elsewhere.")
_HEALING = {
    Reason.Healing.name: "host.heal",
    Reason.HealingPaused.name: "host.heal_paused",
    Reason.ServersWait.name: "host.stuck",
    Reason.Healed.name: "host.healed",
}
# An event of its own says these already.
_TOLD = {Reason.Disconnected.name, Reason.DisabledByOwner.name, Reason.Registering.name}


def of_host(host: Host, verdict: StatusAndConditions) -> Iterator[News]:
    before = {each.type: each for each in host.conditions}
    changed = {
        each.type: each
        for each in verdict[1]
        if each.type not in before or before[each.type].reason != each.reason
    }
    if (link := changed.get("Connected")) and "Connected" in before:
        if not link.status:
            yield "host.lost", "The host's agent is no longer connected."
        elif host.status is not Status.PENDING:
            away = _in_words(link.since - before["Connected"].since)
            yield "host.back", f"The host's agent is connected again, after {away}."
    if (drain := changed.get("Emptied")) and host.emptying:
        if drain.reason == Reason.Stuck.name:
            yield "host.stuck", drain.message
        elif drain.status and host.emptying.task in _EMPTIED:
            is_healed = host.surplus and host.emptying.task is Task.EVACUATE
            yield _HEALED if is_healed else _EMPTIED[host.emptying.task]
    if healing := changed.get("Healed"):
        yield _HEALING[healing.reason], healing.message
    if tidy := changed.get("Tidy"):
        yield "host.leftovers", tidy.message
    if missing := changed.get("HasItsServers"):
        yield "host.missing", missing.message
    for kind in ("HasItsDevices", "OffersItsDevices"):
        if kind in changed:
            yield "host.devices", changed[kind].message
    yield from _of_stalls(before, {each.type: each for each in verdict[1]})
    fitness = changed.get("Schedulable")
    is_new = not before or verdict[0] is Status.RECLAIMING
    if fitness and not is_new and fitness.reason not in _TOLD:
        yield "host.status", f"The host is {verdict[0]}. {fitness.message}"


def _of_stalls(before: Mapping[str, Condition], after: Mapping[str, Condition]) -> Iterator[News]:
    # The condition also goes when no worker watches the host any more.
    is_watched = "Connected" in after and after["Connected"].status
    for kind, (name, _) in STALLS.items():
        if name in after and name not in before:
            yield "host.stalled", after[name].message
        elif name in before and name not in after and is_watched:
            yield "host.stall_over", f"No server's {kind} is stalled any more."


def of_zone_or_pool(record: Zone | Pool, verdict: StatusAndConditions) -> Iterator[News]:
    status, conditions = verdict
    if status is not record.status and status is not Status.DELETING:
        kind = type(record).__name__.lower()
        yield f"{kind}.status", f"The {kind} is {status}. {_first_false(conditions)}".strip()


def _first_false(conditions: tuple[Condition, ...]) -> str:
    return next((each.message for each in conditions if not each.status), "")


def _in_words(span: datetime.timedelta) -> str:
    seconds = int(span.total_seconds())
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length} {unit}"
    return f"{seconds} s"
