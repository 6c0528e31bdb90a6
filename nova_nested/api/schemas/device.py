"""The devices of a host or a zone."""

import msgspec


class Devices(msgspec.Struct, frozen=True, kw_only=True):
    """The devices of one type, model and runtime."""

    type: str
    # Null if the host names none, or several.
    model: str | None
    # Whether containers or VMs can have them.
    runtime: str
    # What a flavor asks for, as `resources:CLASS=1` and `trait:TRAIT=required`.
    resource_class: str
    trait: str | None
    # All that are offered, and those of them that no server can start with now.
    capacity: int
    missing: int
    # Null while Placement does not answer. Only a host that is READY has any free.
    used: int | None
    free: int | None
