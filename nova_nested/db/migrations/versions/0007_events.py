"""The history of zones and hosts, and each zone's aggregate."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("zones", sa.Column("aggregate_uuid", sa.String(36)))
    op.create_table(
        "events",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("id", sa.String(36), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("zone_id", sa.String(36), nullable=False),
        sa.Column("host_id", sa.String(36)),
        sa.Column("series", sa.String(48), nullable=False),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("type", sa.String(32), nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("user_id", sa.String(64)),
        sa.Column("user_name", sa.String(255)),
        sa.Column("request_id", sa.String(64)),
        sa.UniqueConstraint("id", name="uniq_events0id"),
        mysql_charset="utf8mb4",
    )
    for column in ("zone_id", "host_id", "series"):
        op.create_index(f"ix_events_{column}", "events", [column])
