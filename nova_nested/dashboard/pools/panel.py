"""The panel, which shows only where the catalog has the service."""

import horizon
from django.utils.translation import gettext_lazy as _

from nova_nested.dashboard import api


class Pools(horizon.Panel):
    """The project's pools."""

    name = _("Pools")
    slug = "nested_pools"
    permissions = api.PERMISSIONS
    policy_rules = api.rules("pool:list")
