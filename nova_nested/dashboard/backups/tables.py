"""The tables of backups and of schedules."""

from typing import Any

from django.template import defaultfilters
from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from horizon import tables
from horizon.utils import memoized

from nova_nested.client import proxy
from nova_nested.dashboard import api, choices, dialogs, listing, paging
from nova_nested.dashboard.templatetags import nested


def newest_first(client: proxy.Proxy, **query: Any) -> paging.Listing:
    return paging.of_all(lambda: reversed(list(client.backups(**query))))


def covered_by(request: Any, schedule: Any) -> str:
    """The zone or the server that a schedule is for, by its ID if the name cannot be had."""
    if schedule.zone_id:
        return str(_("Zone %s") % api.zone_name(request, schedule))
    name = _server_names(request).get(schedule.server_id, schedule.server_id)
    return str(_("Instance %s") % name)


@memoized.memoized
def _server_names(request: Any) -> dict[str, str]:
    try:
        return dict(choices.own_servers(request))
    except api.ERRORS:
        return {}


class _Create(dialogs.Button):
    name = "create"
    verbose_name = _("Create Backup")
    url = "horizon:project:nested_backups:create"
    policy_rules = api.rules("backup:create")
    icon = "plus"

    def get_link_url(self, datum: Any = None) -> str:
        server = self.table.subject
        return str(reverse(self.url, args=[server.id] if server else []))


class _CreateSchedule(_Create):
    verbose_name = _("Create Schedule")
    url = "horizon:project:nested_backups:create_schedule"


class _Restore(dialogs.Button):
    name = "restore"
    verbose_name = _("Restore Backup")
    url = "horizon:project:nested_backups:restore"
    policy_rules = api.rules("backup:restore")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(datum.status == "AVAILABLE")


class _Delete(dialogs.DangerButton):
    name = "delete"
    verbose_name = _("Delete Backup")
    url = "horizon:project:nested_backups:delete"
    policy_rules = api.rules("backup:delete")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(datum.status != "DELETING")


class _DeleteSchedule(_Delete):
    verbose_name = _("Delete Schedule")
    url = "horizon:project:nested_backups:delete_schedule"


class _CoveredColumn(listing.TextColumn):
    def get_raw_data(self, datum: Any) -> str:
        return covered_by(self.table.request, datum)


def _taken(backup: Any) -> str | None:
    return nested.local_time(backup.taken_at) if backup.taken_at else None


def _size(backup: Any) -> str | None:
    stored = sum(each["stored_bytes"] or 0 for each in backup.parts)
    return defaultfilters.filesizeformat(stored) if stored else None


class Backups(listing.Table):
    """The project's backups."""

    name_column = listing.TextColumn(
        "name", verbose_name=_("Name"), link="horizon:project:nested_backups:detail"
    )
    server = listing.TextColumn("server_name", verbose_name=_("Instance"))
    taken = tables.Column(_taken, verbose_name=_("Taken"), classes=("text-nowrap",))
    size = tables.Column(_size, verbose_name=_("Size"), sortable=False)
    status = listing.status_column()
    why = listing.why_column()

    searched = ("name", "status", "server_name")
    when_empty = _("There is no backup. Press Create Backup, or create a schedule.")

    class Meta:
        name = "backups"
        verbose_name = _("Backups")
        hidden_title = False
        table_actions = (_Create,)
        row_actions = (_Restore, _Delete)


class BackupsOfServer(Backups):
    """One server's backups."""

    class Meta:
        name = "backups"
        verbose_name = _("Backups")
        columns = ("name_column", "taken", "size", "status", "why")
        table_actions = (_Create,)
        row_actions = (_Restore, _Delete)


class BackupsOfSchedule(Backups):
    """The backups that one schedule has taken."""

    when_empty = _("The schedule has no backup.")

    class Meta:
        name = "backups"
        verbose_name = _("Backups")
        row_actions = (_Restore, _Delete)


class Schedules(listing.Table):
    """The project's schedules."""

    name_column = listing.TextColumn(
        "name", verbose_name=_("Name"), link="horizon:project:nested_backups:schedule"
    )
    covered = _CoveredColumn("server_id", verbose_name=_("Backs Up"))
    period = tables.Column(nested.period, verbose_name=_("When"), sortable=False)
    keep = tables.Column("keep", verbose_name=_("Keeps"))
    due = tables.Column(
        "due_at", verbose_name=_("Next"), filters=(nested.local_time,), classes=("text-nowrap",)
    )
    status = listing.status_column()
    why = listing.why_column()

    when_empty = _("There is no schedule. Press Create Schedule to have backups taken for you.")

    class Meta:
        name = "schedules"
        verbose_name = _("Schedules")
        hidden_title = False
        table_actions = (_CreateSchedule,)
        row_actions = (_DeleteSchedule,)


class SchedulesOfServer(Schedules):
    """The schedules of one server, and of its zone."""

    class Meta:
        name = "schedules"
        verbose_name = _("Schedules")
        table_actions = (_CreateSchedule,)
        row_actions = (_DeleteSchedule,)
