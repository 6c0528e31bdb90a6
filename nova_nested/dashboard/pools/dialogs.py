"""Creating, changing and deleting pools."""

from collections.abc import Iterable
from typing import Any

from django.utils.translation import gettext_lazy as _
from horizon import forms
from openstack_dashboard.api import glance, neutron, nova

from nova_nested.dashboard import choices, dialogs


def _optional(label: str, help_text: str) -> forms.IntegerField:
    return forms.IntegerField(label=label, min_value=1, required=False, help_text=help_text)


class _Settings(dialogs.Form):
    flavor_id = forms.ThemableChoiceField(label=_("Flavor"))
    image_id = forms.ThemableChoiceField(label=_("Image"))
    network_id = forms.ThemableChoiceField(label=_("Network"))
    size = forms.IntegerField(label=_("Hosts"), min_value=0, initial=1)
    min_size = _optional(_("Fewest Hosts"), _("With both bounds, the pool follows its use."))
    max_size = _optional(_("Most Hosts"), _("With both bounds, the pool follows its use."))
    root_volume_gb = _optional(_("Root Volume (GiB)"), _("Boot each host from a new volume."))
    key_name = forms.ThemableChoiceField(label=_("Key Pair"), required=False)
    heal = forms.BooleanField(
        label=_("Replace a host that stays silent. Its instances lose their local disks."),
        required=False,
    )
    renew_trust = forms.BooleanField(label=_("Boot hosts as me from now on"), required=False)

    def prepare(self) -> None:
        request = self.request
        images = glance.image_list_detailed(request, filters={"status": "active"})[0]
        offered = {
            "flavor_id": choices.of(nova.flavor_list(request)),
            "image_id": choices.of(e for e in images if e.disk_format not in ("aki", "ari")),
            "network_id": choices.of(
                neutron.network_list_for_tenant(request, request.user.project_id)
            ),
            "key_name": [("", _("None")), *((e.name, e.name) for e in nova.keypair_list(request))],
        }
        for name, options in offered.items():
            # One that is gone must not give way to the first, which would replace every host.
            present = getattr(self.subject, name, None)
            is_listed = not present or present in dict(options)
            self.fields[name].choices = options if is_listed else [(present, present), *options]

    def clean_key_name(self) -> str | None:
        return self.cleaned_data["key_name"] or None


class _New(_Settings):
    zone_id = choices.zone_field()
    name = forms.CharField(label=_("Name"), max_length=63)
    renew_trust = None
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

    form_class = _Settings
    page_title, submit_label = _("Edit Pool %(name)s"), _("Save")
    description = (
        _("Another flavor, image or network replaces the hosts one at a time."),
        _("A host that is no longer needed is drained, and then deleted with its own disk."),
    )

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
        return (each.name for each in self.client.hosts(pool_id=self.subject.id))

    def submit(self, data: dict[str, Any]) -> object:
        self.client.delete_pool(self.subject)
        return _("Deleting pool %s.") % self.subject.name
