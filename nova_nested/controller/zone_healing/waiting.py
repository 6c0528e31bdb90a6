"""Why a lost host's server waits for its owner, and is not started elsewhere. No side effects."""

import enum
from collections.abc import Collection, Mapping

from nova_nested.cloud.servers import Move, Server
from nova_nested.common import disposable, names
from nova_nested.db.records import Host

# The attachments of which Neutron itself takes a port away from the old copy.
_CUT_BY_THE_CLOUD = frozenset({names.TUNNEL, names.TRUNK})
# Tasks that a lost host will never end, and that leave nothing half done on a disk.
_HARMLESS_TASKS = ("reboot", "powering-on", "image_")
_RETURN = "It goes on when its host returns."
_LOCAL = (
    f"{_RETURN} If the host is lost for good, restore a backup of the server, or have the zone's "
    "owner evacuate the host, which rebuilds the server without that data."
)


class Wait(enum.Enum):
    """A cause, and its remedy. A member reads these too, so they name no host."""

    def __init__(self, fact: str, remedy: str) -> None:
        self.fact, self.remedy = fact, remedy

    LocalData = "may have data on its host's disk", _LOCAL
    EphemeralDisk = "has an ephemeral disk", _LOCAL
    Firmware = "has UEFI variables or a TPM on its host's disk", _LOCAL
    ImageGone = (
        "has an image that Glance no longer offers",
        f"{_RETURN} If the host is lost for good, restore a backup of the server.",
    )
    Busy = (
        "was neither running nor stopped, or was being changed",
        f"{_RETURN} If the host is lost for good, have the zone's owner evacuate it.",
    )
    IsParent = (
        "is itself a host",
        f"{_RETURN} If the host is lost for good, evacuate the server's own children first.",
    )
    Address = (
        "has an address that its old copy may still use",
        f"{_RETURN} Or have the zone's owner switch the machine off, and evacuate the host.",
    )
    Companion = "has to stay with a server that waits", "It starts elsewhere once that server has."
    NoHost = "fits on no other host", "It starts elsewhere once another host can take it."
    Refused = (
        "was refused an evacuation by Nova",
        "The evacuation is tried again. If this lasts, tell the operator: the controller's log "
        "says why.",
    )
    Failed = (
        "failed to start on another host",
        "The server's action log says why. Fix the cause, and have the zone's owner evacuate the "
        "host. If the host returns first, hard reboot the server.",
    )
    Pinned = (
        "is pinned against automatic moves",
        f"{_RETURN} Or unset its metadata nested:pinned, or have the zone's owner evacuate the "
        "host.",
    )


def for_disks(server: Server, host: Host) -> Wait | None:
    """What a rebuild would lose. A root on the host counts unless the host has said otherwise."""
    if server.flavor.ephemeral:
        return Wait.EphemeralDisk
    if not isinstance(server.image, dict):
        return None
    mark = disposable.mark(server.id, server.image["id"], server.user_data)
    return None if mark in (host.disposable or ()) else Wait.LocalData


def for_state(server: Server, host: Host, last: Move | None) -> Wait | None:
    """`last` is the server's latest evacuation since healing began."""
    if last and last.dest_compute and last.status == "failed":
        return Wait.Failed
    # We have put it in error ourselves, or have given it its task.
    if last or (server.status == "ERROR" and host.parent_is_gone):
        return None
    if server.task:
        return None if server.task.startswith(_HARMLESS_TASKS) else Wait.Busy
    return None if server.status in ("ACTIVE", "SHUTOFF") else Wait.Busy


def for_firmware(properties: Mapping[str, str], extra_specs: Mapping[str, str]) -> Wait | None:
    """A VM keeps this state on its host, even when its root is a volume."""
    has_tpm = "hw:tpm_version" in extra_specs or "hw_tpm_version" in properties
    secure_boot = (extra_specs.get("os:secure_boot"), properties.get("os_secure_boot"))
    is_uefi = properties.get("hw_firmware_type", "").lower() == "uefi" or "required" in secure_boot
    is_stateless = properties.get("hw_firmware_stateless", "").lower() == "true"
    return Wait.Firmware if has_tpm or (is_uefi and not is_stateless) else None


def needs_machine_off(attachments: Collection[str]) -> bool:
    """Whether the old copy could go on using one of its addresses beside the new one."""
    return not _CUT_BY_THE_CLOUD.issuperset(attachments)
