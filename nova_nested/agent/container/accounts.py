"""Whom a container's process runs as."""

from collections.abc import Callable

import msgspec

from nova_nested.agent.errors import AgentError
from nova_nested.agent.system.id_map import HIGHEST_ID

# Gives the content of one of the guest's files.
Read = Callable[[str], bytes]
_FILES = {"user": "/etc/passwd", "group": "/etc/group"}


class UnknownAccount(AgentError):
    """The container has no such user or group. The text continues a sentence."""


class User(msgspec.Struct, frozen=True, rename="camel"):
    """A process's user and groups, as the OCI runtime configuration has them."""

    uid: int = 0
    gid: int = 0
    additional_gids: tuple[int, ...] = ()

    @property
    def ids(self) -> set[int]:
        return {self.uid, self.gid, *self.additional_gids}


def find(wanted: str, read: Read) -> User:
    """Resolve USER[:GROUP] as Docker does: a number need not be listed, a group replaces all."""
    user, _, group = wanted.partition(":")
    user = user or "0"
    if group:
        return User(_number(user, "user", read), _number(group, "group", read))
    name, _, uid, gid = _look_up(user, "user", read)
    others = (int(row[2]) for row in _rows("group", read) if name and name in row[3].split(","))
    return User(int(uid), int(gid) if _is_id(gid) else 0, tuple(others))


def all_ids(read: Read) -> set[int]:
    """The IDs of the guest's users and groups, which its programs may switch to."""
    users, groups = _rows("user", read), _rows("group", read)
    fields = (*(each for row in users for each in row[2:]), *(row[2] for row in groups))
    return {int(each) for each in fields if _is_id(each)}


def _rows(noun: str, read: Read) -> list[list[str]]:
    lines = read(_FILES[noun]).decode(errors="replace").splitlines()
    # A group's line may end after its ID.
    rows = (f"{line.strip()}:".split(":")[:4] for line in lines)
    return [row for row in rows if len(row) == 4 and _is_id(row[2])]


def _number(wanted: str, noun: str, read: Read) -> int:
    return int(wanted if _is_id(wanted) else _look_up(wanted, noun, read)[2])


def _look_up(wanted: str, noun: str, read: Read) -> list[str]:
    number = int(wanted) if _is_id(wanted) else None
    for row in _rows(noun, read):
        if row[0] == wanted or int(row[2]) == number:
            return row
    if number is not None or wanted == "root":
        return ["", "", str(number or 0), "0"]
    raise UnknownAccount(
        f"its {_FILES[noun]} has no {noun} {wanted[:32]}. "
        f"Name another, or a number up to {HIGHEST_ID}."
    )


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) <= 10 and int(text) <= HIGHEST_ID
