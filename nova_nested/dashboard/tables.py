"""The tables of servers and of events, which both zones and hosts have."""

from typing import Any

from django.template import defaultfilters
from django.utils.translation import gettext_lazy as _
from horizon import tables

from nova_nested.dashboard import listing
from nova_nested.dashboard.templatetags import nested


def _cpu(server: Any) -> str | None:
    if not server.usage:
        return None
    return nested.used_of(
        round(server.usage["cpu_percent"] / 100, 2), server.size["vcpus"], "vcpus"
    )


def _memory(server: Any) -> str | None:
    used = server.usage and server.usage["memory_mb"]
    return nested.used_of(used, server.size["memory_mb"], "memory_mb") if server.usage else None


def _disk(server: Any) -> str | None:
    if server.boots_from_volume:
        usage = server.usage or {}
        if not (size := usage.get("root_volume_size_mb")):
            return str(_("On a volume"))
        return nested.used_of(usage["root_volume_used_mb"] / 1024, size / 1024, "disk_gb")
    if not server.usage or not server.size["disk_gb"]:
        return None
    return nested.used_of(server.usage["disk_mb"] / 1024, server.size["disk_gb"], "disk_gb")


def _traffic(server: Any) -> str | None:
    if not server.usage:
        return None
    counters = (server.usage[each] for each in ("received_bytes", "sent_bytes"))
    return " / ".join(map(defaultfilters.filesizeformat, counters))


def _last_exit(server: Any) -> str | None:
    if server.out_of_memory:
        return str(_("%s, out of memory") % server.exit_status)
    return None if server.exit_status is None else str(server.exit_status)


class Servers(listing.Table):
    """Servers, with what their hosts say that they use."""

    name_column = listing.TextColumn(
        "name", verbose_name=_("Instance"), link="horizon:project:nested_servers:detail"
    )
    project = listing.TextColumn(
        lambda server: server.project_name or server.project_id, verbose_name=_("Project")
    )
    host = listing.TextColumn("host_name", verbose_name=_("Host"))
    status = tables.Column(nested.status_and_health, verbose_name=_("Status"))
    cpu = tables.Column(_cpu, verbose_name=_("vCPUs"), sortable=False)
    memory = tables.Column(_memory, verbose_name=_("Memory"), sortable=False)
    disk = tables.Column(_disk, verbose_name=_("Disk"), sortable=False)
    traffic = tables.Column(_traffic, verbose_name=_("Received / Sent"))
    restarts = tables.Column("restarts", verbose_name=_("Restarts"))
    last_exit = tables.Column(_last_exit, verbose_name=_("Last Exit Status"))

    searched = ("name", "status", "health", "host_name", "project_name", "project_id")
    when_empty = _(
        "No instance runs here. Go to Compute > Instances, press Launch Instance, and choose this "
        "zone's availability zone."
    )

    class Meta:
        name = "servers"
        verbose_name = _("Instances")


class Events(listing.Table):
    """What has happened, newest first."""

    created_at = tables.Column(
        "created_at", verbose_name=_("Time"), filters=(nested.local_time,), classes=("text-nowrap",)
    )
    name_column = listing.TextColumn("name", verbose_name=_("Name"))
    kind = tables.Column("type", verbose_name=_("Event"))
    user = listing.TextColumn("user", verbose_name=_("User"))
    message = listing.TextColumn("message", verbose_name=_("Message"))

    searched = ("name", "type", "user", "message")
    when_empty = _("Nothing has happened yet.")

    class Meta:
        name = "events"
        verbose_name = _("History")
