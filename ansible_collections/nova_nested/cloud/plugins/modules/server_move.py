#!/usr/bin/python
"""Move a server to a given host of its zone."""

DOCUMENTATION = """
module: server_move
short_description: Move a server to a given host of its zone
description:
  - For the zone's owner, who can also move its members' servers.
  - The move is live where it can be. Otherwise the server is stopped for it.
author: The nova-nested developers
extends_documentation_fragment: [nova_nested.cloud.common]
options:
  name:
    description: The server's name or ID.
    type: str
    required: true
  host:
    description: The name or ID of the host that the server should run on.
    type: str
    required: true
  wait:
    description: Wait until the move is over, and fail if it fails.
    type: bool
    default: true
"""

EXAMPLES = """
- nova_nested.cloud.server_move:
    name: web
    host: shop-2
"""

RETURN = """
server:
  description: The server, as from M(nova_nested.cloud.server_info).
  returned: success
  type: dict
"""

import contextlib
from typing import Any

from ansible_collections.nova_nested.cloud.plugins.module_utils import servers
from ansible_collections.nova_nested.cloud.plugins.module_utils.task import Task, run


def move_under_way(task: Task, server: Any) -> Any:
    from openstack import exceptions

    with contextlib.suppress(exceptions.NotFoundException):
        if (move := task.client.get_move(server)).state == "moving":
            return move
    return None


def converge(task: Task) -> None:
    client, params = task.client, task.params
    server = servers.find(task, params["name"], of_members=True)
    host = client.find_host(params["host"], ignore_missing=task.module.check_mode)
    move = server and move_under_way(task, server)
    # The API refuses a second move, so one that leads elsewhere fails the task.
    is_asked = server and host and (move or server).host_id == host.id
    before, after = server and server.host_name, host.name if host else params["host"]
    if not is_asked and task.change({"host": before}, {"host": after}):
        move = client.move_server(server, host)
    if move and params["wait"] and not task.module.check_mode:
        client.wait_for_move(move, wait=params["timeout"])
        server = client.get_server(server)
    servers.report(task, server)


if __name__ == "__main__":
    run(DOCUMENTATION, converge)
