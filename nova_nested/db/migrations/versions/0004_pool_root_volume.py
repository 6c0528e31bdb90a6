"""The size of the volumes that a pool's parents boot from."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("pools", sa.Column("root_volume_gb", sa.Integer))
