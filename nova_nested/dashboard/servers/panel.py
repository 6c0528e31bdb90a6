"""The panel, which shows only where the catalog has the service."""

import horizon
from django.utils.translation import gettext_lazy as _

from nova_nested.dashboard import api


class Servers(horizon.Panel):
    """The instances on delegated hosts."""

    name = _("Instances")
    slug = "nested_servers"
    permissions = api.PERMISSIONS
    policy_rules = api.rules("server:list")
