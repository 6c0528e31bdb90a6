"""Finding our API in the user's catalog."""

import contextlib
from typing import Any

from django.utils.translation import gettext as _
from horizon import exceptions
from openstack import exceptions as sdk_errors
from openstack_dashboard.api import base

from nova_nested.client import proxy


class NotInCatalog(sdk_errors.EndpointNotFound):
    """Carries its words in `details`, as the API's own refusals do."""

    def __init__(self, details: str) -> None:
        super().__init__(details)
        self.details = details


def url(request: Any) -> str:
    """The endpoint that Horizon's settings choose, or else the public one, without its version."""
    for endpoint_type in (None, "publicURL"):
        with contextlib.suppress(exceptions.ServiceCatalogException):
            found: str = base.url_for(request, proxy.SERVICE_TYPE, endpoint_type)
            return found.rstrip("/").removesuffix("/v1")
    raise NotInCatalog(
        _(
            "The catalog has no endpoint of the service nested-compute that this dashboard can "
            "use. Ask the operator to register a public one in this region, then log in again."
        )
    )
