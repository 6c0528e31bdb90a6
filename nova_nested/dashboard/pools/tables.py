"""The table of pools."""

from typing import Any

from django.utils.translation import gettext_lazy as _
from horizon import tables

from nova_nested.dashboard import api, dialogs, listing
from nova_nested.dashboard.templatetags import nested


class _Create(dialogs.Button):
    name = "create"
    verbose_name = _("Create Pool")
    url = "horizon:project:nested_pools:create"
    policy_rules = api.rules("pool:create")
    icon = "plus"


class _Edit(dialogs.Button):
    name = "edit"
    verbose_name = _("Edit Pool")
    url = "horizon:project:nested_pools:edit"
    policy_rules = api.rules("pool:update")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(datum.status != "DELETING")


class _Delete(dialogs.DangerButton):
    name = "delete"
    verbose_name = _("Delete Pool")
    url = "horizon:project:nested_pools:delete"
    policy_rules = api.rules("pool:delete")

    def allowed(self, request: Any, datum: Any) -> bool:
        return bool(datum.status != "DELETING")


def _hosts(pool: Any) -> str:
    return str(_("%(host_count)s, with %(ready_count)s ready") % pool.to_dict())


class Pools(listing.Table):
    """The project's pools."""

    name_column = listing.TextColumn(
        "name", verbose_name=_("Name"), link="horizon:project:nested_pools:detail"
    )
    zone = listing.ZoneColumn()
    hosts = tables.Column(_hosts, verbose_name=_("Hosts"))
    wanted = tables.Column(nested.wanted_size, verbose_name=_("Wanted"))
    heal = tables.Column(lambda pool: _("Yes") if pool.heal else _("No"), verbose_name=_("Heals"))
    status = listing.status_column()
    why = listing.why_column()

    when_empty = _(
        "This project has no pool. Press Create Pool to have instances booted and joined to a zone "
        "for you."
    )

    class Meta:
        name = "pools"
        verbose_name = _("Pools")
        table_actions = (_Create,)
        row_actions = (_Edit, _Delete)
