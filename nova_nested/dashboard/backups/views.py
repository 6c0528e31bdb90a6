"""The lists of schedules and backups, and the page of each."""

from collections.abc import Iterator
from typing import Any

from django.utils.translation import gettext_lazy as _

from nova_nested.dashboard import pages
from nova_nested.dashboard.backups import tables


class Index(pages.Page):
    """Schedules and backups."""

    page_title = _("Backups")

    def load(self) -> dict[str, Any]:
        schedules = tables.Schedules(self.request).show(self.client.backup_schedules)
        backups = tables.Backups(self.request).show(tables.newest_first(self.client))
        return {"parts": [schedules, backups]}


class Detail(pages.Detail):
    """A backup's page."""

    page_title, slug, table_class = _("Backup"), "backup", tables.Backups

    def fetch(self) -> Any:
        return self.client.get_backup(str(self.kwargs["backup_id"]))

    def tabs(self) -> Iterator[pages.Tab]:
        yield self.overview("nested/_backup.html", dict)


class Schedule(pages.Detail):
    """A schedule's page."""

    page_title, slug, table_class = _("Backup Schedule"), "schedule", tables.Schedules

    def fetch(self) -> Any:
        return self.client.get_backup_schedule(str(self.kwargs["schedule_id"]))

    def tabs(self) -> Iterator[pages.Tab]:
        schedule, request = self.subject, self.request
        yield self.overview(
            "nested/_schedule.html", lambda: {"covered": tables.covered_by(request, schedule)}
        )
        is_foreign = schedule.project_id != request.user.project_id
        backups = tables.newest_first(self.client, schedule_id=schedule.id, all_projects=is_foreign)
        yield self.table_tab(tables.BackupsOfSchedule, backups)
