"""Exchanging a container's tree of files for another on the same disk, with its local data.

Each step is one rename, and the names tell how far the exchange has got. So `put_back` can undo it
from any step, also after a crash of its own. Whenever `root` exists, it has all the data.
"""

import contextlib
import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import msgspec

from nova_nested.agent.container import local_data, network_files, owners
from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import commands
from nova_nested.common import files

_PREFIX = "update-"
# They lie beside the root, and are true of one tree only.
_NOTES = (network_files.NAMED, network_files.RESOLVER_OF_IMAGE)


class Move(msgspec.Struct, frozen=True):
    """A data folder's path in the old tree and in the new one, with no link in either.

    They are bytes, since a guest's link can lead to a name that is no text.
    """

    source: bytes
    target: bytes


class Trees:
    """The trees of one update, on a mounted disk. While the guest runs, touch only `new`."""

    def __init__(self, top: Path, update_id: str) -> None:
        self._top, self._work = top, top / f"{_PREFIX}{update_id}"
        self.root, self.new, self._old = top / "root", self._work / "new", self._work / "old"

    def begin(self) -> None:
        self.clean()
        self._work.mkdir(0o700)

    def plan(self, folders: Iterable[str]) -> tuple[Move, ...]:
        """Find what has to move. A folder within another goes along with that."""
        old = GuestFiles(self.root)
        found: dict[str, tuple[PurePosixPath, PurePosixPath]] = {}
        for folder in sorted(folders, key=lambda each: (each.count("/"), each)):
            source = old.resolve(folder)
            if source is None or not os.path.lexists(_in(self.root, source)):
                continue
            # A link within the data will be in the new tree too.
            moved = {str(to): _in(self.root, at) for at, to in found.values()}
            target = GuestFiles(self.new, moved).resolve(folder)
            if not source.name or not target or not target.name:
                raise _unplaceable(folder)
            found[folder] = source, target
        for (folder, own), (_, other) in itertools.permutations(found.items(), 2):
            if _within(own[0], other[0]) != _within(own[1], other[1]):
                raise _unplaceable(folder)
        sources = {source for source, _ in found.values()}
        return tuple(
            Move(os.fsencode(source), os.fsencode(target))
            for source, target in sorted(set(found.values()))
            if sources.isdisjoint(source.parents)
        )

    def exchange(self, moves: Sequence[Move]) -> None:
        """Make the new tree the root. As under Docker, an empty folder gets the image's files."""
        for number, move in enumerate(moves):
            self._make_way(move, self._work / f"replaced-{number}")
        owners.pass_on(self.root, self.new)
        self.root.rename(self._old)
        _move_notes(self._top, self._work)
        for move in moves:
            source, target = _in(self._old, move.source), _in(self.new, move.target)
            if target.exists():
                source.rmdir()
            else:
                source.rename(target)
        self.new.rename(self.root)
        files.flush(self._top)

    def put_back(self, moves: Sequence[Move]) -> None:
        """Make the old tree the root again, with the data as the new version has left them."""
        if self._old.exists():
            if self.root.exists():
                for name in _NOTES:
                    (self._top / name).unlink(missing_ok=True)
                self.root.rename(self.new)
            _move_notes(self._work, self._top)
            owners.pass_on(self.new, self._old)
            for move in moves:
                # The new version may have put a link on the way, or removed the folder.
                found = GuestFiles(self.new).resolve(os.fsdecode(move.target))
                is_there = found and found.name and os.path.lexists(_in(self.new, found))
                if found and is_there and not os.path.lexists(_in(self._old, move.source)):
                    _in(self.new, found).rename(_in(self._old, move.source))
            self._old.rename(self.root)
        files.flush(self._top)

    def clean(self) -> None:
        """Remove the trees that are not the root, also those of earlier updates."""
        if self.root.exists() and (left := list(self._top.glob(f"{_PREFIX}*"))):
            commands.run("rm", "-rf", "--one-file-system", *left, timeout=commands.LONG_SECONDS)

    def _make_way(self, move: Move, aside: Path) -> None:
        source, place = (PurePosixPath(os.fsdecode(each)) for each in (move.source, move.target))
        target = _in(self.new, place)
        if target.is_dir() and not local_data.has_files(GuestFiles(self.root), source):
            return
        try:
            local_data.make_parents(GuestFiles(self.new), place)
            with contextlib.suppress(FileNotFoundError):
                target.rename(aside)
        except NotADirectoryError:
            raise _unplaceable(str(place)) from None


def _in(tree: Path, path: PurePosixPath | bytes) -> Path:
    return tree / os.fsdecode(path).lstrip("/")


def _within(path: PurePosixPath, folder: PurePosixPath) -> PurePosixPath | None:
    return path.relative_to(folder) if path.is_relative_to(folder) else None


def _move_notes(source: Path, target: Path) -> None:
    for name in _NOTES:
        with contextlib.suppress(FileNotFoundError):
            (source / name).replace(target / name)


def _unplaceable(folder: str) -> AgentError:
    return AgentError(
        f"The files of {folder[:60]} have no place in the new image, which has other links or a "
        "file on that path. Make the path a plain folder in both images."
    )
