"""The list of pools."""

from typing import Any

from django.utils.translation import gettext_lazy as _
from horizon import tables

from nova_nested.dashboard import api, dialogs, listing
from nova_nested.dashboard.hosts.tables import ZoneColumn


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


class _Row(listing.Row):
    def fetch(self, request: Any, item_id: str) -> Any:
        return api.client(request).get_pool(item_id)


def _size(pool: Any) -> str:
    following = _("%(size)s, between %(min_size)s and %(max_size)s")
    return str(following % pool.to_dict() if pool.max_size else pool.size)


class _Pools(listing.Table):
    name_column = listing.NameColumn("name", verbose_name=_("Name"))
    zone = ZoneColumn("zone_id", verbose_name=_("Zone"), link=True)
    size = tables.Column(_size, verbose_name=_("Hosts"))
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
        row_class = _Row
        status_columns = ("status",)
        table_actions = (_Create,)
        row_actions = (_Edit, _Delete)
        multi_select = False


class Index(tables.DataTableView):
    """The project's pools."""

    table_class = _Pools
    page_title = _("Pools")

    def get_data(self) -> Any:
        return self.get_table().load(lambda client: client.pools)
