"""One request to Nova, as the guards see it."""

import copy
import dataclasses
import functools
import json
from typing import Any

import webob.exc
from nova import exception, objects, servicegroup
from nova.api.openstack import wsgi
from nova.compute import api as compute

from nova_nested.common import names
from nova_nested.scheduler import lookup


@dataclasses.dataclass
class Exchange:
    """A request, the route that it matched, and Nova's application."""

    request: Any
    nova: Any
    match: dict[str, str]

    @property
    def context(self) -> Any:
        return self.request.environ["nova.context"]

    @functools.cached_property
    def document(self) -> dict[str, Any]:
        """The body, or nothing where it is malformed: Nova will say so."""
        try:
            document = json.loads(self.request.body.decode())
        except (ValueError, RecursionError):
            return {}
        return document if isinstance(document, dict) else {}

    def section(self, name: str) -> dict[str, Any]:
        section = self.document.get(name)
        return section if isinstance(section, dict) else {}

    @functools.cached_property
    def cell_context(self) -> Any:
        """Nova points it at the server's cell as it finds `server`."""
        return copy.copy(self.context)

    @functools.cached_property
    def server(self) -> Any:
        """The server in the path, if the caller may see it."""
        try:
            return _compute_api().get(self.cell_context, self.match["id"])
        except (exception.NotFound, exception.InvalidID):
            return None

    @property
    def is_child(self) -> bool:
        """Whether the server is on a delegated host."""
        return self.server is not None and names.host_id_of(self.server.host) is not None

    @functools.cached_property
    def is_in_nested_zone(self) -> bool:
        """Whether the server is a child, or has no host and is pinned to a nested zone."""
        if self.server is None or self.server.host:
            return self.is_child
        try:
            spec = objects.RequestSpec.get_by_instance_uuid(self.context, self.server.uuid)
        except exception.RequestSpecNotFound:
            return False
        name = spec.availability_zone
        return bool(name and lookup.zone_named(self.context, name))

    def may(self, rule: str) -> bool:
        """Whether Nova's policy allows the caller that on the server."""
        target = {"user_id": self.server.user_id, "project_id": self.server.project_id}
        return bool(self.context.can(rule, target, fatal=False))

    def forward(self) -> Any:
        return self.request.get_response(self.nova)


def is_up(cell_context: Any, host: str) -> bool:
    services = objects.ServiceList.get_by_host(cell_context.elevated(), host)
    return any(map(servicegroup.API().service_is_up, services))


def answer(**document: object) -> Any:
    return webob.Response(json.dumps(document).encode(), content_type="application/json")


def bad_request(explanation: str) -> Any:
    return wsgi.Fault(webob.exc.HTTPBadRequest(explanation=explanation))


def conflict(explanation: str) -> Any:
    return wsgi.Fault(webob.exc.HTTPConflict(explanation=explanation))


@functools.cache
def _compute_api() -> Any:
    return compute.API()
