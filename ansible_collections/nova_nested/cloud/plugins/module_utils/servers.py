"""Finding servers and backups, and reporting a server without its secrets."""

from collections.abc import Mapping
from typing import Any

from ansible_collections.nova_nested.cloud.plugins.module_utils.task import Task

# Every other setting may hold a password.
PLAIN_SETTINGS = ("ports", "volumes", "restart", "extra_hosts", "user", "workdir")


def find(task: Task, name_or_id: str, of_members: bool = False) -> Any:
    """Find a server. In check mode None if there is none, as an earlier task may make it."""
    from openstack import exceptions

    try:
        server = task.client.find_server(name_or_id)
    except exceptions.NotFoundException:
        if task.module.check_mode:
            return None
        raise
    if not of_members and server.project_id != task.cloud.current_project_id:
        task.fail(f"Server {name_or_id} belongs to another project. Run this task as that project.")
    return server


def report(task: Task, server: Any) -> None:
    task.report("server", server)
    if server:
        task.result["server"]["health"] = server.health
    if server and server.settings:
        task.result["server"]["settings"] = plain(server.settings)


def plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    shown = {name: settings[name] for name in PLAIN_SETTINGS}
    return shown | {"env_names": sorted(settings["env"])}


def backups_named(task: Task, name_or_id: str) -> list[Any]:
    """The project's backups that have this name or ID, oldest first."""
    if named := list(task.client.backups(name=name_or_id)):
        return named
    found = task.client.find_backup(name_or_id, ignore_missing=True)
    return [found] if found else []
