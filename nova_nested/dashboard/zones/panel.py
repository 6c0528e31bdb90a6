"""The panel, which shows only where the catalog has the service."""

import horizon
from django.utils.translation import gettext_lazy as _

from nova_nested.dashboard import api


class Zones(horizon.Panel):
    """The project's zones."""

    name = _("Zones")
    slug = "nested_zones"
    permissions = api.PERMISSIONS
    policy_rules = api.rules("zone:list")
