"""A container's local data: the folders of its root that outlive an update."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Annotated

import msgspec

from nova_nested.agent.container import launch
from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.errors import AgentError, UnusableImage
from nova_nested.common.files import commit
from nova_nested.protocol import messages

# The folders that an earlier image or earlier settings named, and that still have files.
FILE = ".nova-nested-data.json"
_MOST_FORMER = 128
_Former = Annotated[list[launch.Folder], msgspec.Meta(max_length=_MOST_FORMER)]
# The host mounts these, so nothing of them is on the disk.
_MOUNTED = ("/proc", "/sys", "/dev", "/config-drive")


def named(files: GuestFiles, spec: messages.ServerSpec) -> set[str]:
    """The folders that the image in `files` and the server's settings name."""
    declared = launch.of_image(files).volumes or ()
    return _usable((*declared[: launch.MOST_VOLUMES], *spec.config.volumes))


def former(files: GuestFiles) -> set[str]:
    try:
        return _usable(msgspec.json.decode(files.read(FILE) or b"[]", type=_Former))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise AgentError(f"The container's /{FILE} does not parse. Remove that file.") from None


def with_files(files: GuestFiles, folders: Iterable[str]) -> set[str]:
    return {each for each in folders if (found := files.resolve(each)) and has_files(files, found)}


def has_files(files: GuestFiles, resolved: PurePosixPath) -> bool:
    """Whether the path is there, and is anything but an empty folder."""
    path = files.root / resolved.relative_to("/")
    if not os.path.isdir(path):  # noqa: PTH112
        return os.path.lexists(path)
    with os.scandir(path) as entries:
        return any(entries)


def note_former(files: GuestFiles, folders: set[str]) -> None:
    """Note folders that are no longer named, so that no later update drops their files."""
    if len(folders) > _MOST_FORMER:
        raise AgentError(
            f"Over {_MOST_FORMER} folders that were local data in earlier versions still have "
            "files. Empty some of those folders, and update again."
        )
    note, draft = files.root / FILE, files.root.with_name("data-note")
    if not folders:
        note.unlink(missing_ok=True)
        return
    draft.unlink(missing_ok=True)
    draft.write_bytes(msgspec.json.encode(sorted(folders)))
    commit(draft, note)


def with_former(first: launch.Launch, files: GuestFiles) -> launch.Launch:
    """The launch with all data folders that the settings do not name, or None if unknown."""
    try:
        known = None if first.volumes is None else (*first.volumes, *sorted(former(files)))
    except AgentError:
        known = None
    return msgspec.structs.replace(first, volumes=known)


def create(files: GuestFiles, spec: messages.ServerSpec, first: launch.Launch) -> None:
    """Make the named folders that the image lacks, for the container's user."""
    for folder in sorted(named(files, spec)):
        path = files.resolve(folder)
        if not path or any(each.mount and path.is_relative_to(each.mount) for each in spec.volumes):
            continue
        if (
            folder in spec.config.volumes
            and not first.is_application
            and path.parts[1:2] == ("run",)
        ):
            raise UnusableImage(
                "it is a system container, whose /run is kept in memory. Keep local data outside "
                "/run."
            )
        # A full disk must not keep the server down.
        with contextlib.suppress(OSError):
            make_parents(files, path)
            (made := files.root / path.relative_to("/")).mkdir()
            made.chmod(0o755)
            os.chown(made, first.user.uid, first.user.gid)


def make_parents(files: GuestFiles, resolved: PurePosixPath) -> None:
    for parent in reversed(resolved.parents):
        with contextlib.suppress(FileExistsError):
            (made := files.root / parent.relative_to("/")).mkdir()
            made.chmod(0o755)


def _usable(folders: Iterable[str]) -> set[str]:
    paths = (PurePosixPath(os.path.normpath(f"/{each.lstrip('/')}")) for each in folders)
    return {
        str(each) for each in paths if each.name and not any(map(each.is_relative_to, _MOUNTED))
    }
