"""The panel, which shows only where the catalog has the service."""

import horizon
from django.utils.translation import gettext_lazy as _

from nova_nested.dashboard import api


class Layers(horizon.Panel):
    """A picture of zones, hosts and servers."""

    name = _("Layers")
    slug = "nested_layers"
    permissions = api.PERMISSIONS
    policy_rules = api.rules("host:list")
