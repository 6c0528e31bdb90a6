"""The tables of every project's hosts, zones and quotas."""

from typing import Any

from django.utils.translation import gettext_lazy as _
from horizon import tables

from nova_nested.dashboard import api, dialogs, listing


class _Approve(dialogs.Button):
    name = "approve"
    verbose_name = _("Approve Host")
    url = "horizon:admin:nested_admin:approve"
    policy_rules = api.rules("host:approve")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(awaits_approval(datum))


class _EditStanding(dialogs.Button):
    name = "standing"
    verbose_name = _("Edit Standing")
    url = "horizon:admin:nested_admin:standing"
    policy_rules = api.rules("host:quarantine")


class _EditZone(dialogs.Button):
    name = "zone"
    verbose_name = _("Edit Zone")
    url = "horizon:admin:nested_admin:zone"
    policy_rules = api.rules("zone:update")


class _EditQuota(dialogs.Button):
    name = "quota"
    verbose_name = _("Edit Quota")
    url = "horizon:admin:nested_admin:quota"
    policy_rules = api.rules("quota:update")


def awaits_approval(host: Any) -> bool:
    return any(each["reason"] == "AwaitingApproval" for each in host.conditions)


class Hosts(listing.Table):
    """Every project's hosts."""

    name_column = listing.TextColumn(
        "name", verbose_name=_("Name"), link="horizon:project:nested_hosts:detail"
    )
    project = listing.project_column()
    zone = listing.ZoneColumn()
    agent = listing.TextColumn("agent_version", verbose_name=_("Agent"))
    status = listing.status_column()
    why = listing.why_column()

    searched = ("name", "status", "project_name", "project_id")
    when_empty = _("No project has delegated a host.")

    class Meta:
        name = "hosts"
        verbose_name = _("Hosts")
        row_actions = (_Approve, _EditStanding)


class Approvals(Hosts):
    """The hosts that wait for an administrator."""

    when_empty = _("No host waits for approval. Those that join a trusted zone show here.")

    class Meta:
        name = "approvals"
        verbose_name = _("Approvals")
        row_actions = (_Approve,)


def _kind(zone: Any) -> str | None:
    kinds = {"public": _("Public"), "trusted": _("Trusted"), "prepaid": _("Prepaid")}
    return ", ".join(str(title) for name, title in kinds.items() if getattr(zone, name)) or None


class Zones(listing.Table):
    """Every project's zones."""

    name_column = listing.TextColumn(
        "name", verbose_name=_("Name"), link="horizon:project:nested_zones:detail"
    )
    project = listing.project_column()
    kind = tables.Column(_kind, verbose_name=_("Settings"))
    vcpus = listing.capacity_column("vcpus")
    memory = listing.capacity_column("memory_mb")
    disk = listing.capacity_column("disk_gb")
    status = listing.status_column()

    searched = ("name", "status", "project_name", "project_id")
    when_empty = _("No project has created a zone.")

    class Meta:
        name = "zones"
        verbose_name = _("Zones")
        row_actions = (_EditZone,)


class Quotas(listing.Table):
    """The table of each project's limits."""

    project = listing.project_column()
    zones = tables.Column("zones", verbose_name=_("Zones"))
    hosts = tables.Column("hosts", verbose_name=_("Hosts"))
    pools = tables.Column("pools", verbose_name=_("Pools"))
    tokens = tables.Column("tokens", verbose_name=_("Unused Join Tokens"))
    zone_vcpus = tables.Column("zone_vcpus", verbose_name=_("vCPUs of a Zone"))
    zone_memory_mb = tables.Column("zone_memory_mb", verbose_name=_("MiB of a Zone"))
    zone_disk_gb = tables.Column("zone_disk_gb", verbose_name=_("GiB of a Zone"))

    searched = ("name", "id")

    def complete(self, row: Any) -> Any:
        """Fetch the quota of a row, since the listing is of projects."""
        quota: Any = api.client(self.request).get_quota(row.id)
        quota.project_name = row.name
        return quota

    class Meta:
        name = "quotas"
        verbose_name = _("Quotas")
        row_actions = (_EditQuota,)
