"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "zones",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("project_id", sa.String(64), nullable=False),
        sa.Column("name", sa.String(63), nullable=False),
        sa.Column("availability_zone", sa.String(72), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("updated_at", sa.DateTime, nullable=False),
        sa.Column("description", sa.String(255), nullable=False),
        sa.Column("packing", sa.String(16), nullable=False),
        sa.Column("prepaid", sa.Boolean, nullable=False),
        sa.Column("networks", sa.Text, nullable=False),
        sa.Column("deleting", sa.Boolean, nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("conditions", sa.Text, nullable=False),
        sa.UniqueConstraint("project_id", "name", name="uniq_zones0project_id0name"),
        sa.UniqueConstraint("availability_zone", name="uniq_zones0availability_zone"),
        mysql_charset="utf8mb4",
    )
    op.create_table(
        "hosts",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("zone_id", sa.String(36), nullable=False),
        sa.Column("project_id", sa.String(64), nullable=False),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("updated_at", sa.DateTime, nullable=False),
        sa.Column("phase", sa.String(16), nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("parent_id", sa.String(36)),
        sa.Column("parent", sa.Text),
        sa.Column("depth", sa.Integer, nullable=False),
        sa.Column("reserved_vcpus", sa.Integer, nullable=False),
        sa.Column("reserved_memory_mb", sa.Integer, nullable=False),
        sa.Column("reserved_disk_gb", sa.Integer, nullable=False),
        sa.Column("cpu_ratio", sa.Double, nullable=False),
        sa.Column("memory_ratio", sa.Double, nullable=False),
        sa.Column("disk_ratio", sa.Double, nullable=False),
        sa.Column("wanted_attachment", sa.String(32), nullable=False),
        sa.Column("networking", sa.Text),
        sa.Column("key_fingerprint", sa.String(64)),
        sa.Column("worker_id", sa.String(36)),
        sa.Column("epoch", sa.Integer, nullable=False),
        sa.Column("contested", sa.Boolean, nullable=False),
        sa.Column("connected", sa.Boolean, nullable=False),
        sa.Column("facts", sa.Text),
        sa.Column("problem", sa.String(255)),
        sa.Column("trust_digest", sa.String(64)),
        sa.Column("offences", sa.Integer, nullable=False),
        sa.Column("offending_since", sa.DateTime),
        sa.Column("quarantine", sa.String(255)),
        sa.Column("clone_seen_at", sa.DateTime),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("conditions", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["zone_id"], ["zones.id"], name="fk_hosts_zone_id"),
        sa.UniqueConstraint("project_id", "name", name="uniq_hosts0project_id0name"),
        sa.UniqueConstraint("parent_id", name="uniq_hosts0parent_id"),
        sa.Index("ix_hosts_zone_id", "zone_id"),
        sa.Index("ix_hosts_worker_id", "worker_id"),
        mysql_charset="utf8mb4",
    )
    op.create_table(
        "join_tokens",
        sa.Column("host_id", sa.String(36), primary_key=True),
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("expires_at", sa.DateTime, nullable=False),
        sa.Column("redeemed_by", sa.String(64)),
        sa.Column("spent", sa.Boolean, nullable=False),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name="fk_join_tokens_host_id"),
        mysql_charset="utf8mb4",
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("expires_at", sa.DateTime, nullable=False),
        mysql_charset="utf8mb4",
    )
    op.create_table(
        "quotas",
        sa.Column("project_id", sa.String(64), primary_key=True),
        sa.Column("overrides", sa.Text, nullable=False),
        mysql_charset="utf8mb4",
    )
    op.create_table(
        "plugs",
        sa.Column("port_id", sa.String(36), primary_key=True),
        sa.Column("host_id", sa.String(36), nullable=False),
        sa.Column("server_id", sa.String(36), nullable=False),
        sa.Column("port", sa.Text, nullable=False),
        sa.Column("device_owner", sa.String(255), nullable=False),
        sa.Column("preserve", sa.Boolean, nullable=False),
        sa.Column("uplink_id", sa.String(36)),
        sa.Column("trunk_id", sa.String(36)),
        sa.Column("vlan", sa.Integer),
        sa.Column("carriers", sa.Text, nullable=False),
        sa.Column("paired", sa.Text, nullable=False),
        sa.Column("in_transit_since", sa.DateTime),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.UniqueConstraint("host_id", "vlan", name="uniq_plugs0host_id0vlan"),
        sa.Index("ix_plugs_server_id", "server_id"),
        sa.Index("ix_plugs_uplink_id", "uplink_id"),
        mysql_charset="utf8mb4",
    )
