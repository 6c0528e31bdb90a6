"""Lets lists be filtered by `changed_since`.

Neutron has that filter, but its own validation of filters, which is on by default, refuses it.
"""

from typing import Any

from neutron_lib.api import extensions

ALIAS = "nested-changed-since"

_FILTER = {"allow_post": False, "allow_put": False, "is_visible": False, "is_filter": True}
_COLLECTIONS = ("ports", "networks", "security_groups", "floatingips")


class Nested_changes(extensions.ExtensionDescriptor):
    """Neutron finds the class by the name of its file."""

    def get_name(self) -> str:
        return "nova-nested: changed_since"

    def get_alias(self) -> str:
        return ALIAS

    def get_description(self) -> str:
        return "Accepts changed_since on ports, networks, security groups and floating IPs."

    def get_updated(self) -> str:
        return "2026-12-29T00:00:00-00:00"

    def get_extended_resources(self, version: str) -> dict[str, Any]:
        return {each: {"changed_since": dict(_FILTER)} for each in _COLLECTIONS}
