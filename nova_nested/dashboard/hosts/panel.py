"""The panel, which shows only where the catalog has the service."""

import horizon
from django.utils.translation import gettext_lazy as _

from nova_nested.dashboard import api


class Hosts(horizon.Panel):
    """The project's delegated hosts."""

    name = _("Hosts")
    slug = "nested_hosts"
    permissions = api.PERMISSIONS
    policy_rules = api.rules("host:list")
