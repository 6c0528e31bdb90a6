"""What the parts of the SDK's proxy share."""

import re
import urllib.parse
from typing import Any

from openstack import exceptions, proxy

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Calls(proxy.Proxy):
    """The base of each part of `Proxy`."""

    def _call(self, method: str, path: str, microversion: str = "1.0", **options: Any) -> Any:
        response = self.request(path, method, microversion=microversion, **options)
        exceptions.raise_from_response(response)
        return response


def segment(item: Any) -> str:
    """The ID of a resource, or an ID itself, as a part of a path."""
    return urllib.parse.quote(getattr(item, "id", item), safe="")
