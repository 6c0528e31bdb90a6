"""What only an administrator may change."""

from collections.abc import Iterable
from typing import Any

from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from horizon import forms

from nova_nested.dashboard import api, dialogs
from nova_nested.dashboard.admin import tables
from nova_nested.dashboard.hosts.dialogs import HostDialog
from nova_nested.dashboard.zones import dialogs as zone_dialogs


class _EndingOnTab:
    index, tab = "horizon:admin:nested_admin:index", "hosts"

    def get_success_url(self) -> str:
        return f"{reverse(self.index)}?tab=nested__{self.tab}"


class _Approving(dialogs.Form):
    key_fingerprint = forms.CharField(widget=forms.HiddenInput)


class Approve(_EndingOnTab, HostDialog):
    """Approving a host of a trusted zone."""

    form_class, tab = _Approving, "approvals"
    page_title, submit_label = _("Approve Host %(name)s"), _("Approve Host")
    description = (
        _(
            "The machine with this key will take instances that name no zone, and the cloud's "
            "vendordata. Whoever has root on it can read and change them."
        ),
    )

    def affected(self) -> Iterable[str]:
        return (self.subject.key_fingerprint,)

    def confirmed(self) -> dict[str, Any]:
        if not self.subject.key_fingerprint:
            raise api.Unavailable(_("No machine has joined as this host. Approve it once one has."))
        return {"key_fingerprint": self.subject.key_fingerprint}

    def submit(self, data: dict[str, Any]) -> object:
        host = self.client.update_host(self.subject, approved=True, **data)
        return _("Approved host %s.") % host.name


class _Standing(dialogs.EditForm):
    quarantined = forms.BooleanField(label=_("In quarantine"), required=False)
    approved = forms.BooleanField(label=_("Approved for a trusted zone"), required=False)

    def prepare(self) -> None:
        if not self.subject.approved:
            del self.fields["approved"]


class EditStanding(_EndingOnTab, HostDialog):
    """A host's quarantine, and withdrawing its approval."""

    form_class = _Standing
    page_title, submit_label = _("Edit the Standing of %(name)s"), _("Save")
    description = (_("A host in quarantine cannot connect. Its instances run on."),)

    def submit(self, data: dict[str, Any]) -> object:
        self.client.update_host(self.subject, **data)
        return _("Changed host %s.") % self.subject.name


class EditZone(_EndingOnTab, zone_dialogs.Edit):
    """The dialog that edits any project's zone."""

    tab = "zones"


_LIMITS = {name: each for name, each in tables.Quotas.base_columns.items() if name != "project"}


class _Limits(dialogs.EditForm):
    def prepare(self) -> None:
        for name, column in _LIMITS.items():
            self.fields[name] = forms.IntegerField(
                label=column.verbose_name, min_value=0, required=False, initial=self.subject[name]
            )


class EditQuota(_EndingOnTab, dialogs.Dialog):
    """A project's limits."""

    form_class, tab = _Limits, "quotas"
    page_title, submit_label = _("Edit Quota"), _("Save")
    description = (_("Empty a field to go back to the cloud's default. Nothing is removed."),)

    def fetch(self) -> Any:
        return self.client.get_quota(self.kwargs["project_id"])

    def submit(self, data: dict[str, Any]) -> object:
        self.client.update_quota(self.kwargs["project_id"], **data)
        return _("Changed the quota.")
