"""The copy of a zone's settings on its aggregate, for `db recover` and the hosts' names."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec

from nova_nested.db import records

# Of a host's ID and of its key's fingerprint. Nova reads all of this for each create in the zone.
_ENOUGH = 12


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
    # By the end of the ID.
    hosts: dict[str, Host] = {}

    def host(self, host_id: str) -> Host | None:
        return self.hosts.get(_short(host_id))


def encode(
    zone: records.Zone, members: Iterable[records.Member], hosts: Iterable[records.Host]
) -> str:
    """Encode a zone's settings in ASCII, since Nova's tables cannot hold every character."""
    shares = {m.project_id: msgspec.convert(m, Member, from_attributes=True) for m in members}
    saved = msgspec.structs.replace(
        msgspec.convert(zone, Zone, from_attributes=True),
        members={project: each for project, each in shares.items() if each != Member()},
        hosts={_short(each.id): _of_host(each) for each in hosts},
    )
    return json.dumps(msgspec.to_builtins(saved), separators=(",", ":"), sort_keys=True)


def decode(text: str) -> Zone | None:
    """Decode a zone's settings. None if the aggregate has no copy, or a damaged one."""
    try:
        return msgspec.json.decode(text, type=Zone)
    except msgspec.DecodeError:
        return None


def _of_host(host: records.Host) -> Host:
    values = msgspec.convert(host, Host, from_attributes=True).values()
    values["key"] = (host.key_fingerprint or "")[:_ENOUGH]
    # msgspec leaves out a float only if it is the very object that is the default.
    usual = Host(name="").values("name")
    return Host(**dict(values.items() - usual.items()))


def _short(host_id: str) -> str:
    return host_id.replace("-", "")[-_ENOUGH:]
