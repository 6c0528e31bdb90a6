"""Capacity on demand."""

import sqlalchemy as sa
from alembic import op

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
