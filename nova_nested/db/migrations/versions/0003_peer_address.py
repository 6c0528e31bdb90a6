"""Where each worker's gateway takes streams from the other gateways."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("workers", sa.Column("peer_address", sa.String(300)))
