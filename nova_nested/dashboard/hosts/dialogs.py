"""Delegating, changing, emptying and reclaiming hosts."""

import functools
from collections.abc import Iterable
from typing import Any

from django import http, shortcuts
from django.urls import reverse
from django.utils import cache
from django.utils.translation import gettext_lazy as _
from horizon import forms
from horizon.utils import http as http_utils
from openstack_dashboard.api import nova

from nova_nested.common import join_script
from nova_nested.dashboard import api, choices, dialogs
from nova_nested.dashboard.hosts import tables


class _New(dialogs.Form):
    zone_id = choices.zone_field()
    parent_id = forms.ThemableChoiceField(label=_("Machine"), required=False)
    name = forms.CharField(
        label=_("Name"),
        max_length=255,
        required=False,
        help_text=_(
            "An external machine needs a name. For an instance, the default is the instance's name."
        ),
    )
    wanted_attachment = choices.attachment_field()

    def prepare(self) -> None:
        """Choose the zone. On a zone's own button it is that one, perhaps another project's."""
        request, zone = self.request, self.subject
        if zone:
            del self.fields["zone_id"]
        else:
            self.fields["zone_id"].choices = choices.own_zones(request)
        is_foreign = bool(zone) and zone.project_id != request.user.project_id
        search = {"all_tenants": True, "project_id": zone.project_id} if is_foreign else {}
        taken = {each.parent_id for each in api.client(request).hosts(all_projects=is_foreign)}
        servers, _more = api.ask("Nova", lambda: nova.server_list(request, search))
        free = (e for e in servers if e.id not in taken and e.status in ("ACTIVE", "SHUTOFF"))
        self.fields["parent_id"].choices = [("", _("An external machine")), *choices.of(free)]

    def clean(self) -> dict[str, Any]:
        data: dict[str, Any] = super().clean()
        if not data.get("parent_id") and not data.get("name") and "name" not in self.errors:
            self.add_error("name", _("Give the external machine a name, or choose an instance."))
        return data


def _reserve(label: str) -> forms.IntegerField:
    return forms.IntegerField(label=label, min_value=0)


def _ratio(label: str) -> forms.FloatField:
    return forms.FloatField(label=label, min_value=0.1, max_value=100)


class _Settings(dialogs.EditForm):
    name = forms.CharField(label=_("Name"), max_length=255)
    reserved_vcpus = _reserve(_("Reserved vCPUs"))
    reserved_memory_mb = _reserve(_("Reserved Memory (MiB)"))
    reserved_disk_gb = _reserve(_("Reserved Disk (GiB)"))
    cpu_ratio = _ratio(_("CPU Allocation Ratio"))
    memory_ratio = _ratio(_("Memory Allocation Ratio"))
    disk_ratio = _ratio(_("Disk Allocation Ratio"))
    wanted_attachment = choices.attachment_field()
    disabled = forms.BooleanField(label=_("Take no new instances"), required=False)
    members_may_publish = forms.BooleanField(
        label=_("Let the zone's members publish ports"),
        help_text=_(
            "Their containers can then listen on this machine's own addresses, also below port "
            "1024. No security group applies there."
        ),
        required=False,
    )


class _Confirming(dialogs.Form):
    # The IDs of the instances that the dialog has listed.
    servers = forms.CharField(widget=forms.HiddenInput, required=False)


class _Reclaiming(_Confirming):
    force = forms.BooleanField(
        label=_(
            "Reclaim by force: the host is gone for good. Delete these instances and their data."
        ),
        required=False,
    )

    def prepare(self) -> None:
        if tables.is_connected(self.subject) or self.subject.status == "PENDING":
            del self.fields["force"]


class HostDialog(dialogs.Dialog):
    """A dialog about one host, which ends on that host's page."""

    index = "horizon:project:nested_hosts:index"

    def fetch(self) -> Any:
        return self.client.get_host(str(self.kwargs["host_id"]))

    def get_success_url(self) -> str:
        return str(reverse("horizon:project:nested_hosts:detail", args=[self.subject.id]))


def _join_command(request: Any, host: Any) -> http.HttpResponse:
    """The answer to the form itself, so that the token is in no session, cookie or URL."""
    template = "nested/_join.html" if http_utils.is_ajax(request) else "nested/join.html"
    download = join_script.download_of(host)
    shown = {
        "host": host,
        "command": join_script.command(download, host.join_token),
        "script": download and join_script.render(host.join_token, download),
        "hide": True,
    }
    response = shortcuts.render(request, template, shown)
    cache.add_never_cache_headers(response)
    return response


class Delegate(dialogs.Dialog):
    """A new host, in one of the project's zones."""

    index = HostDialog.index
    form_class = _New
    page_title = submit_label = _("Delegate Host")
    description = (
        _("Choose an instance of the zone's project, or any Linux machine that reaches the cloud."),
        _("You then get a command to run on it. You keep root, and it gets no cloud credential."),
    )

    def submit(self, data: dict[str, Any]) -> object:
        given = {name: value for name, value in data.items() if value}
        return _join_command(self.request, self.client.delegate_host(**given))


