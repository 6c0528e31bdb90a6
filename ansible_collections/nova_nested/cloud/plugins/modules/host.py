#!/usr/bin/python
"""Delegate, change, drain or reclaim a host."""

DOCUMENTATION = """
module: host
short_description: Delegate, change, drain or reclaim a host
description: Delegate, change, drain or reclaim a host, in a cloud that runs nova-nested.
author: The nova-nested developers
extends_documentation_fragment: [nova_nested.cloud.common]
options:
  name:
    description: The host's name in the project.
    type: str
    required: true
  zone:
    description: The zone's name or ID.
    type: str
    required: true
  state:
    description: V(drained) moves the host's servers away. V(absent) reclaims an empty host.
    type: str
    choices: [present, drained, absent]
    default: present
  server:
    description: The name or ID of the Nova server to delegate. Omit it for an external machine.
    type: str
  attachment:
    description: How the host connects its servers to their networks.
    type: str
    choices: [auto, trunk, tunnel, address-pair, bridge]
  disabled:
    description: Place no new servers on the host.
    type: bool
  members_may_publish:
    description: Let the servers of the zone's members publish ports on the machine's addresses.
    type: bool
  reserved_vcpus:
    description: vCPUs that the host keeps for itself.
    type: int
  reserved_memory_mb:
    description: MiB of memory that the host keeps for itself.
    type: int
  reserved_disk_gb:
    description: GiB of disk that the host keeps for itself.
    type: int
  cpu_ratio:
    description: How far vCPUs are overcommitted.
    type: float
  memory_ratio:
    description: How far memory is overcommitted.
    type: float
  disk_ratio:
    description: How far disk is overcommitted.
    type: float
  rejoin:
    description: Issue a new join token for a host that exists. This is always a change.
    type: bool
    default: false
  allow_upgrades:
    description: Have RV(join_script) let the cloud upgrade the agent, which gives it root there.
    type: bool
    default: false
  force:
    description: With V(absent), delete the servers of a host that is gone for good.
    type: bool
    default: false
  servers:
    description: With O(force), the IDs of the servers to delete. It fails if the host has others.
    type: list
    elements: str
  wait:
    description: Wait until the host is READY, drained or reclaimed. READY needs a joined machine.
    type: bool
    default: false
"""

EXAMPLES = """
- nova_nested.cloud.host:
    zone: edge
    name: web-1
  register: delegated
  no_log: true
"""

RETURN = """
host:
  description: The host, with the fields of the API.
  returned: unless O(state=absent)
  type: dict
servers:
  description: The IDs of the servers that are deleted, or in check mode would be.
  returned: when a host is reclaimed with O(force)
  type: list
join_script:
  description: Installs the agent and joins. It holds the token, so set C(no_log) on the task.
  returned: for a new host, or with O(rejoin)
  type: str
"""

import functools
from typing import Any

from ansible_collections.nova_nested.cloud.plugins.module_utils.task import Task, run

_SETTINGS = (
    *("disabled", "reserved_vcpus", "reserved_memory_mb", "reserved_disk_gb"),
    *("cpu_ratio", "memory_ratio", "disk_ratio", "members_may_publish"),
)


def reclaim(task: Task, host: Any) -> None:
    force, confirmed = task.params["force"], task.params["servers"]
    if confirmed is not None and not force:
        task.module.fail_json("The option servers needs force. Set force, or leave servers out.")
    if host and force and host.status != "RECLAIMING":
        listed = [each.id for each in task.client.children(host)]
        task.result["servers"] = confirmed = listed if confirmed is None else confirmed
    task.remove(host, functools.partial(task.client.reclaim_host, force=force, servers=confirmed))


def converge(task: Task) -> None:
    from nova_nested.common import join_script

    client, params, zone = task.client, task.params, task.zone()
    present = client.find_host(params["name"], ignore_missing=True)
    if present and present.zone_id != getattr(zone, "id", None):
        task.module.fail_json(f"Host {present.name} is in another zone. Reclaim it there first.")
    if params["state"] == "absent":
        reclaim(task, present)
        return

    place = {"name": params["name"], "zone_id": zone and zone.id}
    if params["server"]:
        parent = task.cloud.compute.find_server(params["server"], ignore_missing=False)
        place["parent_id"] = parent.id
        if present and present.parent_id != parent.id:
            task.module.fail_json(
                f"Host {present.name} is another machine than this task names. Reclaim it "
                "first, or choose another name."
            )

    def script(invited: Any) -> str:
        download = join_script.download_of(invited)
        return join_script.render(invited.join_token, download, params["allow_upgrades"])

    def delegate(disabled: bool = False, **settings: Any) -> Any:
        made = client.delegate_host(**place, **settings)
        task.result["join_script"] = script(made)
        return client.update_host(made, disabled=True) if disabled else made

    wanted = task.given(*_SETTINGS)
    wanted |= {"wanted_attachment": params["attachment"]} if params["attachment"] else {}
    host = task.ensure(present, wanted, delegate, client.update_host)
    if present and params["rejoin"] and task.change({}, {"token": "new"}):
        invited = client.issue_token(host)
        task.result["join_script"] = script(invited)
    if host and params["state"] == "drained":
        is_leaving = host.status in ("DRAINING", "EVACUATING")
        is_asked = is_leaving or any(c["type"] == "Emptied" for c in host.conditions)
        if not is_asked and task.change({"state": "present"}, {"state": "drained"}):
            host = client.drain_host(host)
    task.report("host", task.wait(host, "DISABLED" if host and host.disabled else "READY"))


if __name__ == "__main__":
    run(DOCUMENTATION, converge)
