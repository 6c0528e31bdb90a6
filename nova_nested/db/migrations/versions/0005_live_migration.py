"""A zone's CPU model, and a port's binding at the other end of a live migration."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("zones", sa.Column("cpu_model", sa.String(48)))
    op.add_column("plugs", sa.Column("other", sa.Text))
