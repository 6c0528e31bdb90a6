"""Capacity on demand."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("zones", sa.Column("growth", sa.String(16)))
    op.add_column("hosts", sa.Column("standby", sa.Text))
    op.add_column(
        "hosts", sa.Column("dormant", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("hosts", sa.Column("waiting", sa.Integer, nullable=False, server_default="0"))
    op.add_column("pools", sa.Column("headroom", sa.Integer))
    op.add_column("pools", sa.Column("idle_minutes", sa.Integer))
    op.add_column(
        "pools", sa.Column("consolidate", sa.String(8), nullable=False, server_default="live")
    )
    op.add_column("pools", sa.Column("promise", sa.Text))
    op.add_column("pools", sa.Column("failure_kind", sa.String(16)))
    _add_rebalances()


def _add_rebalances() -> None:
    op.create_table(
        "rebalances",
        sa.Column("zone_id", sa.String(36), primary_key=True),
        sa.Column("id", sa.String(36), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("packing", sa.String(16), nullable=False),
        sa.Column("may_stop", sa.Boolean, nullable=False),
        sa.Column(
            "steps", sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb"), nullable=False
        ),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        mysql_charset="utf8mb4",
    )
    for name, usual in (("by_rebalance", sa.false()), ("may_stop", sa.true())):
        column = sa.Column(name, sa.Boolean, nullable=False, server_default=usual)
        op.add_column("server_moves", column)
