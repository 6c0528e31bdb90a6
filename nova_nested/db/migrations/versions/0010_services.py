"""Backups, healing of zones, and published ports."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    _add_backups()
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
        mysql_charset="utf8mb4",
    )


def _add_backups() -> None:
    op.create_table(
        "backup_schedules",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("project_id", sa.String(64), nullable=False),
        sa.Column("name", sa.String(63), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("updated_at", sa.DateTime, nullable=False),
        sa.Column("trust_id", sa.String(64), nullable=False),
        sa.Column("server_id", sa.String(36)),
        sa.Column("zone_id", sa.String(36)),
        sa.Column("every", sa.Integer),
        sa.Column("at", sa.String(5)),
        sa.Column("keep", sa.Integer, nullable=False),
        sa.Column("due_at", sa.DateTime, nullable=False),
        sa.Column("last_due_at", sa.DateTime),
        sa.Column("failure", sa.Text),
        sa.Column("deleting", sa.Boolean, nullable=False),
        sa.UniqueConstraint("project_id", "name", name="uniq_backup_schedules0project_id0name"),
        mysql_charset="utf8mb4",
    )
    op.create_table(
        "backups",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("project_id", sa.String(64), nullable=False),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("server_id", sa.String(36), nullable=False),
        sa.Column("server_name", sa.String(255), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("updated_at", sa.DateTime, nullable=False),
        sa.Column("trust_id", sa.String(64)),
        sa.Column("schedule_id", sa.String(36)),
        sa.Column("due_at", sa.DateTime),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("host_id", sa.String(36)),
        sa.Column("worker_id", sa.String(36)),
        sa.Column("taken_at", sa.DateTime),
        sa.Column("paused_ms", sa.Integer),
        sa.Column("parts", sa.Text, nullable=False),
        sa.Column("is_settled", sa.Boolean, nullable=False),
        sa.Column("manifest", sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb")),
        sa.Index("ix_backups_project_id", "project_id"),
        sa.Index("ix_backups_schedule_id", "schedule_id"),
        sa.Index("ix_backups_status", "status"),
        sa.Index("ix_backups_is_settled", "is_settled"),
        mysql_charset="utf8mb4",
    )
    op.create_table(
        "restores",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("backup_id", sa.String(36), nullable=False),
        sa.Column("project_id", sa.String(64), nullable=False),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("updated_at", sa.DateTime, nullable=False),
        sa.Column("trust_id", sa.String(64), nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("server_id", sa.String(36)),
        sa.Column("is_settled", sa.Boolean, nullable=False),
        sa.Index("ix_restores_backup_id", "backup_id"),
        mysql_charset="utf8mb4",
    )
