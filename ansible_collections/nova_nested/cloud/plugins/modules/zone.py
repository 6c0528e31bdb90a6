#!/usr/bin/python
"""Manage a private availability zone."""

DOCUMENTATION = """
module: zone
short_description: Manage a private availability zone
description: Manage a private availability zone, in a cloud that runs nova-nested.
author: The nova-nested developers
extends_documentation_fragment: [nova_nested.cloud.common]
options:
  name:
    description: The zone's name in the project.
    type: str
    required: true
  state:
    description: Whether the zone should exist.
    type: str
    choices: [present, absent]
    default: present
  description:
    description: What the zone is for.
    type: str
  packing:
    description: Whether new servers go to the emptiest host or the fullest.
    type: str
    choices: [spread, pack]
  cpu_model:
    description: The CPU model of new VMs.
    type: str
  heal:
    description: Start a lost host's servers on other hosts, if nothing local would be lost.
    type: bool
  public:
    description: Let every project use the zone. For administrators.
    type: bool
  trusted:
    description: Also take servers whose create names no availability zone. For administrators.
    type: bool
  prepaid:
    description: Take only the flavors for prepaid zones. For administrators.
    type: bool
  wait:
    description: Wait until a deleted zone is gone.
    type: bool
    default: true
"""

EXAMPLES = """
- nova_nested.cloud.zone:
    name: edge
    packing: pack
"""

RETURN = """
zone:
  description: The zone, with the fields of the API.
  returned: unless O(state=absent)
  type: dict
"""

import functools

from ansible_collections.nova_nested.cloud.plugins.module_utils.task import Task, run

_SETTINGS = ("description", "packing", "cpu_model", "heal", "public", "trusted", "prepaid")


def converge(task: Task) -> None:
    client, name = task.client, task.params["name"]
    # A zone that another project shares may have the same name.
    own = (z for z in client.zones(name=name) if z.project_id == task.cloud.current_project_id)
    zone = next(own, None)
    if task.params["state"] == "absent":
        task.remove(zone, client.delete_zone)
        return
    wanted = task.given(*_SETTINGS)
    create = functools.partial(client.create_zone, name=name)
    task.report("zone", task.ensure(zone, wanted, create, client.update_zone))


if __name__ == "__main__":
    run(DOCUMENTATION, converge)
