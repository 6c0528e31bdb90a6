"""What lets volumes and tunnels outlast the services that set them up."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "volume_exports",
        sa.Column("volume_id", sa.String(36), primary_key=True),
        sa.Column("host_id", sa.String(36), primary_key=True),
        sa.Column("server_id", sa.String(36), nullable=False),
        sa.Column("worker_id", sa.String(36), nullable=False),
        sa.Column("secret", sa.String(64), nullable=False),
        sa.Column("clients", sa.Text),
        sa.Index("ix_volume_exports_host_id", "host_id"),
        sa.Index("ix_volume_exports_worker_id", "worker_id"),
        mysql_charset="utf8mb4",
    )
    op.add_column("hosts", sa.Column("stalls", sa.Text))
    op.add_column("tunnel_services", sa.Column("healthy_since", sa.DateTime))
    op.add_column("tunnel_services", sa.Column("problem", sa.String(255)))
    op.add_column("plugs", sa.Column("tunnel_home", sa.String(255)))
    op.add_column("hosts", sa.Column("peers", sa.Text))
