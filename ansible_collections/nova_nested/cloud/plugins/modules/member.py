#!/usr/bin/python
"""Share a zone with a project, or answer an invitation."""

DOCUMENTATION = """
module: member
short_description: Share a zone with a project, or answer an invitation
description: Share a zone with a project, or answer an invitation, in a cloud that runs nova-nested.
author: The nova-nested developers
extends_documentation_fragment: [nova_nested.cloud.common]
options:
  zone:
    description: The zone's name or ID.
    type: str
    required: true
  project:
    description: The project's ID or name. By default the caller's own.
    type: str
  state:
    description: V(present) invites the project, and V(absent) removes it from the zone.
    type: str
    choices: [present, absent]
    default: present
  status:
    description: The invited project's answer, which only that project may give.
    type: str
    choices: [accepted, rejected]
  max_servers:
    description: The most servers that the project may have there. -1 is no limit.
    type: int
  max_vcpus:
    description: The most vCPUs that the project may have there. -1 is no limit.
    type: int
  max_memory_mb:
    description: The most MiB of memory that the project may have there. -1 is no limit.
    type: int
"""

EXAMPLES = """
- nova_nested.cloud.member:
    cloud: owner
    zone: edge
    project: 0f2c6a1d9b7e4c35a8d1e6f4b3a29c70
    max_vcpus: 16

- nova_nested.cloud.member:
    cloud: other
    zone: edge
    status: accepted
"""

RETURN = """
member:
  description: The member, with the fields of the API.
  returned: unless O(state=absent)
  type: dict
"""

import functools

from ansible_collections.nova_nested.cloud.plugins.module_utils.task import Task, run


def converge(task: Task) -> None:
    from nova_nested.client import references

    client, zone = task.client, task.zone()
    project = references.project_id(task.cloud, task.params["project"])
    invited = (each for each in (client.members(zone) if zone else ()) if each.status != "none")
    member = next((each for each in invited if each.project_id == project), None)
    if task.params["state"] == "absent":
        task.remove(member, functools.partial(client.remove_member, zone))
        return
    given = task.given("status", "max_servers", "max_vcpus", "max_memory_mb")
    wanted = {name: None if value == -1 else value for name, value in given.items()}
    invite = functools.partial(client.invite_member, zone, project)
    update = functools.partial(client.update_member, zone)
    task.report("member", task.ensure(member, wanted, invite, update))


if __name__ == "__main__":
    run(DOCUMENTATION, converge)
