"""The copies of a zone's and its hosts' settings in Nova, for `db recover` and the hosts' names."""

import json
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from nova_nested.db import records

# Of a key's fingerprint.
_ENOUGH = 12
# It writes ASCII, since Nova's tables cannot hold every character.
_ENCODER = json.JSONEncoder(separators=(",", ":"), sort_keys=True)


class _Saved(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    def values(self, *without: str) -> dict[str, Any]:
        return {k: v for k, v in msgspec.structs.asdict(self).items() if k not in without}


class Member(_Saved, frozen=True, kw_only=True):
    """A member's answer and its share."""

    status: records.MemberStatus = records.MemberStatus.ACCEPTED
    max_servers: int | None = None
    max_vcpus: int | None = None
    max_memory_mb: int | None = None


class Host(_Saved, frozen=True, kw_only=True):
    """What a host's owner and the administrators have set. The defaults are part of the format."""

    name: str
    reserved_vcpus: int = 0
    reserved_memory_mb: int = 256
    reserved_disk_gb: int = 1
    cpu_ratio: float = 4.0
    memory_ratio: float = 1.0
    disk_ratio: float = 1.0
    wanted_attachment: str = "auto"
    disabled: bool = False
    quarantine: str | None = None
    approved_key: str | None = None
    is_kept: bool = False
    # The start of its key's fingerprint.
    key: str = ""


class Zone(_Saved, frozen=True, kw_only=True):
    """The settings that the scheduler does not need, and so have no metadata of their own."""

    description: str = ""
    cpu_model: str | None = None
    heal: bool = False
    networks: tuple[str, ...] = ()
    # By project ID. Without those that have accepted and have no limit.
    members: dict[str, Member] = {}


_Kind = TypeVar("_Kind", Zone, Host)
_USUAL = Host(name="").values("name").items()


def encode_zone(zone: records.Zone, members: Iterable[records.Member]) -> str:
    shares = {m.project_id: msgspec.convert(m, Member, from_attributes=True) for m in members}
    saved = msgspec.structs.replace(
        msgspec.convert(zone, Zone, from_attributes=True),
        members={project: each for project, each in shares.items() if each != Member()},
    )
    return _ENCODER.encode(msgspec.to_builtins(saved))


def encode_host(host: records.Host) -> str:
    values = msgspec.convert(host, Host, from_attributes=True).values()
    values["key"] = (host.key_fingerprint or "")[:_ENOUGH]
    return _ENCODER.encode(dict(values.items() - _USUAL))


def decode(text: str, kind: type[_Kind]) -> _Kind | None:
    """Decode a copy. None if there is none, or a damaged one."""
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError:
        return None
