#!/usr/bin/python
"""Move a zone's servers to match its packing."""

DOCUMENTATION = """
module: zone_rebalance
short_description: Move a zone's servers to match its packing
description:
  - Moves servers one at a time, and leaves pinned ones. For the zone's owner.
  - Fails if there is something to move while another rebalance of the zone is under way.
author: The nova-nested developers
extends_documentation_fragment: [nova_nested.cloud.common]
options:
  name:
    description: The zone's name or ID.
    type: str
    required: true
  cold:
    description: Also move the servers that have to be stopped for it, such as containers.
    type: bool
    default: false
  wait:
    description: Wait until the rebalance is over, and fail if it fails or is cancelled.
    type: bool
    default: true
"""

EXAMPLES = """
- nova_nested.cloud.zone_rebalance:
    name: edge
"""

RETURN = """
moves:
  description: The moves, with their hosts and their states.
  returned: success
  type: list
staying:
  description: The servers whose moves would help, with why they stay.
  returned: success
  type: list
"""

from ansible_collections.nova_nested.cloud.plugins.module_utils.task import Task, run


def converge(task: Task) -> None:
    client, params = task.client, task.params
    task.result |= {"moves": [], "staying": []}
    if (zone := client.find_zone(params["name"], ignore_missing=task.module.check_mode)) is None:
        return
    plan = client.rebalance_plan(zone, params["cold"])
    task.result |= {"moves": plan.moves, "staying": plan.staying}
    before, after = (
        {f"{each['server_name']} ({each['server_id']})": each[host] for each in plan.moves}
        for host in ("source_host_name", "host_name")
    )
    if not plan.moves or not task.change(before, after):
        return
    rebalance = client.rebalance_zone(zone, params["cold"])
    if params["wait"]:
        rebalance = client.wait_for_rebalance(rebalance, wait=params["timeout"])
    task.result["moves"] = rebalance.moves
    if rebalance.state == "cancelled":
        task.fail(rebalance.message)


if __name__ == "__main__":
    run(DOCUMENTATION, converge)
