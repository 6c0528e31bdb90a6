#!/usr/bin/python
"""Manage a pool of hosts."""

DOCUMENTATION = """
module: pool
short_description: Manage a pool of hosts
description: Manage a pool of hosts, in a cloud that runs nova-nested.
author: The nova-nested developers
extends_documentation_fragment: [nova_nested.cloud.common]
options:
  name:
    description: The pool's name in the project.
    type: str
    required: true
  zone:
    description: The zone's name or ID.
    type: str
    required: true
  state:
    description: V(absent) deletes the pool's parents too, once they carry no server.
    type: str
    choices: [present, absent]
    default: present
  flavor:
    description: The parents' flavor. A new pool needs it.
    type: str
  image:
    description: The parents' image. A new pool needs it.
    type: str
  network:
    description: The parents' network. A new pool needs it.
    type: str
  size:
    description: The number of hosts to keep. With O(max_size), only the number to start with.
    type: int
  min_size:
    description: The minimum number of hosts. Without O(max_size), 0 means no minimum.
    type: int
  max_size:
    description: The maximum number of hosts, when the size follows demand. 0 means a fixed size.
    type: int
  headroom:
    description: How many hosts' worth of room a pool with bounds keeps free.
    type: int
  idle_minutes:
    description: How long a host of a pool with bounds may stay empty.
    type: int
  consolidate:
    description: Which moves the pool may make to remove a host. V(cold) also stops servers.
    type: str
    choices: [live, cold, never]
  heal:
    description: Replace a host that stays offline. Its servers lose their local disks.
    type: bool
  availability_zone:
    description: The availability zone in which the parents boot.
    type: str
  key_name:
    description: A key pair for the parents.
    type: str
  security_groups:
    description: Security groups for the parents.
    type: list
    elements: str
  root_volume_gb:
    description: Boot each parent from a new volume of this size. 0 uses the flavor's disk.
    type: int
  attachment:
    description: How the pool's hosts connect their servers to networks.
    type: str
    choices: [auto, trunk, tunnel, address-pair, bridge]
  wait:
    description: Wait until the pool is READY, or is deleted.
    type: bool
    default: true
"""

EXAMPLES = """
- nova_nested.cloud.pool:
    zone: edge
    name: workers
    flavor: m1.large
    image: debian
    network: private
    size: 3
"""

RETURN = """
pool:
  description: The pool, with the fields of the API.
  returned: unless O(state=absent)
  type: dict
"""

import functools

from ansible_collections.nova_nested.cloud.plugins.module_utils.task import Task, run


def converge(task: Task) -> None:
    from nova_nested.client import references

    client, params, zone = task.client, task.params, task.zone()
    pool = client.find_pool(params["name"], ignore_missing=True)
    if pool and pool.zone_id != getattr(zone, "id", None):
        task.module.fail_json(f"Pool {pool.name} is in another zone. Delete it there first.")
    if params["state"] == "absent":
        task.remove(pool, client.delete_pool)
        return
    if not pool and len(task.given("flavor", "image", "network")) < 3:
        task.module.fail_json("A new pool needs a flavor, an image and a network. Give all three.")

    plain = task.given(*references.NAMES, "size", "heal", "availability_zone", "key_name")
    wanted = references.resolve(task.cloud, plain)
    optional = task.given("min_size", "max_size", "root_volume_gb")
    wanted |= {name: value or None for name, value in optional.items()}
    wanted |= {"wanted_attachment": params["attachment"]} if params["attachment"] else {}
    wanted |= task.given("headroom", "idle_minutes", "consolidate")
    has_bounds = wanted.get("max_size", pool and pool.max_size)
    if has_bounds and params["min_size"] == 0:
        wanted["min_size"] = 0
    if pool and has_bounds:
        wanted.pop("size", None)
    create = functools.partial(client.create_pool, name=params["name"], zone_id=zone and zone.id)
    task.report("pool", task.wait(task.ensure(pool, wanted, create, client.update_pool), "READY"))


if __name__ == "__main__":
    run(DOCUMENTATION, converge)
