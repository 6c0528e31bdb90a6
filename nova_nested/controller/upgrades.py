"""Upgrading the agents of a zone's hosts, one at a time."""

import datetime
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from nova_nested.controller import state
from nova_nested.db import engine, events, hosts
from nova_nested.db.records import Host, Upgrade, UpgradeState

# For a build or a move to end, the download, and the trial of the new agent.
PATIENCE = datetime.timedelta(minutes=30)
_NO_WORD = (
    "The host has not reported the upgrade's end within 30 minutes. It may be busy with builds or "
    "moves, or disconnected. Check the host, and upgrade again."
)
_AWAY = "The host was not connected when its turn came. Upgrade again once it is."


def plan(zones_hosts: Sequence[Host], wanted: state.Wanted) -> Iterator[tuple[Host, Upgrade]]:
    """The next changes in one zone. A failure ends the zone's round, since it may hit any host."""
    queue = [(h, h.upgrade) for h in zones_hosts if h.upgrade and not h.upgrade.is_over]
    waiting = sorted(
        (each for each in queue if each[1].state is UpgradeState.WAITING),
        key=lambda each: (each[1].since, each[0].name),
    )
    for host, upgrade in queue:
        if upgrade.state is UpgradeState.RUNNING:
            if (ended := _ending(host, upgrade, wanted.now)) is None:
                return
            yield host, ended
            if ended.state is UpgradeState.FAILED:
                why = (
                    f"The upgrade of host {host.name} has failed. Fix the cause, and upgrade again."
                )
                for other, its in waiting:
                    yield other, its.became(UpgradeState.SKIPPED, wanted.now, why)
                return
    for host, upgrade in waiting:
        if wanted.is_connected(host):
            yield host, upgrade.became(UpgradeState.RUNNING, wanted.now)
            return
        yield host, upgrade.became(UpgradeState.SKIPPED, wanted.now, _AWAY)


def _ending(host: Host, upgrade: Upgrade, now: datetime.datetime) -> Upgrade | None:
    outcome = host.facts.last_upgrade if host.facts else None
    failure = upgrade.reason
    if not failure and outcome and outcome.id == upgrade.id and host.facts:
        failure, version = outcome.failure, host.facts.agent_version
        if not failure and version == upgrade.package.version:
            return upgrade.became(UpgradeState.DONE, now)
        failure = failure or f"The host still runs the agent {version}. See its log."
    elif not failure and now - upgrade.since > PATIENCE:
        failure = _NO_WORD
    return upgrade.became(UpgradeState.FAILED, now, failure) if failure else None


def advance(database: engine.Database, wanted: state.Wanted) -> bool:
    """Take every zone's upgrades a step on. True while any is under way."""
    zone_ids = {h.zone_id for h in wanted.hosts.values() if h.upgrade and not h.upgrade.is_over}
    for zone_id in zone_ids:
        its_hosts = [each for each in wanted.hosts.values() if each.zone_id == zone_id]
        if changes := list(plan(its_hosts, wanted)):
            database.run(_write, changes)
    return bool(zone_ids)


def _write(connection: sa.Connection, changes: Sequence[tuple[Host, Upgrade]]) -> None:
    """Write all or none, so that a plan from stale records starts no second host."""
    present = [hosts.get(connection, host.id, lock=True) for host, _ in changes]
    if [each and each.upgrade for each in present] != [host.upgrade for host, _ in changes]:
        return
    for host, upgrade in changes:
        hosts.update(connection, host.id, upgrade=upgrade)
        if upgrade.state is UpgradeState.DONE:
            told = f"The agent was upgraded to {upgrade.package.version}."
            events.add(connection, host, "host.upgraded", told)
        elif upgrade.is_over:
            told = f"The agent was not upgraded. {upgrade.reason}"
            events.add(connection, host, "host.not_upgraded", told)
