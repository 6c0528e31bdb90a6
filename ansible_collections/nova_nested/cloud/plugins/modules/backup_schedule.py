#!/usr/bin/python
"""Manage a schedule of backups."""

DOCUMENTATION = """
module: backup_schedule
short_description: Manage a schedule of backups
description:
  - Back up a server, or the project's servers in a zone, as the calling user.
  - A schedule cannot be changed, only replaced.
author: The nova-nested developers
extends_documentation_fragment: [nova_nested.cloud.common]
options:
  name:
    description: The schedule's name in the project.
    type: str
    required: true
  state:
    description: V(absent) deletes the schedule, and keeps its backups.
    type: str
    choices: [present, absent]
    default: present
  server:
    description: The name or ID of the server. A new schedule needs this or O(zone).
    type: str
  zone:
    description: The name or ID of the zone.
    type: str
  every:
    description: Back up at once and then at this interval, such as V(6h). The default is V(1d).
    type: str
  at:
    description: Each day at this time in UTC, in place of O(every). Quote it, as in V("14:30").
    type: str
  keep:
    description: How many complete backups of each server to keep. A new schedule needs it.
    type: int
  replace:
    description:
      - Replace a schedule whose settings differ. Without this, such a task fails.
      - The old schedule's backups then no longer expire.
    type: bool
    default: false
  wait:
    description: Wait until a deleted schedule is gone, which is after any backup that it has begun.
    type: bool
    default: true
"""

EXAMPLES = """
- nova_nested.cloud.backup_schedule:
    name: nightly
    server: db
    at: "02:00"
    keep: 7
"""

RETURN = """
schedule:
  description: The schedule, with the fields of the API. Its conditions tell of failed backups.
  returned: unless O(state=absent)
  type: dict
"""

import argparse
from typing import Any

from ansible_collections.nova_nested.cloud.plugins.module_utils import servers
from ansible_collections.nova_nested.cloud.plugins.module_utils.task import Task, run

_FIELDS = ("server_id", "zone_id", "every", "at", "keep")


def wanted_fields(task: Task) -> dict[str, Any]:
    """The API's fields. Each of two alternatives clears the other."""
    from nova_nested.client.commands import backup

    params, wanted = task.params, task.given("keep")
    for one, other in (("server", "zone"), ("every", "at")):
        if len(task.given(one, other)) > 1:
            task.fail(f"Give either {one} or {other}, and not both.")
    if params["server"] is not None:
        server = servers.find(task, params["server"])
        wanted |= {"server_id": server.id if server else params["server"], "zone_id": None}
    if params["zone"] is not None:
        zone = task.zone()
        wanted |= {"zone_id": zone.id if zone else params["zone"], "server_id": None}
    if params["at"] is not None:
        if ":" not in params["at"]:
            task.fail('Write at as "HH:MM" in quotes, since YAML reads 14:30 as a number.')
        wanted |= {"at": params["at"].zfill(len("HH:MM")), "every": None}
    if params["every"] is not None:
        try:
            wanted |= {"every": backup.duration(params["every"]), "at": None}
        except argparse.ArgumentTypeError as mistake:
            task.fail(f"The option every is not a duration: {mistake}.")
    return wanted


def converge(task: Task) -> None:
    from openstack import exceptions

    client, params = task.client, task.params
    schedule = client.find_backup_schedule(params["name"], ignore_missing=True)
    if params["state"] == "absent":
        task.remove(schedule, client.delete_backup_schedule)
        return
    wanted, name = wanted_fields(task), schedule.name if schedule else params["name"]
    if schedule and schedule.status == "DELETING":
        if not task.module.check_mode:
            client.wait_for_delete(schedule, 1, params["timeout"])
        schedule = None
    if not schedule and not wanted.keys() >= {"keep", "server_id"}:
        task.fail("A new schedule needs keep, and a server or a zone. Give them.")
    differing = [key for key, value in wanted.items() if schedule and schedule[key] != value]
    if differing and not params["replace"]:
        task.fail(
            f"Schedule {name} differs in {', '.join(differing)}, and cannot be changed. Set "
            "replace to delete it and make it anew. Its backups then no longer expire."
        )

    def create(**fields: Any) -> Any:
        given = {key: value for key, value in fields.items() if value is not None}
        return client.create_backup_schedule(name=name, **given)

    def replace(old: Any, **changes: Any) -> Any:
        fields = {key: old[key] for key in _FIELDS} | changes
        # The API checks the name last, so a mistake in the rest fails here and costs no schedule.
        try:
            return create(**fields)
        except exceptions.ConflictException as error:
            if "schedule.duplicate_name" not in getattr(error.response, "text", ""):
                raise
        client.delete_backup_schedule(old)
        client.wait_for_delete(old, 1, params["timeout"])
        return create(**fields)

    task.report("schedule", task.ensure(schedule, wanted, create, replace))


if __name__ == "__main__":
    run(DOCUMENTATION, converge)
