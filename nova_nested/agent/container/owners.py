"""Which high IDs a container needs: those of its files' owners, its accounts and its user.

Finding the owners reads every inode, so the result is noted in an attribute of the root folder.
The guest cannot see or change that attribute, and it travels with a disk's or a volume's blocks.
"""

import contextlib
import logging
import os
import struct
from collections.abc import Sequence
from pathlib import Path

from nova_nested.agent.config import IDS_PER_SERVER
from nova_nested.agent.errors import AgentError, UnusableImage
from nova_nested.agent.system import commands, id_map
from nova_nested.common import syscalls

LOG = logging.getLogger(__name__)

_ATTRIBUTE = "trusted.nova-nested.high-ids"
_RANGE = struct.Struct("<II")
# No map displaces an ID below this one.
_ALWAYS_MAPPED = IDS_PER_SERVER - id_map.MOST_HIGH_IDS
_LIMIT = f"{id_map.MOST_HIGH_IDS} IDs above {IDS_PER_SERVER - 1}, in {id_map.MOST_RANGES} ranges"


def note_in_image(root: Path) -> None:
    """Note the owners of an image that has just been unpacked, whatever note it came with."""
    if (high := id_map.high_ranges(_of_files(root))) is None:
        raise UnusableImage(
            f"its files have too many owners. A container has {_LIMIT}. Change their owners."
        )
    _note(root, high)


def high_ranges(roots: Sequence[Path], user: set[int], accounts: set[int]) -> id_map.Ranges:
    """The high IDs of a container that is about to start with these root folders.

    A guest can give itself any accounts, so those that do not fit are left out.
    """
    if (of_user := id_map.high_ranges(user)) is None:
        raise UnusableImage(
            f"its user does not fit. A container has {_LIMIT}, up to {id_map.HIGHEST_ID}. "
            "Set another user in #container-config."
        )
    notes = [_noted(each) for each in roots]
    needed = user.union(*(id_map.ids_in(each or ()) for each in notes))
    wanted = needed if id_map.high_ranges(needed | accounts) is None else needed | accounts
    high = notes[0] if len(set(notes)) == 1 else None
    if high is not None and id_map.IdMap(0, IDS_PER_SERVER, high).has_all(wanted):
        return high
    # A new map displaces other ordinary IDs, so the files have to be read again.
    try:
        files = set().union(*map(_of_files, roots))
    except AgentError as error:
        # A rescue has to start on a damaged disk.
        LOG.warning("Cannot read the owners of a container's files: %s", error)
        return id_map.high_ranges(wanted) or of_user
    choices = map(id_map.high_ranges, (files | wanted, files | needed, needed))
    high = next((each for each in choices if each is not None), of_user)
    for root in roots:
        # A full disk must not keep the server from starting.
        with contextlib.suppress(OSError):
            _note(root, high)
    return high


def pass_on(source: Path, target: Path) -> None:
    """Have the owners found anew if files that move between two roots may bring others."""
    if _noted(source) != _noted(target) and _ATTRIBUTE in os.listxattr(target):
        os.removexattr(target, _ATTRIBUTE)


def _of_files(root: Path) -> set[int]:
    """The owners and groups that a map might lack. The result is cut off once no map holds it."""
    above, found = f"+{_ALWAYS_MAPPED - 1}", set()
    tests = ("-uid", above, "-printf", r"%U\n", ",", "-gid", above, "-printf", r"%G\n")
    with os.fdopen(syscalls.memfd_create("owners"), "w+b") as listed:
        commands.run("find", root, "-xdev", *tests, into=listed, timeout=commands.LONG_SECONDS)
        listed.seek(0)
        for line in listed:
            found.add(int(line))
            if len(found) > 2 * id_map.MOST_HIGH_IDS:
                break
    return found


def _note(root: Path, high: id_map.Ranges) -> None:
    os.setxattr(root, _ATTRIBUTE, b"".join(_RANGE.pack(*each) for each in high))


def _noted(root: Path) -> id_map.Ranges | None:
    """The owners noted on the disk, or None. Another host or a VM may have written the note."""
    try:
        ranges = tuple(_RANGE.iter_unpack(os.getxattr(root, _ATTRIBUTE)))
    except (OSError, struct.error):
        return None
    return ranges if id_map.is_sound(ranges) else None
