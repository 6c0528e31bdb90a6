"""What only an administrator may change."""

from typing import Any

from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from horizon import forms

from nova_nested.dashboard import dialogs
from nova_nested.dashboard.admin import tables
from nova_nested.dashboard.hosts.dialogs import HostDialog
from nova_nested.dashboard.zones import dialogs as zone_dialogs


class _EndingOnTab:
    index, tab = "horizon:admin:nested_admin:index", "hosts"

    def get_success_url(self) -> str:
        return f"{reverse(self.index)}?tab=nested__{self.tab}"


class Approve(_EndingOnTab, HostDialog):
    """Approving a host of a trusted zone."""

    tab = "approvals"
    page_title, submit_label = _("Approve Host %(name)s"), _("Approve Host")
    description = (
        _(
            "The machine that has joined will take instances that name no zone, and the cloud's "
            "vendordata. Whoever has root on it can read and change them."
        ),
    )

    def submit(self, data: dict[str, Any]) -> object:
        return _("Approved host %s.") % self.client.update_host(self.subject, approved=True).name


class _Standing(dialogs.Form):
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
        changed = {k: v for k, v in data.items() if v != getattr(self.subject, k)}
        self.client.update_host(self.subject, **changed)
        return _("Changed host %s.") % self.subject.name


class EditZone(_EndingOnTab, zone_dialogs.Edit):
    """Any project's zone."""

    tab = "zones"


_LIMITS = {name: each for name, each in tables.Quotas.base_columns.items() if name != "project"}


class _Limits(dialogs.Form):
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
        # A limit that stays as it is goes on following the default.
        changed = {name: value for name, value in data.items() if value != self.subject[name]}
        self.client.update_quota(self.kwargs["project_id"], **changed)
        return _("Changed the quota.")
