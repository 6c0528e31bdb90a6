"""Every route. A handler's annotations name its `query`, its `body` and its answer."""

import dataclasses
import functools
import typing
from collections.abc import Callable
from typing import Any

from nova_nested.api.handlers import (
    backup,
    backup_schedule,
    declared,
    event,
    flavor,
    host,
    member,
    metrics,
    move,
    pool,
    quota,
    rebalance,
    server,
    stream,
    update,
    upgrade,
    version,
    zone,
)


@dataclasses.dataclass(frozen=True)
class Route:
    """A method and a path, with their handler."""

    method: str
    path: str
    handler: Callable[..., object]
    status: int = 200
    # The microversion that added it.
    since: str = "1.0"

    @property
    def changes_records(self) -> bool:
        return self.method != "GET" and self.handler not in stream.HANDLERS

    @functools.cached_property
    def types(self) -> dict[str, Any]:
        return typing.get_type_hints(self.handler, include_extras=True)


DISCOVERY = (
    Route("GET", "/", version.list_versions),
    Route("GET", "/v1", version.list_versions),
)
OPENAPI_PATH = "/openapi.json"
METRICS_PATH = "/v1/metrics"

ROUTES = (
    Route("GET", "/v1/zones", zone.list_zones),
    Route("POST", "/v1/zones", zone.create_zone, 201),
    Route("GET", "/v1/zones/{zone_id}", zone.show_zone),
    Route("PATCH", "/v1/zones/{zone_id}", zone.update_zone),
    Route("DELETE", "/v1/zones/{zone_id}", zone.delete_zone, 202),
    Route("GET", "/v1/zones/{zone_id}/events", event.list_zone_events, since="1.5"),
    Route("GET", "/v1/zones/{zone_id}/flavors", flavor.list_zone_flavors, since="1.5"),
    Route("POST", "/v1/zones/{zone_id}/upgrade", upgrade.upgrade_zone, 202, since="1.7"),
    Route("GET", "/v1/zones/{zone_id}/rebalance-plan", rebalance.plan_rebalance, since="1.7"),
    Route("GET", "/v1/zones/{zone_id}/rebalance", rebalance.show_rebalance, since="1.7"),
    Route("POST", "/v1/zones/{zone_id}/rebalance", rebalance.start_rebalance, 202, since="1.7"),
    Route("DELETE", "/v1/zones/{zone_id}/rebalance", rebalance.cancel_rebalance, 202, since="1.7"),
    Route("GET", "/v1/zones/{zone_id}/members", member.list_members),
    Route("POST", "/v1/zones/{zone_id}/members", member.invite_member, 201),
    Route("GET", "/v1/zones/{zone_id}/members/{project_id}", member.show_member, since="1.7"),
    Route("PATCH", "/v1/zones/{zone_id}/members/{project_id}", member.update_member),
    Route("DELETE", "/v1/zones/{zone_id}/members/{project_id}", member.remove_member, 204),
    Route("GET", "/v1/hosts", host.list_hosts),
    Route("POST", "/v1/hosts", host.delegate_host, 201),
    Route("GET", "/v1/hosts/{host_id}", host.show_host),
    Route("PATCH", "/v1/hosts/{host_id}", host.update_host),
    Route("DELETE", "/v1/hosts/{host_id}", host.reclaim_host, 202),
    Route("GET", "/v1/hosts/{host_id}/events", event.list_host_events, since="1.5"),
    Route("GET", "/v1/hosts/{host_id}/flavors", flavor.list_host_flavors, since="1.5"),
    Route("GET", "/v1/hosts/{host_id}/servers", host.list_children),
    Route("POST", "/v1/hosts/{host_id}/token", host.issue_token, 201),
    Route("GET", "/v1/hosts/{host_id}/drain", host.plan_drain, since="1.3"),
    Route("POST", "/v1/hosts/{host_id}/drain", host.drain_host, 202),
    Route("POST", "/v1/hosts/{host_id}/evacuate", host.evacuate_host, 202),
    Route("POST", "/v1/hosts/{host_id}/upgrade", upgrade.upgrade_host, 202, since="1.7"),
    Route("GET", "/v1/servers/{server_id}/move", move.show_move, since="1.7"),
    Route("POST", "/v1/servers/{server_id}/move", move.start_move, 202, since="1.7"),
    Route("GET", "/v1/pools", pool.list_pools),
    Route("POST", "/v1/pools", pool.create_pool, 201),
    Route("GET", "/v1/pools/{pool_id}", pool.show_pool),
    Route("PATCH", "/v1/pools/{pool_id}", pool.update_pool),
    Route("DELETE", "/v1/pools/{pool_id}", pool.delete_pool, 202),
    Route("GET", "/v1/backup-schedules", backup_schedule.list_schedules, since="1.7"),
    Route("POST", "/v1/backup-schedules", backup_schedule.create_schedule, 201, since="1.7"),
    Route("GET", "/v1/backup-schedules/{schedule_id}", backup_schedule.show_schedule, since="1.7"),
    Route(
        "DELETE",
        "/v1/backup-schedules/{schedule_id}",
        backup_schedule.delete_schedule,
        202,
        since="1.7",
    ),
    Route("GET", "/v1/backups", backup.list_backups, since="1.7"),
    Route("POST", "/v1/backups", backup.create_backup, 202, since="1.7"),
    Route("GET", "/v1/backups/{backup_id}", backup.show_backup, since="1.7"),
    Route("DELETE", "/v1/backups/{backup_id}", backup.delete_backup, 202, since="1.7"),
    Route("POST", "/v1/restores", backup.create_restore, 202, since="1.7"),
    Route("GET", "/v1/restores/{restore_id}", backup.show_restore, since="1.7"),
    Route("GET", "/v1/quotas/{project_id}", quota.show_quota),
    Route("PATCH", "/v1/quotas/{project_id}", quota.update_quota),
    Route("GET", METRICS_PATH, metrics.show_metrics, since="1.5"),
    Route("GET", "/v1/servers", server.list_servers, since="1.5"),
    Route("GET", "/v1/servers/{server_id}", update.show_server, since="1.7"),
    Route("POST", "/v1/servers/{server_id}/updates", update.update_server, 202, since="1.7"),
    Route("GET", "/v1/servers/{server_id}/updates/{update_id}", update.show_update, since="1.7"),
    Route("POST", "/v1/servers/{server_id}/exec", stream.open_exec, 201, since="1.1"),
    Route("POST", "/v1/servers/{server_id}/logs", stream.open_logs, 201, since="1.7"),
    Route("POST", "/v1/servers/{server_id}/files", stream.open_files, 201, since="1.7"),
    Route("GET", "/v1/declared/zones/{zone_id}", declared.select_zone, since="1.7"),
    Route("DELETE", "/v1/declared/zones/{zone_id}", declared.remove_zone, 204, since="1.7"),
    Route(
        "GET",
        "/v1/declared/zones/{zone_id}/members/{project_id}",
        declared.select_member,
        since="1.7",
    ),
    Route("POST", "/v1/declared/hosts", declared.declare_host, 201, since="1.7"),
    Route("GET", "/v1/declared/hosts/{host_id}", declared.select_host, since="1.7"),
    Route("DELETE", "/v1/declared/hosts/{host_id}", declared.remove_host, 204, since="1.7"),
    Route(
        "POST",
        "/v1/declared/hosts/{host_id}/join-script",
        declared.issue_join_script,
        201,
        since="1.7",
    ),
    Route("POST", "/v1/declared/hosts/{host_id}/wait", declared.await_host, 204, since="1.7"),
    Route("GET", "/v1/declared/pools/{pool_id}", declared.select_pool, since="1.7"),
    Route("DELETE", "/v1/declared/pools/{pool_id}", declared.remove_pool, 204, since="1.7"),
    Route("POST", "/v1/declared/pools/{pool_id}/wait", declared.await_pool, 204, since="1.7"),
)
