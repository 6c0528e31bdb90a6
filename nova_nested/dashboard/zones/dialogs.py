"""Creating, changing, sharing and deleting zones."""

import functools
from collections.abc import Iterable
from typing import Any

from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from horizon import forms

from nova_nested.dashboard import api, dialogs


class _Settings(dialogs.Form):
    description = forms.CharField(label=_("Description"), max_length=255, required=False)
    packing = forms.ThemableChoiceField(
        label=_("Placement of New Instances"),
        choices=(("spread", _("On the emptiest host")), ("pack", _("On the fullest host"))),
        initial="spread",
    )
    heal = forms.BooleanField(
        label=_("Heal: start a lost host's instances on other hosts"),
        help_text=_(
            "Only instances without local data are healed. An application container starts from "
            "its image, and loses what it wrote outside its volumes."
        ),
        required=False,
    )
    public = forms.BooleanField(label=_("Open to every project"), required=False)
    trusted = forms.BooleanField(
        label=_("Trusted"),
        help_text=_("Its approved hosts also take instances that name no availability zone."),
        required=False,
    )
    prepaid = forms.BooleanField(
        label=_("Prepaid"),
        help_text=_("It takes only nested flavors, which count against no core or memory quota."),
        required=False,
    )

    def prepare(self) -> None:
        for name in ("public", "trusted", "prepaid"):
            self.keep_if_allowed(name, f"zone:{name}")


class _Change(_Settings, dialogs.EditForm):
    pass


class _New(_Settings):
    name = forms.CharField(
        label=_("Name"), max_length=63, help_text=_("Lower-case letters, digits, dots and dashes.")
    )
    field_order = ("name",)


def _limit(label: str) -> forms.IntegerField:
    return forms.IntegerField(label=label, min_value=0, required=False)


class _Share(dialogs.Form):
    max_servers = _limit(_("Most Instances"))
    max_vcpus = _limit(_("Most vCPUs"))
    max_memory_mb = _limit(_("Most Memory (MiB)"))


class _ShareChange(_Share, dialogs.EditForm):
    pass


class _Invitation(_Share):
    project = forms.CharField(label=_("Project ID"), max_length=64)
    field_order = ("project",)


class _Dialog(dialogs.Dialog):
    index = "horizon:project:nested_zones:index"

    def fetch(self) -> Any:
        zone_id = self.kwargs.get("zone_id")
        return zone_id and self.client.get_zone(str(zone_id))


class Create(_Dialog):
    """A new zone."""

    form_class = _New
    page_title = submit_label = _("Create Zone")
    description = (
        _("A zone is a private availability zone, made of hosts of your own."),
        _("Delegate a host to it next. You can then launch containers and VMs there."),
    )

    def submit(self, data: dict[str, Any]) -> object:
        return _("Created zone %s.") % self.client.create_zone(**data).name


class Edit(_Dialog):
    """A zone's settings."""

    form_class = _Change
    page_title, submit_label = _("Edit Zone %(name)s"), _("Save")
    description = (_("The instances that are in the zone stay where they are."),)

    def submit(self, data: dict[str, Any]) -> object:
        return _("Changed zone %s.") % self.client.update_zone(self.subject, **data).name


class Delete(_Dialog):
    """Deleting a zone."""

    page_title, submit_label, destroys = _("Delete Zone %(name)s"), _("Delete Zone"), True
    description = (
        _("This deletes the availability zone, its list of members and its history."),
        _("It deletes no instance: a zone that still has hosts or pools is refused."),
    )

    def submit(self, data: dict[str, Any]) -> object:
        self.client.delete_zone(self.subject)
        return _("Deleting zone %s.") % self.subject.name


class Accept(_Dialog):
    """Accepting an invitation."""

    page_title, submit_label = _("Accept the Invitation to %(name)s"), _("Accept")
    description = (
        _(
            "The zone's owner has root on its hosts. They can read and change the instances that "
            "you put there, and act in their place on your networks."
        ),
    )

    def submit(self, data: dict[str, Any]) -> object:
        self.client.update_member(self.subject, self.request.user.project_id, status="accepted")
        return _("You can now launch instances in %s.") % self.subject.availability_zone


class Reject(_Dialog):
    """Rejecting an invitation, or leaving a zone."""

    page_title, submit_label = _("Stop Using Zone %(name)s"), _("Confirm")
    description = (_("You can launch no new instance there. Those that you have there stay."),)

    def submit(self, data: dict[str, Any]) -> object:
        self.client.update_member(self.subject, self.request.user.project_id, status="rejected")
        return _("This project does not use zone %s.") % self.subject.name


class _MemberDialog(_Dialog):
    def get_success_url(self) -> str:
        page = reverse("horizon:project:nested_zones:detail", args=[self.subject.id])
        return f"{page}?tab=zone__members"

    @functools.cached_property
    def member(self) -> Any:
        for each in self.client.members(self.subject):
            if each.project_id == self.kwargs["project_id"]:
                return each
        raise api.Unavailable(_("That project is no longer a member of the zone."))

    @property
    def member_name(self) -> str:
        return str(self.member.project_name or self.member.project_id)

    def share(self) -> dict[str, Any]:
        return {name: getattr(self.member, name) for name in _Share.base_fields}


class Invite(_MemberDialog):
    """Inviting a project."""

    form_class = _Invitation
    page_title, submit_label = _("Invite a Project to %(name)s"), _("Invite")
    description = (
        _("The other project finds its ID, and then your invitation, on its own Zones page."),
        _("A limit that you leave empty is no limit."),
    )

    def get_initial(self) -> dict[str, Any]:
        """A project that is invited again keeps its share, unless the user changes it."""
        project_id = self.kwargs.get("project_id")
        return {"project": project_id, **self.share()} if project_id else {}

    def submit(self, data: dict[str, Any]) -> object:
        member = self.client.invite_member(self.subject, data.pop("project"), **data)
        return _("Invited project %s.") % member.project_id


class EditShare(_MemberDialog):
    """A member's limits."""

    form_class = _ShareChange
    page_title, submit_label = _("Edit a Share of %(name)s"), _("Save")
    description = (_("A limit that you leave empty is no limit. A lower one removes nothing."),)

    def get_initial(self) -> dict[str, Any]:
        return self.share()

    def submit(self, data: dict[str, Any]) -> object:
        self.client.update_member(self.subject, self.member.project_id, **data)
        return _("Changed the share of project %s.") % self.member_name


class Remove(_MemberDialog):
    """Removing a member."""

    page_title, submit_label = _("Remove a Member of %(name)s"), _("Remove Member")
    description = (_("The project can launch no new instance here. Those that it has stay."),)

    def affected(self) -> Iterable[str]:
        return (self.member_name,)

    def submit(self, data: dict[str, Any]) -> object:
        self.client.remove_member(self.subject, self.member.project_id)
        return _("Removed project %s.") % self.member_name
