"""Reading and writing the records of many compute services at once.

Nova makes an object of each service that it lists, and takes each heartbeat as a call to a
conductor. Here each is one statement for a cell.
"""

import collections
from typing import Any

import nova.conf
import sqlalchemy as sa
import webob.exc
from nova import context as nova_context
from nova import objects, servicegroup
from nova.api.openstack import wsgi
from nova.db.api import api as api_db
from nova.db.api import models as api_models
from nova.db.main import api as db
from nova.db.main import models
from nova.policies import services as policies
from oslo_utils import timeutils

from nova_nested.common import names
from nova_nested.middleware.exchange import Exchange, answer

CONF = nova.conf.CONF

_COMPUTE = "nova-compute"
_COLUMNS = (
    *("uuid", "host", "topic", "disabled", "disabled_reason", "forced_down"),
    *("last_seen_up", "created_at", "updated_at"),
)


def list_services(exchange: Exchange) -> Any:
    """List one binary's services as Nova does, but of compute services only delegated hosts'."""
    if not exchange.context.can(policies.BASE_POLICY_NAME % "list", {}, fatal=False):
        return None
    binary = exchange.request.GET.get("binary", _COMPUTE)
    wanted = [models.Service.binary == binary]
    wanted += [models.Service.host.startswith(names.service_name(""))] * (binary == _COMPUTE)
    cells = read(exchange.context.elevated(), _COLUMNS, *wanted)
    if any(map(nova_context.is_cell_failure_sentinel, cells)):
        return wsgi.Fault(webob.exc.HTTPServiceUnavailable(explanation="A cell is down."))
    group = servicegroup.API()
    services = [_view(group, row._asdict()) for rows in cells for row in rows]
    return answer(services=services, default_zone=CONF.default_availability_zone)


def record_heartbeats(exchange: Exchange) -> Any:
    """Answers with the hosts that it has recorded. The worker sends the others' the usual way."""
    if not exchange.context.can(policies.BASE_POLICY_NAME % "update", {}, fatal=False):
        return None
    asked, admin, recorded = exchange.document.get("hosts"), exchange.context.elevated(), []
    if not isinstance(asked, list) or CONF.servicegroup_driver != "db":
        return answer(hosts=[])
    hosts = [each for each in asked if isinstance(each, str) and names.host_id_of(each)]
    for cell_uuid, its_hosts in _by_cell(admin, hosts).items():
        cell = objects.CellMapping.get_by_uuid(admin, cell_uuid)
        with nova_context.target_cell(admin, cell) as in_cell:
            _mark_seen(in_cell, its_hosts)
        recorded += its_hosts
    return answer(hosts=recorded)


def read(admin: Any, columns: tuple[str, ...], *conditions: Any) -> list[Any]:
    """Read each cell's services, or Nova's sign that the cell has failed."""
    query = sa.select(*(getattr(models.Service, each) for each in columns))
    query = query.where(models.Service.deleted == 0, *conditions)
    return list(nova_context.scatter_gather_all_cells(admin, _rows, query).values())


@db.pick_context_manager_reader
def _rows(context: Any, query: Any) -> Any:
    return context.session.execute(query).all()


@api_db.context_manager.reader
def _by_cell(context: Any, hosts: list[str]) -> dict[str, list[str]]:
    host, cell = api_models.HostMapping, api_models.CellMapping
    query = sa.select(cell.uuid, host.host).where(cell.id == host.cell_id, host.host.in_(hosts))
    found = collections.defaultdict(list)
    for cell_uuid, name in context.session.execute(query):
        found[cell_uuid].append(name)
    return found


@db.pick_context_manager_writer
def _mark_seen(context: Any, hosts: list[str]) -> None:
    """Note heartbeats. The count stays, since Nova takes a usual one only if that raises it."""
    table = models.Service.__table__
    own = (table.c.deleted == 0, table.c.binary == _COMPUTE, table.c.host.in_(hosts))
    context.session.execute(table.update().where(*own).values(last_seen_up=timeutils.utcnow()))


def _view(group: Any, service: dict[str, Any]) -> dict[str, Any]:
    updated_at = group.get_updated_time(service)
    return {
        "id": service["uuid"],
        "status": "disabled" if service["disabled"] else "enabled",
        "state": "up" if group.service_is_up(service) else "down",
        "updated_at": updated_at and updated_at.isoformat(),
        "forced_down": bool(service["forced_down"]),
        **{name: service[name] for name in ("host", "disabled_reason")},
    }
