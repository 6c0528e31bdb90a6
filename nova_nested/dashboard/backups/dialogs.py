"""Taking, restoring and deleting backups, and creating and deleting schedules."""

from typing import Any

from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from horizon import forms

from nova_nested.dashboard import api, choices, dialogs

_HOUR = 3600


class _New(dialogs.Form):
    server_id = choices.needed_field(
        _("Instance"), _("This project has no instance on a delegated host. Launch one first.")
    )
    name = forms.CharField(
        label=_("Name"),
        max_length=255,
        required=False,
        help_text=_("The default is the instance's name and the time."),
    )

    def prepare(self) -> None:
        if self.subject:
            del self.fields["server_id"]
        else:
            self.fields["server_id"].choices = choices.own_servers(self.request)


class _NewSchedule(dialogs.Form):
    name = forms.CharField(
        label=_("Name"), max_length=63, help_text=_("Lower-case letters, digits, dots and dashes.")
    )
    # The API's field, a colon, and the ID.
    covered = choices.needed_field(_("Back Up"), _("This project has no zone. Create one first."))
    every = forms.ChoiceField(
        label=_("When"),
        choices=(
            ("daily", _("Each day at a set time")),
            (_HOUR // 4, _("Now, and every 15 minutes")),
            (_HOUR, _("Now, and every hour")),
            (6 * _HOUR, _("Now, and every 6 hours")),
            (24 * _HOUR, _("Now, and every day")),
            (7 * 24 * _HOUR, _("Now, and every week")),
        ),
        initial="daily",
        widget=forms.ThemableSelectWidget(attrs={"class": "switchable", "data-slug": "every"}),
    )
    at = forms.CharField(
        label=_("Time (UTC)"),
        max_length=len("HH:MM"),
        initial="02:00",
        required=False,
        widget=forms.TextInput(
            attrs={
                "class": "switched",
                "data-switch-on": "every",
                "data-every-daily": _("Time (UTC)"),
            }
        ),
    )
    keep = forms.IntegerField(
        label=_("Backups to Keep"), min_value=1, initial=7, help_text=_("Of each instance.")
    )

    def prepare(self) -> None:
        if self.subject:
            del self.fields["covered"]
            return
        zones = choices.of(api.client(self.request).zones())
        servers = choices.own_servers(self.request)
        self.fields["covered"].choices = [
            *((f"zone_id:{key}", _("Zone %s") % name) for key, name in zones),
            *((f"server_id:{key}", _("Instance %s") % name) for key, name in servers),
        ]


class _Target(dialogs.Form):
    name = forms.CharField(label=_("Name of the New Instance"), max_length=255)
    zone_id = forms.ThemableChoiceField(label=_("Zone"), required=False)
    flavor_id = forms.ThemableChoiceField(label=_("Flavor"), required=False)
    network_id = forms.ThemableChoiceField(label=_("Network"), required=False)
    key_name = forms.ThemableChoiceField(label=_("Key Pair"), required=False)

    def prepare(self) -> None:
        request = self.request
        keys = [("", _("None")), *choices.key_pairs(request)]
        offered = {
            "zone_id": choices.of(api.client(request).zones()),
            "flavor_id": choices.flavors(request),
            "network_id": choices.networks(request, request.user.project_id),
            # The sign tells having no key pair from keeping the backup's.
            "key_name": [(f"={key}", name) for key, name in keys],
        }
        for name, options in offered.items():
            self.fields[name].choices = [("", _("As at the backup")), *options]


class _Dialog(dialogs.Dialog):
    index = "horizon:project:nested_backups:index"

    def fetch(self) -> Any:
        return self.client.get_backup(str(self.kwargs["backup_id"]))


class _Creating(_Dialog):
    """On a server's own button, the dialog is about that server, and ends on this tab of it."""

    tab = ""
    title_for_server = ""

    def fetch(self) -> Any:
        server_id = self.kwargs.get("server_id")
        return server_id and self.client.get_server(str(server_id))

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        if self.subject:
            self.page_title = self.title_for_server
        return super().get_context_data(**kwargs)

    def get_success_url(self) -> str:
        if not self.subject:
            return super().get_success_url()
        page = reverse("horizon:project:nested_servers:detail", args=[self.subject.id])
        return f"{page}?tab=server__{self.tab}"


class Create(_Creating):
    """One backup, now."""

    form_class, tab = _New, "backups"
    page_title = submit_label = _("Create Backup")
    title_for_server = _("Back Up %(name)s")
    description = (
        _(
            "A backup holds the instance's disks and volumes at one instant. The instance is "
            "paused meanwhile."
        ),
        _("The backup is stored as this project's images, and stays until you delete it."),
    )

    def submit(self, data: dict[str, Any]) -> object:
        backup = self.client.create_backup(self.subject or data["server_id"], data["name"] or None)
        return _("Taking backup %s.") % backup.name


class CreateSchedule(_Creating):
    """A new schedule."""

    form_class, tab = _NewSchedule, "schedules"
    page_title = submit_label = _("Create Schedule")
    title_for_server = _("Schedule Backups of %(name)s")
    description = (
        _("The backups are stored as you. For a zone, they cover this project's instances there."),
        _("An old backup is deleted only once enough newer ones are complete."),
    )

    def submit(self, data: dict[str, Any]) -> object:
        field, key = ("server_id", self.subject.id) if self.subject else data["covered"].split(":")
        fields = {"name": data["name"], "keep": data["keep"], field: key}
        if data["every"] == "daily":
            fields["at"] = data["at"].zfill(len("HH:MM"))
        else:
            fields["every"] = int(data["every"])
        return _("Created schedule %s.") % self.client.create_backup_schedule(**fields).name


class Restore(_Dialog):
    """A new server from a backup."""

    form_class = _Target
    page_title, submit_label = _("Restore Backup %(name)s"), _("Restore")
    description = (
        _("This makes a new instance, with new volumes and addresses. The old one is left alone."),
        _("It has the disks, the volumes and the settings as they were at the backup."),
    )

    def get_initial(self) -> dict[str, Any]:
        return {"name": self.subject.server_name}

    def get_success_url(self) -> str:
        return str(reverse("horizon:project:nested_backups:detail", args=[self.subject.id]))

    def submit(self, data: dict[str, Any]) -> object:
        given = {name: value for name, value in data.items() if value}
        if "key_name" in given:
            given["key_name"] = given["key_name"].removeprefix("=") or None
        restore = self.client.restore_backup(self.subject, **given)
        return _("Restoring to a new instance %s.") % restore.name


class Delete(_Dialog):
    """Deleting a backup."""

    page_title, submit_label, destroys = _("Delete Backup %(name)s"), _("Delete Backup"), True
    description = (
        _(
            "This deletes the backup and its images for good. A backup that is under way is "
            "cancelled."
        ),
        _("An instance that was restored from it runs on, but needs another image to be updated."),
    )

    def submit(self, data: dict[str, Any]) -> object:
        self.client.delete_backup(self.subject)
        return _("Deleting backup %s.") % self.subject.name


class DeleteSchedule(_Dialog):
    """Deleting a schedule."""

    page_title, submit_label, destroys = _("Delete Schedule %(name)s"), _("Delete Schedule"), True
    description = (
        _("The schedule takes no more backups. Its backups stay until you delete them."),
    )

    def fetch(self) -> Any:
        return self.client.get_backup_schedule(str(self.kwargs["schedule_id"]))

    def submit(self, data: dict[str, Any]) -> object:
        self.client.delete_backup_schedule(self.subject)
        return _("Deleting schedule %s.") % self.subject.name
