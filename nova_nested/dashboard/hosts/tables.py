"""The tables of hosts."""

from typing import Any

from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from horizon import tables

from nova_nested.dashboard import api, dialogs, listing


class _Delegate(dialogs.Button):
    name = "delegate"
    verbose_name = _("Delegate Host")
    url = "horizon:project:nested_hosts:delegate"
    policy_rules = api.rules("host:delegate")
    icon = "plus"


class _DelegateHere(_Delegate):
    def get_link_url(self, datum: Any = None) -> str:
        return str(
            reverse(
                "horizon:project:nested_hosts:delegate_to", args=[self.table.kwargs["subject"].id]
            )
        )


class _Edit(dialogs.Button):
    name = "edit"
    verbose_name = _("Edit Host")
    url = "horizon:project:nested_hosts:edit"
    policy_rules = api.rules("host:update")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(datum.status != "RECLAIMING")


class _IssueToken(dialogs.Button):
    name = "token"
    verbose_name = _("New Join Command")
    url = "horizon:project:nested_hosts:token"
    policy_rules = api.rules("host:issue_token")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(datum.status != "RECLAIMING")


class _Enable(dialogs.Button):
    name = "enable"
    verbose_name = _("Enable Host")
    url = "horizon:project:nested_hosts:enable"
    policy_rules = api.rules("host:update")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(datum.disabled and datum.status != "RECLAIMING")


class _Drain(dialogs.Button):
    name = "drain"
    verbose_name = _("Drain Host")
    url = "horizon:project:nested_hosts:drain"
    policy_rules = api.rules("host:empty")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(is_connected(datum) and datum.status != "RECLAIMING")


class _Evacuate(dialogs.DangerButton):
    name = "evacuate"
    verbose_name = _("Evacuate Host")
    url = "horizon:project:nested_hosts:evacuate"
    policy_rules = api.rules("host:empty")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(not is_connected(datum) and datum.status not in ("PENDING", "RECLAIMING"))


class _Reclaim(dialogs.DangerButton):
    name = "reclaim"
    verbose_name = _("Reclaim Host")
    url = "horizon:project:nested_hosts:reclaim"
    policy_rules = api.rules("host:reclaim")


def is_connected(host: Any) -> bool:
    return any(each["type"] == "Connected" and each["status"] for each in host.conditions)


class Filter(tables.FilterAction):
    """By what the API can search for."""

    name = "filter_hosts"
    filter_type = "server"
    filter_choices = (("name", _("Name ="), True), ("status", _("Status ="), True))


class Row(listing.Row):
    """A host's row."""

    def fetch(self, request: Any, item_id: str) -> Any:
        return api.client(request).get_host(item_id)


class ZoneColumn(tables.Column):
    """The name of a host's or a pool's zone."""

    def get_raw_data(self, datum: Any) -> str:
        request = self.table.request
        is_foreign = datum.project_id != request.user.project_id
        zone = api.zones_by_id(request, is_foreign).get(datum.zone_id)
        return str(zone.name if zone else datum.zone_id)

    def get_link_url(self, datum: Any) -> str:
        return str(reverse("horizon:project:nested_zones:detail", args=[datum.zone_id]))


_ROW_ACTIONS = (_Edit, _Drain, _Enable, _IssueToken, _Evacuate, _Reclaim)


class Hosts(listing.Table):
    """The project's hosts."""

    name_column = listing.NameColumn(
        "name", verbose_name=_("Name"), link="horizon:project:nested_hosts:detail"
    )
    zone = ZoneColumn("zone_id", verbose_name=_("Zone"), link=True)
    vcpus = listing.capacity_column("vcpus")
    memory = listing.capacity_column("memory_mb")
    disk = listing.capacity_column("disk_gb")
    status = listing.status_column()
    why = listing.why_column()

    when_empty = _(
        "No host is found. Press Delegate Host to add an instance or a machine to a zone."
    )

    class Meta:
        name = "hosts"
        verbose_name = _("Hosts")
        row_class = Row
        status_columns = ("status",)
        table_actions = (Filter, _Delegate)
        row_actions = _ROW_ACTIONS
        multi_select = False


class HostsOfZone(Hosts):
    """One zone's hosts."""

    class Meta:
        name = "hosts"
        columns = ("name_column", "vcpus", "memory", "disk", "status", "why")
        row_class = Row
        status_columns = ("status",)
        table_actions = (_DelegateHere,)
        row_actions = _ROW_ACTIONS
        multi_select = False