class DelegateTo(Delegate):
    """A new host, in the zone whose button was pressed."""

    page_title = _("Delegate a Host to %(name)s")

    def fetch(self) -> Any:
        return self.client.get_zone(str(self.kwargs["zone_id"]))

    def submit(self, data: dict[str, Any]) -> object:
        return super().submit(data | {"zone_id": self.subject.id})


class IssueToken(HostDialog):
    """A new join token."""

    page_title, submit_label = _("New Join Command for %(name)s"), _("Show the Command")
    description = (
        _("This withdraws any command that has not been used yet."),
        _(
            "The machine that runs the new command becomes this host, in place of any "
            "machine that has joined before."
        ),
    )

    def submit(self, data: dict[str, Any]) -> object:
        return _join_command(self.request, self.client.issue_token(self.subject))


class Edit(HostDialog):
    """A host's settings."""

    form_class = _Settings
    page_title, submit_label = _("Edit Host %(name)s"), _("Save")
    description = (
        _(
            "The host keeps the reserved amounts for its own use. Its capacity is the rest, "
            "times the ratio."
        ),
    )

    def submit(self, data: dict[str, Any]) -> object:
        return _("Changed host %s.") % self.client.update_host(self.subject, **data).name


class Enable(HostDialog):
    """Ending a drain."""

    page_title, submit_label = _("Enable Host %(name)s"), _("Enable Host")
    description = (_("The host takes new instances again, and a drain that is under way ends."),)

    def submit(self, data: dict[str, Any]) -> object:
        return _("Enabled host %s.") % self.client.update_host(self.subject, disabled=False).name


class Drain(HostDialog):
    """Moving a host's servers away."""

    page_title, submit_label = _("Drain Host %(name)s"), _("Drain Host")
    description = (
        _("This disables the host, and moves its instances to the zone's other hosts."),
        _("After an instance with a health check, the drain goes on once that one is healthy."),
        _("Disks move with their instances. Any that are listed here are stopped for their move."),
    )

    @functools.cached_property
    def plan(self) -> list[dict[str, Any]]:
        return self.client.drain_plan(self.subject)

    def affected(self) -> Iterable[str]:
        for each in self.plan:
            pin = (
                _("It is pinned, but a drain that you start ignores pins.")
                if each.get("is_pinned")
                else ""
            )
            if each["stop_reason"] or pin:
                yield f"{each['name']}: {each['stop_reason'] or _('It is not stopped.')} {pin}"

    def obstacles(self) -> Iterable[str]:
        for each in self.plan:
            if each.get("obstacle"):
                yield _("Cannot move %(name)s: %(obstacle)s") % each
            elif each.get("is_checked") is False:
                yield _("Not checked %(name)s: The scheduler did not answer in time.") % each

    def submit(self, data: dict[str, Any]) -> object:
        return _("Draining host %s.") % self.client.drain_host(self.subject).name


class _Destroying(HostDialog):
    form_class = _Confirming
    destroys = True

    @functools.cached_property
    def children(self) -> list[Any]:
        return list(self.client.children(self.subject))

    def affected(self) -> Iterable[str]:
        return (_("%(name)s, of project %(project_id)s") % e.to_dict() for e in self.children)

    def confirmed(self) -> dict[str, Any]:
        return {"servers": " ".join(each.id for each in self.children)}


class Evacuate(_Destroying):
    """Rebuilding a lost host's servers."""

    page_title, submit_label = _("Evacuate Host %(name)s"), _("Evacuate Host")
    description = (
        _(
            "This rebuilds the host's instances from their images, on the zone's other hosts. All "
            "that is on their local disks is lost. They keep their volumes, ports and IDs."
        ),
        _(
            "If the host is an instance, the cloud stops it first. Switch an external "
            "machine off yourself."
        ),
    )

    def submit(self, data: dict[str, Any]) -> object:
        host = self.client.evacuate_host(self.subject, servers=data["servers"].split())
        return _("Evacuating host %s.") % host.name


class Reclaim(_Destroying):
    """Taking a host back."""

    form_class = _Reclaiming
    page_title, submit_label = _("Reclaim Host %(name)s"), _("Reclaim Host")

    def describe(self) -> Iterable[str]:
        yield _("This takes the host out of the cloud. Its agent removes its key and its images.")
        if self.subject.pool_id:
            yield _("The machine is deleted, since a pool has made it.")
        else:
            yield _("The machine stays yours.")
        if self.children and tables.is_connected(self.subject):
            yield _("It still has these instances. Drain the host first, or delete them.")
        elif self.children:
            yield _(
                "It is not connected, and still has these instances. To keep them, bring the host "
                "back and drain it, or evacuate it, which loses their local disks."
            )

    def get_success_url(self) -> str:
        return str(reverse(self.index))

    def submit(self, data: dict[str, Any]) -> object:
        force = data.get("force", False)
        confirmed = data["servers"].split() if force else None
        self.client.reclaim_host(self.subject, force=force, servers=confirmed)
        return _("Reclaiming host %s.") % self.subject.name
