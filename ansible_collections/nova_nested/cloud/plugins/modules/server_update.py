#!/usr/bin/python
"""Give a container another image or other settings."""

DOCUMENTATION = """
module: server_update
short_description: Give a container another image or other settings
description:
  - The container keeps its ID, ports, volumes and local data.
  - If the new version does not become healthy, the old one returns and the task fails.
  - Neither the result nor the diff has the value of a variable, a command or a health check.
author: The nova-nested developers
extends_documentation_fragment: [nova_nested.cloud.common]
options:
  name:
    description: The name or ID of one of the project's servers.
    type: str
    required: true
  image:
    description: The image's name or ID. Another image replaces all files but the local data.
    type: str
  env:
    description: Variables to set, on top of O(config). Each is text, or null to remove it.
    type: dict
  config:
    description: A whole C(#container-config), in place of the present one.
    type: str
  wait:
    description: Wait until the new version is healthy, or the old one is back.
    type: bool
    default: true
"""

EXAMPLES = """
- nova_nested.cloud.server_update:
    name: db
    image: postgres-17.2
    env:
      POSTGRES_PASSWORD: "{{ vault_db_password }}"
      OLD_FLAG: null
"""

RETURN = """
server:
  description: The server, as from M(nova_nested.cloud.server_info).
  returned: success
  type: dict
"""

import contextlib
import dataclasses
from typing import Any

from ansible_collections.nova_nested.cloud.plugins.module_utils import servers
from ansible_collections.nova_nested.cloud.plugins.module_utils.task import Task, run

Flat = dict[str, Any]


def flattened(data: bytes) -> Flat:
    """The settings that differ from the defaults, with an entry for each variable."""
    from nova_nested.server_settings import container_config

    settings = dataclasses.asdict(container_config.parse(data) or container_config.Settings())
    defaults = dataclasses.asdict(container_config.Settings())
    variables = {f"env.{name}": value for name, value in settings.pop("env").items()}
    return {name: value for name, value in settings.items() if value != defaults[name]} | variables


def difference(task: Task, present: str | None) -> tuple[Flat, Flat]:
    """The settings that would change, before and after, with secret values hidden."""
    from nova_nested.common.exceptions import Unusable
    from nova_nested.server_settings import container_config, editing

    config, env = task.params["config"], task.params["env"] or {}
    if unclear := sorted(name for name, value in env.items() if not isinstance(value, str | None)):
        task.fail(f"The value of {unclear[0]} is not text, so YAML may have changed it. Quote it.")
    old = (present or "").encode()
    new = old if config is None else config.encode()
    try:
        if config is not None and container_config.parse(new) is None:
            task.fail(f"Make {container_config.HEADER} the first line of config.")
        before, after = flattened(old), flattened(editing.with_variables(new, env))
    except Unusable as mistake:
        task.fail(str(mistake))
    differing = {name for name in before | after if before.get(name) != after.get(name)}

    def shown(settings: Flat, hidden: str) -> Flat:
        names = sorted(differing & settings.keys())
        return {
            name: settings[name] if name in servers.PLAIN_SETTINGS else hidden for name in names
        }

    is_first = {"config": "(new value)"} if config is not None and present is None else {}
    return shown(before, "(old value)"), shown(after, "(new value)") | is_first


def at_rest(task: Task, server: Any) -> Any:
    """The server once any update is over, since its image and settings are open until then."""
    from openstack import exceptions

    last = server.last_update
    if not last or last["status"] != "running" or task.module.check_mode:
        return server
    with contextlib.suppress(exceptions.ResourceFailure):
        update = task.client.get_update(server, last["id"])
        task.client.wait_for_update(update, wait=task.params["timeout"])
    return task.client.get_server(server)


def converge(task: Task) -> None:
    client, params = task.client, task.params
    if not task.given("image", "env", "config"):
        task.fail("There is nothing to update. Give image, env or config.")
    server = servers.find(task, params["name"])
    server = server and at_rest(task, server)
    before, after = difference(task, server and server.config)
    image_id = None
    if params["image"]:
        image = task.cloud.image.find_image(params["image"], ignore_missing=task.module.check_mode)
        image_id = image.id if image else params["image"]
        # After a failure in Nova, its record may name an image that the host never got.
        if not server or server.image_id != image_id or server.status == "ERROR":
            before["image_id"], after["image_id"] = server and server.image_id, image_id
    if (before or after) and task.change(before, after):
        update = client.update_server(server, image_id, params["env"], params["config"])
        task.result["changed"] = update.status != "unchanged"
        if params["wait"]:
            client.wait_for_update(update, wait=params["timeout"])
        server = client.get_server(server)
    servers.report(task, server)


if __name__ == "__main__":
    run(DOCUMENTATION, converge, secrets=("env", "config"))
