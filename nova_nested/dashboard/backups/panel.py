"""The panel, which shows only where the catalog has the service."""

import horizon
from django.utils.translation import gettext_lazy as _

from nova_nested.dashboard import api


class Backups(horizon.Panel):
    """The project's backups and their schedules."""

    name = _("Backups")
    slug = "nested_backups"
    permissions = api.PERMISSIONS
    policy_rules = api.rules("backup:list")
