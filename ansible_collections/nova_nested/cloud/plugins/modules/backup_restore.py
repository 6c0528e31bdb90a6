#!/usr/bin/python
"""Make a new server from a backup."""

DOCUMENTATION = """
module: backup_restore
short_description: Make a new server from a backup
description:
  - Nothing is done while the server that this backup was restored to under this name exists.
  - The task fails if another of the project's servers has the name. It never replaces a server.
author: The nova-nested developers
extends_documentation_fragment: [nova_nested.cloud.common]
options:
  backup:
    description: The backup's name or ID.
    type: str
    required: true
  name:
    description: The new server's name.
    type: str
    required: true
  zone:
    description: The name or ID of a zone, in place of the backup's.
    type: str
  flavor:
    description: A flavor, in place of the backup's.
    type: str
  network:
    description: One network, in place of the backup's.
    type: str
  key_name:
    description: A key pair, in place of the backup's. An empty string means no key pair.
    type: str
  wait:
    description: Wait until the new server runs, and fail if it does not.
    type: bool
    default: true
"""

EXAMPLES = """
- nova_nested.cloud.backup_restore:
    backup: db-before-17.2
    name: db-restored
"""

RETURN = """
restore:
  description: The restore, with the fields of the API, such as C(server_id).
  returned: success
  type: dict
"""

from typing import Any

from ansible_collections.nova_nested.cloud.plugins.module_utils import servers
from ansible_collections.nova_nested.cloud.plugins.module_utils.task import Task, run


def find_backup(task: Task) -> Any:
    """A failed attempt of the same name does not count. None only in check mode."""
    asked = task.params["backup"]
    named = servers.backups_named(task, asked)
    found = [each for each in named if each.status == "AVAILABLE"] or named[-1:]
    if len(found) > 1:
        ids = ", ".join(each.id for each in found)
        task.fail(f"Several backups are named {asked}. Give the ID of one: {ids}")
    if not found and not task.module.check_mode:
        task.fail(f"The project has no backup named {asked}. See 'openstack nested backup list'.")
    return task.client.get_backup(found[0].id) if found else None


def earlier_restore(task: Task, backup: Any) -> Any:
    """The restore that has made the server, or is making it."""
    name, project_id = task.params["name"], task.cloud.current_project_id
    present = {each.id for each in task.client.servers(name=name) if each.project_id == project_id}
    for each in reversed(backup.restores if backup else ()):
        if each["server_id"] in present or (each["status"], each["name"]) == ("RESTORING", name):
            return task.client.get_restore(each["id"])
    if present:
        task.fail(
            f"The project has a server named {name} that was not restored from this backup. "
            "Choose another name, or delete that server."
        )
    return None


def target(task: Task) -> dict[str, Any]:
    from nova_nested.client import references

    params = task.params
    fields = references.resolve(task.cloud, task.given("name", "flavor", "network"))
    if params["zone"]:
        fields["zone_id"] = task.client.find_zone(params["zone"]).id
    if params["key_name"] is not None:
        fields["key_name"] = params["key_name"] or None
    return fields


def converge(task: Task) -> None:
    from openstack import exceptions

    client, params, backup = task.client, task.params, find_backup(task)
    restore = earlier_restore(task, backup)
    if not restore and task.change({}, {"state": "present"}):
        restore = client.restore_backup(backup, **target(task))
    if restore and restore.status != "ERROR" and params["wait"] and not task.module.check_mode:
        try:
            restore = client.wait_for_status(restore, "DONE", None, 1, params["timeout"])
        except exceptions.ResourceFailure:
            restore = client.get_restore(restore.id)
        except exceptions.ResourceTimeout:
            task.fail("Gave up waiting. The restore goes on: run this task again.")
    task.report("restore", restore)
    if restore and restore.status == "ERROR":
        task.fail(f"The restore to {restore.name} has failed. {restore.reason}")


if __name__ == "__main__":
    run(DOCUMENTATION, converge)
