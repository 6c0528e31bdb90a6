"""The copies of the tunnel service, and the one that holds each port."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "tunnel_services",
        sa.Column("host", sa.String(255), primary_key=True),
        sa.Column("expires_at", sa.DateTime, nullable=False),
        mysql_charset="utf8mb4",
    )
    op.add_column("plugs", sa.Column("tunnel_host", sa.String(255)))
    op.add_column("plugs", sa.Column("tap", sa.Text))
    op.create_index("ix_plugs_tunnel_host", "plugs", ["tunnel_host"])
