"""What a backup remembers of its server, besides the data. The API never shows it."""

from nova_nested.db.records import Record


class Port(Record, frozen=True, kw_only=True):
    """One of the server's ports, less its addresses."""

    network_id: str
    security_groups: tuple[str, ...]
    # Neutron's fields in which it differs from a port that Nova would make.
    extras: dict[str, object] = {}  # noqa: RUF012


class Volume(Record, frozen=True, kw_only=True):
    """One of the server's volumes."""

    name: str | None
    description: str | None
    volume_type: str | None
    metadata: dict[str, str]
    delete_on_termination: bool
    tag: str | None


class Ephemeral(Record, frozen=True, kw_only=True):
    """An ephemeral disk that was asked for by its size."""

    size_gb: int
    guest_format: str | None
    tag: str | None


class Manifest(Record, frozen=True, kw_only=True):
    """All that it takes to make the server again."""

    hostname: str
    description: str | None
    flavor_id: str
    zone_id: str
    key_name: str | None
    # In Base64, as Nova has it.
    user_data: str | None
    metadata: dict[str, str]
    tags: tuple[str, ...]
    ports: tuple[Port, ...]
    # By slot.
    volumes: dict[str, Volume]
    ephemeral: tuple[Ephemeral, ...]
    # None for the flavor's.
    swap_mb: int | None
