#!/usr/bin/python
"""Take or delete a named backup of a server."""

DOCUMENTATION = """
module: backup
short_description: Take or delete a named backup of a server
description:
  - A backup is taken unless the server has one of this name that is complete or under way.
  - To get a new backup for each deployment, put the version into the name.
author: The nova-nested developers
extends_documentation_fragment: [nova_nested.cloud.common]
options:
  name:
    description: The backup's name. With V(absent), its ID will do too.
    type: str
    required: true
  server:
    description: The server's name or ID. With V(absent), it tells backups of one name apart.
    type: str
  state:
    description: V(absent) deletes the backup with its images.
    type: str
    choices: [present, absent]
    default: present
  wait:
    description: Wait until the backup is AVAILABLE, or is deleted.
    type: bool
    default: true
"""

EXAMPLES = """
- nova_nested.cloud.backup:
    server: db
    name: db-before-17.2
"""

RETURN = """
backup:
  description: The backup, with the fields of the API.
  returned: unless O(state=absent)
  type: dict
"""

from ansible_collections.nova_nested.cloud.plugins.module_utils import servers
from ansible_collections.nova_nested.cloud.plugins.module_utils.task import Task, run

_USELESS = ("ERROR", "DAMAGED", "DELETING")


def delete(task: Task) -> None:
    name, server = task.params["name"], task.params["server"]
    # The server may be deleted by now.
    named = servers.backups_named(task, name)
    found = [each for each in named if server in (None, each.server_id, each.server_name)]
    if len({each.server_id for each in found}) > 1:
        task.fail(f"Several servers have a backup named {name}. Give the ID of one as server.")
    for each in found:
        task.remove(each, task.client.delete_backup)


def converge(task: Task) -> None:
    client, params = task.client, task.params
    if params["state"] == "absent":
        delete(task)
        return
    if not params["server"]:
        task.fail("A backup needs a server. Give its name or ID.")
    server = servers.find(task, params["server"])
    named = client.backups(name=params["name"], server_id=server.id) if server else ()
    backup = next((each for each in named if each.status not in _USELESS), None)
    if not backup and task.change({}, {"state": "present"}):
        backup = client.create_backup(server, params["name"])
    task.report("backup", task.wait(backup, "AVAILABLE"))


if __name__ == "__main__":
    run(DOCUMENTATION, converge)
