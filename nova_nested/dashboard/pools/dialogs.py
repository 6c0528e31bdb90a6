"""Creating, changing and deleting pools."""

from collections.abc import Iterable
from typing import Any

from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from horizon import forms
from openstack_dashboard.api import neutron, nova

from nova_nested.dashboard import api, choices, dialogs


def _optional(label: str, help_text: str, least: int = 1) -> forms.IntegerField:
    return forms.IntegerField(label=label, min_value=least, required=False, help_text=help_text)


class _Settings(dialogs.Form):
    flavor_id = choices.needed_field(
        _("Flavor"), _("This project has no flavor. Ask the operator for one.")
    )
    image_id = choices.needed_field(_("Image"), _("This project has no image. Create one first."))
    network_id = choices.needed_field(
        _("Network"), _("This project has no network. Create one first.")
    )
    size = forms.IntegerField(label=_("Wanted Hosts"), min_value=0, initial=1)
    min_size = _optional(
        _("Fewest Hosts"),
        _("With both a minimum and a maximum, the pool's size follows demand."),
        0,
    )
    max_size = _optional(
        _("Most Hosts"), _("With both a minimum and a maximum, the pool's size follows demand.")
    )
    headroom = _optional(_("Headroom"), _("How many hosts' worth of room to keep free."), 0)
    idle_minutes = _optional(
        _("Idle Minutes"), _("A host that has been empty for this long is removed."), 0
    )
    consolidate = forms.ThemableChoiceField(
        label=_("Moves to Save a Host"),
        initial="live",
        choices=(
            ("live", _("Only those that stop no instance")),
            ("cold", _("Also those that stop and start an instance")),
            ("never", _("None")),
        ),
    )
    root_volume_gb = _optional(_("Root Volume (GiB)"), _("Boot each host from a new volume."))
    key_name = forms.ThemableChoiceField(label=_("Key Pair"), required=False)
    availability_zone = forms.ThemableChoiceField(label=_("Availability Zone"), required=False)
    security_groups = forms.MultipleChoiceField(
        label=_("Security Groups"),
        required=False,
        help_text=_("If you choose none, the default security group applies."),
    )
    heal = forms.BooleanField(
        label=_("Replace a host that stays silent. Its instances lose their local disks."),
        required=False,
    )

    def prepare(self) -> None:
        request = self.request
        project_id = (self.subject or request.user).project_id
        places = api.ask("Nova", lambda: nova.availability_zone_list(request))
        groups = api.ask(
            "Neutron", lambda: neutron.security_group_list(request, tenant_id=project_id)
        )
        # Horizon 25 has these from novaclient, and Horizon 27 from the SDK.
        zones = [getattr(each, "zoneName", None) or each.name for each in places]
        offered = {
            "availability_zone": [("", _("Any")), *((each, each) for each in zones)],
            "security_groups": choices.of(groups),
            "flavor_id": choices.flavors(request),
            "image_id": choices.images(request),
            "network_id": choices.networks(request, project_id),
            "key_name": [("", _("None")), *choices.key_pairs(request)],
        }
        for name, options in offered.items():
            # One that is gone must not give way to the first, which would replace every host.
            value = getattr(self.subject, name, None) or []
            present = value if isinstance(value, list) else [value]
            gone = [(each, each) for each in present if each not in dict(options)]
            self.fields[name].choices = [*gone, *options]

    def clean_availability_zone(self) -> str | None:
        return self.cleaned_data["availability_zone"] or None

    def clean_key_name(self) -> str | None:
        return self.cleaned_data["key_name"] or None


class _Change(_Settings, dialogs.EditForm):
    renew_trust = forms.BooleanField(label=_("Boot hosts as me from now on"), required=False)


class _New(_Settings):
    zone_id = choices.zone_field()
    name = forms.CharField(label=_("Name"), max_length=63)
    field_order = ("name", "zone_id")

    def prepare(self) -> None:
        super().prepare()
        self.fields["zone_id"].choices = choices.own_zones(self.request)


class _Dialog(dialogs.Dialog):
    index = "horizon:project:nested_pools:index"

    def fetch(self) -> Any:
        pool_id = self.kwargs.get("pool_id")
        return pool_id and self.client.get_pool(str(pool_id))


class Create(_Dialog):
    """A new pool."""

    form_class = _New
    page_title = submit_label = _("Create Pool")
    description = (
        _("A pool boots instances as you, joins them to a zone as hosts, and holds their number."),
        _("The image must run its user data, and the network must reach the cloud's gateway."),
    )

    def submit(self, data: dict[str, Any]) -> object:
        return _("Created pool %s.") % self.client.create_pool(**data).name


class Edit(_Dialog):
    """A pool's settings."""

    form_class = _Change
    page_title, submit_label = _("Edit Pool %(name)s"), _("Save")
    description = (
        _("Another flavor, image or network replaces the hosts one at a time."),
        _("A host that is no longer needed is drained, and then deleted with its own disk."),
    )

    def get_success_url(self) -> str:
        return str(reverse("horizon:project:nested_pools:detail", args=[self.subject.id]))

    def submit(self, data: dict[str, Any]) -> object:
        return _("Changed pool %s.") % self.client.update_pool(self.subject, **data).name


class Delete(_Dialog):
    """Deleting a pool."""

    page_title, submit_label, destroys = _("Delete Pool %(name)s"), _("Delete Pool"), True
    description = (
        _("This deletes the instances that are the pool's hosts, with their disks."),
        _("A pool whose hosts still carry instances is refused."),
    )

    def affected(self) -> Iterable[str]:
        is_foreign = self.subject.project_id != self.request.user.project_id
        hosts = self.client.hosts(pool_id=self.subject.id, all_projects=is_foreign)
        return (each.name for each in hosts)

    def submit(self, data: dict[str, Any]) -> object:
        self.client.delete_pool(self.subject)
        return _("Deleting pool %s.") % self.subject.name
