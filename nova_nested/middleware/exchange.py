"""One request to Nova, as the guards see it."""

import copy
import dataclasses
import functools
import json
from typing import Any

import webob.exc
from nova import exception
from nova.api.openstack import wsgi
from nova.compute import api as compute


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

    def forward(self) -> Any:
        return self.request.get_response(self.nova)


def conflict(explanation: str) -> Any:
    return wsgi.Fault(webob.exc.HTTPConflict(explanation=explanation))


@functools.cache
def _compute_api() -> Any:
    return compute.API()
