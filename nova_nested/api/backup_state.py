"""The state of backups, for Prometheus."""

import collections
from collections.abc import Iterator

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from nova_nested.api.call import Call
from nova_nested.api.policies import backup as policy
from nova_nested.controller.backups import backup_conditions, schedule_plan
from nova_nested.db import backups, records, schedules

_OF_SCHEDULES = {
    backup_conditions.SUCCEEDED: ("failed", "Whether the last backup of one of its servers failed"),
    backup_conditions.ON_TIME: ("late", "Whether one of its backups is late"),
}


def metrics(call: Call, project_id: str | None) -> Iterator[Metric]:
    """The metrics of a project's backups, or of every project's."""
    if not call.may(policy.LIST if project_id else f"{policy.LIST}:all_projects", call.project_id):
        return
    with call.database.snapshot() as connection:
        active = schedules.find(connection, project_id=project_id, deleting=False)
        every = backups.find(connection, project_id=project_id)
    by_schedule = collections.defaultdict(list)
    for backup in every:
        by_schedule[backup.schedule_id].append(backup)
    labels = ("schedule_id", "schedule", "project_id")
    gauges = {
        kind: GaugeMetricFamily(f"nested_backup_schedule_{name}", summary, labels=labels)
        for kind, (name, summary) in _OF_SCHEDULES.items()
    }
    for each in active:
        for condition in backup_conditions.of_schedule(each, by_schedule[each.id], records.now()):
            labels = (each.id, each.name, each.project_id)
            gauges[condition.type].add_metric(labels, not condition.status)
    yield from gauges.values()

    labels = ("server_id", "server", "project_id")
    taken = GaugeMetricFamily(
        "nested_backup_taken_timestamp_seconds", "Of its newest complete backup", labels=labels
    )
    failed = GaugeMetricFamily("nested_backup_failed", "Whether its last one failed", labels=labels)
    for server_id, history in schedule_plan.by_server(every).items():
        labels = (server_id, history[-1].server_name, history[-1].project_id)
        failed.add_metric(labels, backup_conditions.failure(history) is not None)
        good = (each.taken_at for each in history if each.status is backups.Status.AVAILABLE)
        if newest := max(filter(None, good), default=None):
            taken.add_metric(labels, newest.timestamp())
    yield from (taken, failed)
