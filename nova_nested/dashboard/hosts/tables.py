"""The tables of hosts."""

from typing import Any

from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from nova_nested.dashboard import api, dialogs, listing


class _Delegate(dialogs.Button):
    name = "delegate"
    verbose_name = _("Delegate Host")
    url = "horizon:project:nested_hosts:delegate"
    policy_rules = api.rules("host:delegate")
    icon = "plus"


class _DelegateHere(_Delegate):
    url = "horizon:project:nested_hosts:delegate_to"

    def get_link_url(self, datum: Any = None) -> str:
        return str(reverse(self.url, args=[self.table.subject.id]))

    def get_policy_target(self, request: Any, datum: Any = None) -> dict[str, str]:
        return {"project_id": self.table.subject.project_id}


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
        return bool(is_connected(datum) and _may_be_emptied(datum))


class _Evacuate(dialogs.DangerButton):
    name = "evacuate"
    verbose_name = _("Evacuate Host")
    url = "horizon:project:nested_hosts:evacuate"
    policy_rules = api.rules("host:empty")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(not is_connected(datum) and _may_be_emptied(datum))


class _Reclaim(dialogs.DangerButton):
    name = "reclaim"
    verbose_name = _("Reclaim Host")
    url = "horizon:project:nested_hosts:reclaim"
    policy_rules = api.rules("host:reclaim")


def _may_be_emptied(host: Any) -> bool:
    is_held_up = any(each["reason"] in ("Stuck", "StillInUse") for each in host.conditions)
    return is_held_up if host.status == "RECLAIMING" else host.status != "PENDING"


def is_connected(host: Any) -> bool:
    return any(each["type"] == "Connected" and each["status"] for each in host.conditions)


_ROW_ACTIONS = (_Edit, _Drain, _Enable, _IssueToken, _Evacuate, _Reclaim)


class Hosts(listing.Table):
    """The project's hosts."""

    name_column = listing.TextColumn(
        "name", verbose_name=_("Name"), link="horizon:project:nested_hosts:detail"
    )
    zone = listing.ZoneColumn()
    vcpus = listing.capacity_column("vcpus")
    memory = listing.capacity_column("memory_mb")
    disk = listing.capacity_column("disk_gb")
    status = listing.status_column()
    why = listing.why_column()

    when_empty = _(
        "This project has no host. Press Delegate Host to add an instance or a machine to a zone."
    )

    class Meta:
        name = "hosts"
        verbose_name = _("Hosts")
        table_actions = (_Delegate,)
        row_actions = _ROW_ACTIONS


class HostsOfZone(Hosts):
    """The table of one zone's hosts."""

    when_empty = _("The zone has no host. Press Delegate Host to add an instance or a machine.")

    class Meta:
        name = "hosts"
        verbose_name = _("Hosts")
        columns = ("name_column", "vcpus", "memory", "disk", "status", "why")
        table_actions = (_DelegateHere,)
        row_actions = _ROW_ACTIONS


class HostsOfPool(Hosts):
    """The hosts that one pool has made."""

    when_empty = _("The pool has no host.")

    class Meta:
        name = "hosts"
        verbose_name = _("Hosts")
        columns = HostsOfZone.Meta.columns
        row_actions = _ROW_ACTIONS
