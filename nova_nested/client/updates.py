"""The SDK's calls that show and update one server."""

import contextlib
from collections.abc import Mapping
from typing import Any, cast

from openstack import exceptions, resource, utils

from nova_nested.client import calls
from nova_nested.client.resources import Server

_SINCE = "1.7"


class Update(resource.Resource):
    """An update of a container. Its status is running, succeeded, failed or unchanged."""

    server_id = resource.Body("server_id")
    status = resource.Body("status")
    reason = resource.Body("reason")
    started_at = resource.Body("started_at")


class UpdateCalls(calls.Calls):
    """A part of `Proxy`."""

    def get_server(self, server: Any) -> Server:
        """Get a server. Members of its own project also get `config` and `settings`."""
        answer = self._ask("GET", _path(server))
        return cast(Server, Server.existing(connection=self._get_connection(), **answer))

    def find_server(self, name_or_id: str) -> Server:
        """Get a server by name or ID. The project's own goes before its members' servers."""
        named = list(self._list(Server, name=name_or_id))
        found = [each for each in named if each.project_id == self.get_project_id()] or named
        if len(found) > 1:
            raise exceptions.DuplicateResource(
                f"Several servers are named {name_or_id}. Give the ID of one: "
                + ", ".join(each.id for each in found)
            )
        with contextlib.suppress(exceptions.NotFoundException):
            if found or calls.UUID.fullmatch(name_or_id):
                return self.get_server(found[0] if found else name_or_id)
        raise exceptions.NotFoundException(
            f"The project has no server named {name_or_id}. See 'openstack nested server list'."
        )

    def update_server(
        self,
        server: Any,
        image: Any = None,
        env: Mapping[str, str | None] | None = None,
        config: str | None = None,
    ) -> Update:
        """Start to give a container another image or other settings. Its local data stay.

        `config` is a whole #container-config. `env` sets single variables, and None removes one.
        """
        body = {"image_id": getattr(image, "id", image), "config": config, "env": dict(env or {})}
        return cast(Update, Update.existing(**self._ask("POST", f"{_path(server)}/updates", body)))

    def get_update(self, server: Any, update: Any) -> Update:
        path = f"{_path(server)}/updates/{calls.segment(update)}"
        return cast(Update, Update.existing(**self._ask("GET", path)))

    def wait_for_update(
        self, update: Update, interval: float = 0.5, wait: int | None = None
    ) -> Update:
        """Wait for an update's end. Raises ResourceFailure with the reason, or ResourceTimeout."""
        if update.status == "running":
            late = "Gave up waiting. The update goes on: see 'openstack nested server show'."
            for _ in utils.iterate_timeout(wait, late, interval):
                if (update := self.get_update(update.server_id, update)).status != "running":
                    break
        if update.status == "failed":
            raise exceptions.ResourceFailure(update.reason)
        return update

    def _ask(self, method: str, path: str, body: Any = None) -> dict[str, Any]:
        return dict(self._call(method, path, _SINCE, json=body).json())


def _path(server: Any) -> str:
    return f"/servers/{calls.segment(server)}"
