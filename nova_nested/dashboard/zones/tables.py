"""The tables of zones, invitations and members."""

from typing import Any

from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from horizon import tables

from nova_nested.dashboard import api, dialogs, listing
from nova_nested.dashboard.templatetags import nested


class _Create(dialogs.Button):
    name = "create"
    verbose_name = _("Create Zone")
    url = "horizon:project:nested_zones:create"
    policy_rules = api.rules("zone:create")
    icon = "plus"


class _Delegate(dialogs.Button):
    name = "delegate"
    verbose_name = _("Delegate Host")
    url = "horizon:project:nested_hosts:delegate_to"
    policy_rules = api.rules("host:delegate")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(datum.status != "DELETING")


class _Edit(dialogs.Button):
    name = "edit"
    verbose_name = _("Edit Zone")
    url = "horizon:project:nested_zones:edit"
    policy_rules = api.rules("zone:update")


class _InviteTo(dialogs.Button):
    name = "invite"
    verbose_name = _("Invite Project")
    url = "horizon:project:nested_zones:invite"
    policy_rules = api.rules("member:manage")


class _Rebalance(dialogs.Button):
    name = "rebalance"
    verbose_name = _("Rebalance Zone")
    url = "horizon:project:nested_zones:rebalance"
    policy_rules = api.rules("zone:rebalance")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(datum.status == "READY")


class _StopRebalancing(_Rebalance):
    name = "stop_rebalance"
    verbose_name = _("Stop Rebalancing")
    url = "horizon:project:nested_zones:stop_rebalance"


class _Delete(dialogs.DangerButton):
    name = "delete"
    verbose_name = _("Delete Zone")
    url = "horizon:project:nested_zones:delete"
    policy_rules = api.rules("zone:delete")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(datum.status != "DELETING")


class _Accept(dialogs.Button):
    name = "accept"
    verbose_name = _("Accept")
    url = "horizon:project:nested_zones:accept"
    policy_rules = api.rules("member:answer")

    def get_policy_target(self, request: Any, datum: Any = None) -> dict[str, str]:
        return {"project_id": request.user.project_id}


class _Reject(dialogs.Button):
    name = "reject"
    verbose_name = _("Reject")
    url = "horizon:project:nested_zones:reject"
    policy_rules = api.rules("member:answer")

    def get_policy_target(self, request: Any, datum: Any = None) -> dict[str, str]:
        return {"project_id": request.user.project_id}


class _Leave(_Reject):
    verbose_name = _("Leave Zone")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(datum.project_id != request.user.project_id and datum.capacity)


class _MemberButton(dialogs.Button):
    policy_rules = api.rules("member:manage")

    def get_policy_target(self, request: Any, datum: Any = None) -> dict[str, str]:
        return {"project_id": self.table.subject.project_id}

    def get_link_url(self, datum: Any = None) -> str:
        member = [datum.project_id] if datum else []
        return str(reverse(self.url, args=[self.table.subject.id, *member]))

    def allowed(self, request: Any, datum: Any) -> bool:
        return not datum or datum.status != "none"


class _Invite(_MemberButton):
    name = "invite"
    verbose_name = _("Invite Project")
    url = "horizon:project:nested_zones:invite"
    icon = "plus"


class _InviteAgain(_MemberButton):
    name = "again"
    verbose_name = _("Invite Again")
    url = "horizon:project:nested_zones:again"

    def allowed(self, request: Any, datum: Any) -> bool:
        return datum.status in ("rejected", "none")


class _EditShare(_MemberButton):
    name = "share"
    verbose_name = _("Edit Share")
    url = "horizon:project:nested_zones:share"


class _Remove(_MemberButton):
    name = "remove"
    verbose_name = _("Remove Member")
    url = "horizon:project:nested_zones:remove"
    action_type = "danger"


class Zones(listing.Table):
    """The zones that the project owns or may use."""

    name_column = listing.TextColumn(
        "name", verbose_name=_("Name"), link="horizon:project:nested_zones:detail"
    )
    availability_zone = listing.TextColumn("availability_zone", verbose_name=_("Availability Zone"))
    vcpus = listing.capacity_column("vcpus")
    memory = listing.capacity_column("memory_mb")
    disk = listing.capacity_column("disk_gb")
    status = listing.status_column()
    why = listing.why_column()

    searched = ("name", "status", "availability_zone")
    when_empty = _(
        "This project has no zone. Press Create Zone, and then delegate one of your instances or "
        "machines to it."
    )

    class Meta:
        name = "zones"
        verbose_name = _("Zones")
        table_actions = (_Create,)
        row_actions = (_Delegate, _Edit, _InviteTo, _Rebalance, _StopRebalancing, _Leave, _Delete)


class Invitations(listing.Table):
    """The zones that the project is invited to, and has not accepted."""

    name_column = listing.TextColumn("name", verbose_name=_("Zone"))
    owner = listing.project_column(_("Owner"))
    description = listing.TextColumn("description", verbose_name=_("Description"))

    searched = ("name", "project_name", "project_id", "description")

    @property
    def when_empty(self) -> str:  # type: ignore[override]
        told = _("No invitation is waiting. To get one, give a zone's owner this project's ID: %s")
        return str(told % self.request.user.project_id)

    class Meta:
        name = "invitations"
        verbose_name = _("Invitations")
        hidden_title = False
        row_actions = (_Accept, _Reject)


def _share(field: str, title: str) -> tables.Column:
    def show(member: Any) -> str:
        used, most = getattr(member, field), getattr(member, f"max_{field}")
        return nested.amount(used, field) if most is None else nested.used_of(used, most, field)

    return tables.Column(show, verbose_name=title, sortable=False)


class Members(listing.Table):
    """The projects in a zone, with their shares."""

    project = listing.project_column()
    status = tables.Column(
        "status",
        verbose_name=_("Invitation"),
        display_choices=(
            *(("pending", _("Pending")), ("accepted", _("Accepted"))),
            *(("rejected", _("Rejected")), ("none", _("None"))),
        ),
    )
    servers = _share("servers", _("Instances"))
    vcpus = _share("vcpus", _("vCPUs"))
    memory = _share("memory_mb", _("Memory"))

    searched = ("project_name", "project_id", "status")
    when_empty = _("The zone is not shared. Press Invite Project to let another project use it.")

    class Meta:
        name = "members"
        verbose_name = _("Members")
        table_actions = (_Invite,)
        row_actions = (_InviteAgain, _EditShare, _Remove)
