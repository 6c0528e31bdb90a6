"""What the dialogs offer to choose from."""

from collections.abc import Iterable
from typing import Any

from django.utils.translation import gettext_lazy as _
from horizon import forms
from openstack_dashboard.api import glance, neutron, nova

from nova_nested.common import names
from nova_nested.dashboard import api

Choices = list[tuple[str, str]]


def of(items: Iterable[Any]) -> Choices:
    return sorted(((each.id, each.name or each.id) for each in items), key=lambda each: each[1])


def own_zones(request: Any) -> Choices:
    zones = api.client(request).zones()
    return of(
        z for z in zones if z.project_id == request.user.project_id and z.status != "DELETING"
    )


def own_servers(request: Any) -> Choices:
    return of(e for e in api.client(request).servers() if e.project_id == request.user.project_id)


def flavors(request: Any) -> Choices:
    return of(api.ask("Nova", lambda: nova.flavor_list(request)))


def images(request: Any) -> Choices:
    active = {"status": "active"}
    found = api.ask("Glance", lambda: glance.image_list_detailed(request, filters=active)[0])
    return of(each for each in found if each.disk_format not in ("aki", "ari"))


def networks(request: Any, project_id: str) -> Choices:
    return of(api.ask("Neutron", lambda: neutron.network_list_for_tenant(request, project_id)))


def key_pairs(request: Any) -> Choices:
    return [(e.name, e.name) for e in api.ask("Nova", lambda: nova.keypair_list(request))]


def needed_field(label: str, when_none: str) -> forms.ThemableChoiceField:
    """The dialog shows `when_none`, in place of its form, if there is nothing to choose."""
    return forms.ThemableChoiceField(label=label, error_messages={"required": when_none})


def zone_field() -> forms.ThemableChoiceField:
    return needed_field(_("Zone"), _("This project has no zone. Create one first."))


def attachment_field() -> forms.ThemableChoiceField:
    return forms.ThemableChoiceField(
        label=_("Network Attachment"),
        choices=[("auto", _("Automatic")), *((each, each) for each in names.ATTACHMENTS)],
        initial="auto",
        help_text=_("How the host's instances get onto their networks."),
    )
