"""The table of servers, with what can be done to each."""

from typing import Any

from django.utils.translation import gettext_lazy as _

from nova_nested.dashboard import api, dialogs, listing
from nova_nested.dashboard import tables as shared


class _Update(dialogs.Button):
    name = "update"
    verbose_name = _("Update Instance")
    url = "horizon:project:nested_servers:update"
    policy_rules = (*api.rules("server:update"), ("compute", "os_compute_api:servers:rebuild"))

    def allowed(self, request: Any, datum: Any) -> bool:
        return datum.runtime != "vm" and datum.status in ("ACTIVE", "SHUTOFF", "ERROR")


class _EditSettings(_Update):
    name = "settings"
    verbose_name = _("Edit Settings")
    url = "horizon:project:nested_servers:settings"
    policy_rules = (*_Update.policy_rules, *api.rules("server:show_settings"))


class _Move(dialogs.Button):
    name = "move"
    verbose_name = _("Move Instance")
    url = "horizon:project:nested_servers:move"
    policy_rules = api.rules("server:move")

    def get_policy_target(self, request: Any, datum: Any = None) -> dict[str, str]:
        """The rule is about the zone's owner. The API names a server's host to no other tenant."""
        return {"project_id": request.user.project_id}

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(datum.host_id and datum.status in ("ACTIVE", "SHUTOFF", "PAUSED"))


class _BackUp(dialogs.Button):
    name = "backup"
    verbose_name = _("Create Backup")
    url = "horizon:project:nested_backups:create"
    policy_rules = api.rules("backup:create")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(datum.project_id == request.user.project_id)


class Servers(shared.Servers):
    """The servers of all zones."""

    zone = listing.ZoneColumn()

    when_empty = _(
        "No instance runs on a delegated host. Go to Compute > Instances, press Launch Instance, "
        "and choose a zone's availability zone."
    )

    class Meta:
        name = "servers"
        verbose_name = _("Instances")
        columns = ("name_column", "project", "zone", "host", "status", "cpu", "memory", "restarts")
        row_actions = (_Update, _EditSettings, _Move, _BackUp)
