"""Whom a container's process runs as."""

import msgspec

from nova_nested.agent.errors import UnusableImage
from nova_nested.agent.id_map import HIGHEST_ID
from nova_nested.agent.runtimes.guest_files import GuestFiles


class User(msgspec.Struct, frozen=True, rename="camel"):
    """As in the OCI runtime configuration."""

    uid: int = 0
    gid: int = 0
    additional_gids: tuple[int, ...] = ()

    @property
    def ids(self) -> set[int]:
        return {self.uid, self.gid, *self.additional_gids}


def find(wanted: str, files: GuestFiles) -> User:
    """By Docker's rules for USER[:GROUP]: a number need not be listed, and a group replaces all."""
    user, _, group = wanted.partition(":")
    users, groups = _rows(files, "passwd"), _rows(files, "group")
    name, _, uid, gid = _look_up(user, users, "user", "passwd")
    if group:
        return User(int(uid), int(_look_up(group, groups, "group", "group")[2]))
    others = (int(row[2]) for row in groups if name and name in row[3].split(","))
    return User(int(uid), int(gid) if _is_id(gid) else 0, tuple(others))


def all_ids(files: GuestFiles) -> set[int]:
    """The IDs of the guest's users and groups, which its programs may switch to."""
    users, groups = _rows(files, "passwd"), _rows(files, "group")
    fields = (*(each for row in users for each in row[2:]), *(row[2] for row in groups))
    return {int(each) for each in fields if _is_id(each)}


def _rows(files: GuestFiles, name: str) -> list[list[str]]:
    lines = files.read(f"/etc/{name}").decode(errors="replace").splitlines()
    rows = (line.split(":")[:4] for line in lines)
    return [row for row in rows if len(row) == 4 and _is_id(row[2])]


def _look_up(wanted: str, rows: list[list[str]], noun: str, file: str) -> list[str]:
    found = next((row for row in rows if wanted in (row[0], row[2])), None)
    if found or _is_id(wanted) or wanted == "root":
        return found or ["", "", wanted.replace("root", "0"), "0"]
    raise UnusableImage(f"its /etc/{file} has no {noun} {wanted[:32]}. Name another, or a number.")


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) <= 10 and int(text) <= HIGHEST_ID
