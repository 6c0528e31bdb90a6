"""The tables. A change here needs a migration."""

import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import mysql


class UtcTime(sa.TypeDecorator[datetime.datetime]):
    """A time that is stored in UTC, and read with its zone."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime.datetime | None, dialect: sa.Dialect) -> Any:
        return value and value.astimezone(datetime.UTC).replace(tzinfo=None)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> datetime.datetime | None:
        return value.replace(tzinfo=datetime.UTC) if value else None


class Structure(sa.TypeDecorator[Any]):
    """Records as JSON text."""

    impl: Any = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else msgspec.json.decode(value)


class LongStructure(Structure):
    """Records that may exceed the 64 KiB of MySQL's TEXT."""

    impl = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb")
    cache_ok = True


def _required(name: str, kind: Any, *constraints: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *constraints, nullable=False)


metadata = sa.MetaData()

zones = sa.Table(
    "zones",
    metadata,
    sa.Column("id", sa.String(36), primary_key=True),
    _required("project_id", sa.String(64)),
    _required("name", sa.String(63)),
    _required("availability_zone", sa.String(72)),
    _required("created_at", UtcTime),
    _required("updated_at", UtcTime),
    _required("description", sa.String(255)),
    _required("packing", sa.String(16)),
    _required("prepaid", sa.Boolean),
    _required("networks", Structure),
    _required("public", sa.Boolean),
    _required("trusted", sa.Boolean),
    _required("orphaned", sa.Boolean),
    _required("deleting", sa.Boolean),
    _required("status", sa.String(16)),
    _required("conditions", Structure),
    sa.Column("cpu_model", sa.String(48)),
    sa.Column("aggregate_uuid", sa.String(36)),
    sa.Column("growth", sa.String(16)),
    sa.Column("heal", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.UniqueConstraint("project_id", "name", name="uniq_zones0project_id0name"),
    sa.UniqueConstraint("availability_zone", name="uniq_zones0availability_zone"),
)

hosts = sa.Table(
    "hosts",
    metadata,
    sa.Column("id", sa.String(36), primary_key=True),
    _required("zone_id", sa.String(36), sa.ForeignKey("zones.id", name="fk_hosts_zone_id")),
    _required("project_id", sa.String(64)),
    _required("name", sa.String(255)),
    _required("created_at", UtcTime),
    _required("updated_at", UtcTime),
    _required("phase", sa.String(16)),
    _required("revision", sa.Integer),
    sa.Column("parent_id", sa.String(36)),
    sa.Column("parent", Structure),
    _required("depth", sa.Integer),
    _required("reserved_vcpus", sa.Integer),
    _required("reserved_memory_mb", sa.Integer),
    _required("reserved_disk_gb", sa.Integer),
    _required("cpu_ratio", sa.Double),
    _required("memory_ratio", sa.Double),
    _required("disk_ratio", sa.Double),
    _required("wanted_attachment", sa.String(32)),
    sa.Column("networking", Structure),
    _required("disabled", sa.Boolean),
    sa.Column("emptying", Structure),
    sa.Column("healing", Structure),
    sa.Column("disposable", Structure),
    _required("fenced", sa.Boolean),
    sa.Column("approved_key", sa.String(64)),
    sa.Column("pool_id", sa.String(36)),
    sa.Column("template", sa.String(400)),
    _required("surplus", sa.Boolean),
    sa.Column("key_fingerprint", sa.String(64)),
    sa.Column("worker_id", sa.String(36)),
    _required("epoch", sa.Integer),
    _required("contested", sa.Boolean),
    _required("connected", sa.Boolean),
    sa.Column("facts", Structure),
    sa.Column("leftovers", Structure),
    sa.Column("problem", sa.String(255)),
    sa.Column("trust_digest", sa.String(64)),
    _required("offences", sa.Integer),
    sa.Column("offending_since", UtcTime),
    sa.Column("quarantine", sa.String(255)),
    sa.Column("clone_seen_at", UtcTime),
    _required("status", sa.String(16)),
    _required("conditions", Structure),
    sa.Column("upgrade", Structure),
    sa.Column("peers", Structure),
    sa.Column("stalls", Structure),
    sa.Column("standby", Structure),
    sa.Column("dormant", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("waiting", sa.Integer, nullable=False, server_default="0"),
    sa.Column("members_may_publish", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.UniqueConstraint("project_id", "name", name="uniq_hosts0project_id0name"),
    sa.UniqueConstraint("parent_id", name="uniq_hosts0parent_id"),
    sa.Index("ix_hosts_zone_id", "zone_id"),
    sa.Index("ix_hosts_worker_id", "worker_id"),
)

# A host has one token at most: issuing another withdraws it.
join_tokens = sa.Table(
    "join_tokens",
    metadata,
    sa.Column(
        "host_id",
        sa.String(36),
        sa.ForeignKey("hosts.id", name="fk_join_tokens_host_id"),
        primary_key=True,
    ),
    _required("digest", sa.String(64)),
    _required("expires_at", UtcTime),
    sa.Column("redeemed_by", sa.String(64)),
    _required("spent", sa.Boolean),
)

port_bindings = sa.Table(
    "plugs",
    metadata,
    sa.Column("port_id", sa.String(36), primary_key=True),
    _required("host_id", sa.String(36)),
    _required("server_id", sa.String(36)),
    _required("port", Structure),
    _required("device_owner", sa.String(255)),
    _required("preserve", sa.Boolean),
    sa.Column("uplink_id", sa.String(36)),
    sa.Column("trunk_id", sa.String(36)),
    sa.Column("vlan", sa.Integer),
    _required("carriers", Structure),
    _required("paired", Structure),
    sa.Column("in_transit_since", UtcTime),
    _required("revision", sa.Integer),
    sa.Column("other", Structure),
    sa.Column("tunnel_host", sa.String(255)),
    sa.Column("tap", Structure),
    sa.Column("tunnel_home", sa.String(255)),
    sa.UniqueConstraint("host_id", "vlan", name="uniq_plugs0host_id0vlan"),
    sa.Index("ix_plugs_server_id", "server_id"),
    sa.Index("ix_plugs_uplink_id", "uplink_id"),
    sa.Index("ix_plugs_tunnel_host", "tunnel_host"),
)

tunnel_services = sa.Table(
    "tunnel_services",
    metadata,
    sa.Column("host", sa.String(255), primary_key=True),
    _required("expires_at", UtcTime),
    sa.Column("healthy_since", UtcTime),
    sa.Column("problem", sa.String(255)),
)

# Written before an export starts, and deleted only once it is known to be over.
volume_exports = sa.Table(
    "volume_exports",
    metadata,
    sa.Column("volume_id", sa.String(36), primary_key=True),
    sa.Column("host_id", sa.String(36), primary_key=True),
    _required("server_id", sa.String(36)),
    _required("worker_id", sa.String(36)),
    _required("secret", sa.String(64)),
    sa.Column("clients", Structure),
    sa.Index("ix_volume_exports_host_id", "host_id"),
    sa.Index("ix_volume_exports_worker_id", "worker_id"),
)

pending_deletes = sa.Table(
    "debts",
    metadata,
    sa.Column("host_id", sa.String(36), primary_key=True),
    sa.Column("server_id", sa.String(36), primary_key=True),
)

# The latest move of each server that a zone's owner has asked for.
server_moves = sa.Table(
    "server_moves",
    metadata,
    sa.Column("server_id", sa.String(36), primary_key=True),
    _required("zone_id", sa.String(36)),
    _required("source_id", sa.String(36)),
    sa.Column("target_id", sa.String(36)),
    _required("created_at", UtcTime),
    _required("after_migration", sa.Integer),
    _required("tries", sa.Integer),
    _required("state", sa.String(16)),
    _required("message", sa.Text),
    sa.Column("by_rebalance", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("may_stop", sa.Boolean, nullable=False, server_default=sa.true()),
)

rebalances = sa.Table(
    "rebalances",
    metadata,
    sa.Column("zone_id", sa.String(36), primary_key=True),
    _required("id", sa.String(36)),
    _required("created_at", UtcTime),
    _required("packing", sa.String(16)),
    _required("may_stop", sa.Boolean),
    _required("steps", LongStructure),
    _required("state", sa.String(16)),
    _required("message", sa.Text),
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", sa.String(36), primary_key=True),
    _required("expires_at", UtcTime),
    # Since when its gateway has been up, if it is.
    sa.Column("gateway_since", UtcTime),
    # The HOST:PORT at which that gateway takes streams from the others.
    sa.Column("peer_address", sa.String(300)),
)

quotas = sa.Table(
    "quotas",
    metadata,
    sa.Column("project_id", sa.String(64), primary_key=True),
    # Only what differs from the configuration.
    _required("overrides", Structure),
)

members = sa.Table(
    "members",
    metadata,
    sa.Column("zone_id", sa.String(36), primary_key=True),
    sa.Column("project_id", sa.String(64), primary_key=True),
    _required("status", sa.String(16)),
    sa.Column("max_servers", sa.Integer),
    sa.Column("max_vcpus", sa.Integer),
    sa.Column("max_memory_mb", sa.Integer),
    sa.Index("ix_members_project_id", "project_id"),
)

# Servers that count against a share, and that Nova may not show on their host yet.
arrivals = sa.Table(
    "arrivals",
    metadata,
    sa.Column("zone_id", sa.String(36), primary_key=True),
    sa.Column("project_id", sa.String(64), primary_key=True),
    sa.Column("server_id", sa.String(36), primary_key=True),
    _required("vcpus", sa.Integer),
    _required("memory_mb", sa.Integer),
)

pools = sa.Table(
    "pools",
    metadata,
    sa.Column("id", sa.String(36), primary_key=True),
    _required("zone_id", sa.String(36)),
    _required("project_id", sa.String(64)),
    _required("name", sa.String(63)),
    _required("created_at", UtcTime),
    _required("updated_at", UtcTime),
    _required("trust_id", sa.String(64)),
    _required("flavor_id", sa.String(255)),
    _required("image_id", sa.String(36)),
    _required("network_id", sa.String(36)),
    sa.Column("availability_zone", sa.String(255)),
    sa.Column("key_name", sa.String(255)),
    _required("security_groups", Structure),
    _required("wanted_attachment", sa.String(32)),
    _required("size", sa.Integer),
    sa.Column("min_size", sa.Integer),
    sa.Column("max_size", sa.Integer),
    _required("heal", sa.Boolean),
    _required("deleting", sa.Boolean),
    _required("failures", sa.Integer),
    sa.Column("failure", sa.Text),
    sa.Column("retry_at", UtcTime),
    _required("status", sa.String(16)),
    _required("conditions", Structure),
    sa.Column("root_volume_gb", sa.Integer),
    sa.Column("headroom", sa.Integer),
    sa.Column("idle_minutes", sa.Integer),
    sa.Column("consolidate", sa.String(8), nullable=False, server_default="live"),
    sa.Column("promise", Structure),
    sa.Column("failure_kind", sa.String(16)),
    sa.UniqueConstraint("project_id", "name", name="uniq_pools0project_id0name"),
)

backup_schedules = sa.Table(
    "backup_schedules",
    metadata,
    sa.Column("id", sa.String(36), primary_key=True),
    _required("project_id", sa.String(64)),
    _required("name", sa.String(63)),
    _required("created_at", UtcTime),
    _required("updated_at", UtcTime),
    _required("trust_id", sa.String(64)),
    sa.Column("server_id", sa.String(36)),
    sa.Column("zone_id", sa.String(36)),
    sa.Column("every", sa.Integer),
    sa.Column("at", sa.String(5)),
    _required("keep", sa.Integer),
    _required("due_at", UtcTime),
    sa.Column("last_due_at", UtcTime),
    sa.Column("failure", sa.Text),
    _required("deleting", sa.Boolean),
    sa.UniqueConstraint("project_id", "name", name="uniq_backup_schedules0project_id0name"),
)

# A backup outlives its server, its host and its schedule.
backups = sa.Table(
    "backups",
    metadata,
    sa.Column("id", sa.String(36), primary_key=True),
    _required("project_id", sa.String(64)),
    _required("name", sa.String(255)),
    _required("server_id", sa.String(36)),
    _required("server_name", sa.String(255)),
    _required("created_at", UtcTime),
    _required("updated_at", UtcTime),
    sa.Column("trust_id", sa.String(64)),
    sa.Column("schedule_id", sa.String(36)),
    sa.Column("due_at", UtcTime),
    _required("attempt", sa.Integer),
    _required("status", sa.String(16)),
    sa.Column("reason", sa.Text),
    sa.Column("host_id", sa.String(36)),
    sa.Column("worker_id", sa.String(36)),
    sa.Column("taken_at", UtcTime),
    sa.Column("paused_ms", sa.Integer),
    _required("parts", Structure),
    _required("is_settled", sa.Boolean),
    sa.Column("manifest", LongStructure),
    sa.Index("ix_backups_project_id", "project_id"),
    sa.Index("ix_backups_schedule_id", "schedule_id"),
    sa.Index("ix_backups_status", "status"),
    sa.Index("ix_backups_is_settled", "is_settled"),
)

restores = sa.Table(
    "restores",
    metadata,
    sa.Column("id", sa.String(36), primary_key=True),
    _required("backup_id", sa.String(36)),
    _required("project_id", sa.String(64)),
    _required("name", sa.String(255)),
    _required("created_at", UtcTime),
    _required("updated_at", UtcTime),
    _required("trust_id", sa.String(64)),
    _required("target", Structure),
    _required("status", sa.String(16)),
    sa.Column("reason", sa.Text),
    sa.Column("server_id", sa.String(36)),
    _required("is_settled", sa.Boolean),
    sa.Index("ix_restores_backup_id", "backup_id"),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    _required("id", sa.String(36)),
    _required("created_at", UtcTime),
    _required("zone_id", sa.String(36)),
    sa.Column("host_id", sa.String(36)),
    # The events that are trimmed together.
    _required("series", sa.String(48)),
    _required("name", sa.String(255)),
    _required("type", sa.String(32)),
    _required("message", sa.Text),
    sa.Column("user_id", sa.String(64)),
    sa.Column("user_name", sa.String(255)),
    sa.Column("request_id", sa.String(64)),
    sa.UniqueConstraint("id", name="uniq_events0id"),
    sa.Index("ix_events_zone_id", "zone_id"),
    sa.Index("ix_events_host_id", "host_id"),
    sa.Index("ix_events_series", "series"),
)

# One row: the copy of the controller that acts.
leaders = sa.Table(
    "leaders",
    metadata,
    sa.Column("role", sa.String(32), primary_key=True),
    _required("holder", sa.String(36)),
    _required("expires_at", UtcTime),
)
