"""Updating and moving servers."""

import hashlib
from typing import Any

from django.urls import reverse
from django.utils import cache
from django.utils.translation import gettext_lazy as _
from horizon import forms

from nova_nested.dashboard import api, choices, dialogs
from nova_nested.server_settings import nodes

# Nova's limit for user data.
_MOST_CHARACTERS = 48 * 1024
_ROLLBACK = _(
    "The instance restarts, and keeps its ID, ports, volumes and local data. If the new version "
    "does not become healthy, the old one returns. Its data are not rolled back."
)


def _text_field(label: str, rows: int, **options: Any) -> forms.CharField:
    widget = dialogs.VerbatimTextarea(attrs={"rows": rows})
    return forms.CharField(
        label=label, widget=widget, strip=False, max_length=_MOST_CHARACTERS, **options
    )


def _with_line_feeds(text: str) -> str:
    """A browser ends each line of a text area with CRLF, whatever it was given."""
    return text.replace("\r\n", "\n")


class _Image(dialogs.Form):
    image_id = forms.ThemableChoiceField(
        label=_("Image"),
        required=False,
        help_text=_("Another image replaces all files but the local data."),
    )

    def prepare(self) -> None:
        if self.subject.boots_from_volume:
            del self.fields["image_id"]
        else:
            offered = choices.images(self.request)
            self.fields["image_id"].choices = [("", _("Keep the present image")), *offered]


class _Changes(_Image):
    variables = _text_field(
        _("Set Variables"), 4, required=False, help_text=_("One NAME=value a line, without quotes.")
    )
    removed = forms.MultipleChoiceField(label=_("Remove Variables"), required=False)

    def prepare(self) -> None:
        super().prepare()
        if names := sorted((self.subject.settings or {}).get("env", ())):
            # In hex, since Horizon's escaping rewrites some names.
            self.fields["removed"].choices = [(each.encode().hex(), each) for each in names]
        else:
            del self.fields["removed"]

    def clean_removed(self) -> list[str]:
        return [bytes.fromhex(each).decode() for each in self.cleaned_data["removed"]]

    def clean_variables(self) -> dict[str, str]:
        variables = {}
        lines = _with_line_feeds(self.cleaned_data["variables"]).split("\n")
        for number, line in enumerate(lines, 1):
            name, sign, value = line.lstrip().partition("=")
            if sign and name.split() == [name]:
                variables[name] = value
            elif line.strip():
                told = _("Write line %s as NAME=value, with no space in the name.")
                raise forms.ValidationError(told % number)
        return variables


class _Config(_Image):
    config = _text_field(_("Settings"), 14)
    # The digest of the settings that the dialog was opened with.
    based_on = forms.CharField(widget=forms.HiddenInput)


class _Destination(dialogs.Form):
    host_id = forms.ThemableChoiceField(label=_("New Host"), required=False)

    def prepare(self) -> None:
        server, client = self.subject, api.client(self.request)
        is_foreign = client.get_zone(server.zone_id).project_id != self.request.user.project_id
        hosts = client.hosts(zone_id=server.zone_id, all_projects=is_foreign)
        others = choices.of(each for each in hosts if each.id != server.host_id)
        self.fields["host_id"].choices = [("", _("Any other host")), *others]


class _Dialog(dialogs.Dialog):
    index = "horizon:project:nested_servers:index"

    def fetch(self) -> Any:
        return self.client.get_server(str(self.kwargs["server_id"]))

    def get_success_url(self) -> str:
        return str(reverse("horizon:project:nested_servers:detail", args=[self.subject.id]))


class _Updating(_Dialog):
    submit_label = _("Update")

    def dispatch(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        """Keep the settings' secrets out of caches, and out of Django's reports of errors."""
        request.sensitive_post_parameters = "__ALL__"
        response = super().dispatch(request, *args, **kwargs)
        cache.add_never_cache_headers(response)
        return response

    def update(self, data: dict[str, Any], **changes: Any) -> object:
        update = self.client.update_server(self.subject, data.get("image_id") or None, **changes)
        if update.status == "unchanged":
            return _("Instance %s has that image and those settings already.") % self.subject.name
        return _("Updating instance %s.") % self.subject.name


class Update(_Updating):
    """Another image or single variables, without showing any value."""

    form_class = _Changes
    page_title = _("Update Instance %(name)s")
    description = (_ROLLBACK, _("Changing a variable drops the comments in the settings."))

    def submit(self, data: dict[str, Any]) -> object:
        return self.update(data, env=dict.fromkeys(data.get("removed", ())) | data["variables"])


class EditSettings(_Updating):
    """The whole #container-config."""

    form_class = _Config
    page_title, is_wide = _("Edit the Settings of %(name)s"), True

    def describe(self) -> list[str]:
        replaced = _("The instance has no #container-config. This replaces any other user data.")
        return [_ROLLBACK] if self.subject.config else [_ROLLBACK, replaced]

    @property
    def config(self) -> str:
        return _with_line_feeds(self.subject.config or f"{nodes.HEADER}\n")

    def confirmed(self) -> dict[str, Any]:
        return {"based_on": hashlib.sha256(self.config.encode()).hexdigest()}

    def get_initial(self) -> dict[str, Any]:
        return {"config": self.config, **self.confirmed()}

    def submit(self, data: dict[str, Any]) -> object:
        if data["based_on"] != self.confirmed()["based_on"]:
            raise api.Unavailable(
                _(
                    "The settings have been changed since this dialog was opened. Open it again to "
                    "see them, or press Update once more to replace them."
                )
            )
        config = _with_line_feeds(data["config"])
        return self.update(data, config=None if config == self.config else config)


class Move(_Dialog):
    """Moving a server within its zone."""

    form_class = _Destination
    page_title, submit_label = _("Move Instance %(name)s"), _("Move Instance")
    description = (
        _("A VM moves live where it can. Otherwise the instance is stopped for its move."),
        _("Its published ports then have the new host's address."),
    )

    def submit(self, data: dict[str, Any]) -> object:
        self.client.move_server(self.subject, data["host_id"] or None)
        return _("Moving instance %s.") % self.subject.name
