"""Backups, healing of zones, and published ports."""

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    pass
