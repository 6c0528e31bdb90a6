"""The panel, which shows only where the catalog has the service."""

import horizon
from django.utils.translation import gettext_lazy as _

from nova_nested.dashboard import api


class Admin(horizon.Panel):
    """Every project's hosts, zones and quotas."""

    name = _("Nested Zones")
    slug = "nested_admin"
    permissions = api.PERMISSIONS
    policy_rules = api.rules("host:list:all_projects")
