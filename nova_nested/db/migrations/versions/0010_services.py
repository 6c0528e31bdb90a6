"""Backups, healing of zones, and published ports."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("zones", sa.Column("heal", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("hosts", sa.Column("healing", sa.Text))
    op.add_column(
        "hosts",
        sa.Column("members_may_publish", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    op.add_column("hosts", sa.Column("disposable", sa.Text))
    op.create_table(
        "server_moves",
        sa.Column("server_id", sa.String(36), primary_key=True),
        sa.Column("zone_id", sa.String(36), nullable=False),
        sa.Column("source_id", sa.String(36), nullable=False),
        sa.Column("target_id", sa.String(36)),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("after_migration", sa.Integer, nullable=False),
        sa.Column("tries", sa.Integer, nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("message", sa.Text, nullable=False),
    )
