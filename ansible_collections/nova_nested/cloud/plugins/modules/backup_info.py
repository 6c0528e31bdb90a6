#!/usr/bin/python
"""List the project's backups and schedules."""

DOCUMENTATION = """
module: backup_info
short_description: List the project's backups and schedules
description: List the project's backups and schedules, with their conditions. This changes nothing.
author: The nova-nested developers
extends_documentation_fragment: [nova_nested.cloud.common]
options:
  server:
    description: Only the backups of the server with this name or ID, also if it is deleted.
    type: str
  status:
    description: Only the backups that have this status, such as V(AVAILABLE).
    type: str
"""

EXAMPLES = """
- nova_nested.cloud.backup_info:
    server: db
    status: AVAILABLE
  register: found

- nova_nested.cloud.backup_restore:
    backup: "{{ (found.backups | last).id }}"
    name: db-restored
"""

RETURN = """
backups:
  description: The backups, oldest first, with the fields of the API.
  returned: success
  type: list
schedules:
  description: All the project's schedules, with the fields of the API.
  returned: success
  type: list
"""

from ansible_collections.nova_nested.cloud.plugins.module_utils.task import Task, fields_of, run


def gather(task: Task) -> None:
    server, every = task.params["server"], task.client.backups(**task.given("status"))
    found = (each for each in every if server in (None, each.server_id, each.server_name))
    task.result["backups"] = list(map(fields_of, found))
    task.result["schedules"] = list(map(fields_of, task.client.backup_schedules()))


if __name__ == "__main__":
    run(DOCUMENTATION, gather)
