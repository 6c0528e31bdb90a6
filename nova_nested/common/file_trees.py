"""Sending a file or a folder in frames, and writing what arrives, as `docker cp` does.

A file is an ENTRY, its DATA and an END. A folder is an ENTRY, what it holds and an END. A link is
only an ENTRY. Unlike in tar, an entry has a bare name and no path, and is made in its open folder
without following a link. So nothing that a sender says can lead out of the target.

The `openstack` command and a guest's copier run this, so it needs only the standard library.
"""

# pathlib drops the last slash or dot of a path, which have a meaning here.
# ruff: noqa: PTH112, PTH114, PTH118

import contextlib
import dataclasses
import os
import stat
import struct
from collections.abc import Callable, Iterator, Sequence

from nova_nested.protocol.exec_frames import MAX_BYTES, Kind

MOST_BYTES, MOST_ENTRIES, MOST_DEPTH = 64 * 1024**3, 1_000_000, 128
CUT = "The connection ended before the copy did. Check the server, and copy again."
_MALFORMED = "What arrived is no valid copy. Tell the host's owner."
# The type and mode, the owner, the group, and the time of the last change in nanoseconds.
# The name follows, and after a zero byte what a link says.
HEADER = struct.Struct("!IIIq")
_LATEST, _NO_ID = 2**63 - 1, 2**32 - 1
_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
_MOST_TEXT, _MOST_SKIPPED = 1024, 100


class CopyFailed(Exception):
    """A copy is not whole. The text says why, and is safe to print."""

    def __init__(self, text: str) -> None:
        super().__init__(printable(text))


def printable(text: str | bytes) -> str:
    """The other side's words, with nothing that a terminal would act on."""
    words = text.decode(errors="replace") if isinstance(text, bytes) else text
    if len(words) > _MOST_TEXT:
        words = f"{words[: _MOST_TEXT // 2]}...{words[-_MOST_TEXT // 2 :]}"
    return "".join(each if each.isprintable() else "?" for each in words)


def name_of(source: str) -> str | None:
    """What a source is called within a folder. None if only its content is meant, as by `DIR/.`."""
    name = source.rstrip("/").rpartition("/")[2]
    return name if _is_name(name) else None


class Sender:
    """Sends one file, link or folder. It leaves out devices, pipes and sockets, and says so."""

    def __init__(
        self, send: Callable[[Kind, bytes], None], hollow: Sequence[os.stat_result] = ()
    ) -> None:
        """The folders `hollow` are sent as empty, unless they are the very source."""
        self._send, self._hollow = send, hollow

    def send(self, source: str, follow_link: bool) -> None:
        with _explained("read", source):
            path = os.path.realpath(source, strict=True) if follow_link else source
            if not _can_be_copied(status := os.lstat(path)):
                raise CopyFailed(f"{source} is a device, a pipe or a socket. Name a file.")
            self._entry(None, path, status, source.rstrip("/"), 0)

    def _entry(
        self, folder: int | None, name: str, status: os.stat_result, shown: str, depth: int
    ) -> None:
        own = name if depth else ""
        if stat.S_ISLNK(status.st_mode):
            self._begin(own, status, os.readlink(name, dir_fd=folder))
            return
        # It may have been replaced since it was seen.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        with _closing(os.open(name, flags, dir_fd=folder)) as opened:
            if stat.S_IFMT((now := os.fstat(opened)).st_mode) != stat.S_IFMT(status.st_mode):
                raise CopyFailed(f"{shown} was replaced during the copy. Copy again.")
            self._begin(own, now)
            with _explained("read", shown):
                if stat.S_ISREG(now.st_mode):
                    self._content(opened, now.st_size)
                elif not depth or not any(os.path.samestat(now, each) for each in self._hollow):
                    self._members(opened, shown, depth + 1)
        self._send(Kind.END, b"")

    def _members(self, folder: int, shown: str, depth: int) -> None:
        _check_depth(depth)
        for name in sorted(os.listdir(folder)):
            path = f"{shown}/{name}"
            # A running program may remove a file between the listing and its turn.
            with _explained("read", path), contextlib.suppress(FileNotFoundError):
                if _can_be_copied(status := os.lstat(name, dir_fd=folder)):
                    self._entry(folder, name, status, path, depth)
                else:
                    self._send(Kind.SKIPPED, os.fsencode(path))

    def _content(self, file: int, size: int) -> None:
        """Send no more than it had, so that a growing log ends. The kernel's files say 0."""
        left = size or MOST_BYTES
        while left and (data := os.read(file, min(left, MAX_BYTES))):
            self._send(Kind.DATA, data)
            left -= len(data)

    def _begin(self, name: str, status: os.stat_result, link: str = "") -> None:
        changed = max(-_LATEST, min(status.st_mtime_ns, _LATEST))
        header = HEADER.pack(status.st_mode, status.st_uid, status.st_gid, changed)
        self._send(Kind.ENTRY, header + os.fsencode(f"{name}\0{link}"))


@dataclasses.dataclass(frozen=True)
class _Entry:
    mode: int
    owner: int
    group: int
    changed: int
    name: str
    link: str


class Receiver:
    """Writes what a Sender sends. A file gets its name only once it is whole."""

    def __init__(
        self, frames: Iterator[tuple[int, bytes]], keep_owners: bool, is_trusted: bool
    ) -> None:
        """Only a trusted sender can set setuid and setgid, or have a link as the target."""
        self._frames, self._keep_owners, self._is_trusted = frames, keep_owners, is_trusted
        self._entries = self._bytes = 0
        # The first few of what the sender has left out.
        self.skipped: list[str] = []

    def receive(self, target: str, name: str | None) -> None:
        """`name` is what `name_of` says of the source. The sender's own word is not used."""
        if os.path.islink(target):
            if not self._is_trusted:
                # An earlier copy may have made it.
                raise CopyFailed(
                    f"{target} is a link. Name what it leads to, or for a folder add a slash."
                )
            target = os.path.realpath(target)
        entry = self._entry(self._next(Kind.ENTRY)[1])
        is_folder = stat.S_ISDIR(entry.mode)
        if not (_is_name(name) if name is not None else is_folder):
            raise CopyFailed(_MALFORMED)
        if not os.path.isdir(target):
            if target.endswith("/") and not is_folder:
                raise CopyFailed(f"There is no folder {target}. Make it, or drop the slash.")
            target, name = os.path.split(target.rstrip("/"))
        with (
            _explained("write to", target or "."),
            _closing(os.open(target or ".", os.O_RDONLY | os.O_DIRECTORY)) as folder,
        ):
            if name is None:
                self._fill(folder, target, 1)
            else:
                self._make(folder, name, entry, os.path.join(target, name), 0)

    def _make(self, folder: int, name: str, entry: _Entry, shown: str, depth: int) -> None:
        with _explained("write", shown):
            there = None
            with contextlib.suppress(FileNotFoundError):
                there = os.lstat(name, dir_fd=folder)
            is_folder = stat.S_ISDIR(entry.mode)
            if there and (stat.S_ISDIR(there.st_mode) != is_folder or not _can_be_copied(there)):
                raise CopyFailed(
                    f"{shown} is of another kind than its source, and is not replaced. "
                    "Remove it, or copy to another place."
                )
            if not is_folder:
                self._replace(folder, name, entry)
                return
            if not there:
                os.mkdir(name, 0o700, dir_fd=folder)
            flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
            with _closing(os.open(name, flags, dir_fd=folder)) as inner:
                self._fill(inner, shown, depth + 1)
                # A folder that was there keeps its owner and its mode.
                if not there:
                    self._describe(inner, entry)

    def _fill(self, folder: int, shown: str, depth: int) -> None:
        _check_depth(depth)
        while (frame := self._next(Kind.ENTRY, Kind.SKIPPED, Kind.END))[0] != Kind.END:
            self._entries += 1
            if self._entries > MOST_ENTRIES:
                raise CopyFailed(f"The copy has over {MOST_ENTRIES} files. Copy it in parts.")
            if frame[0] == Kind.SKIPPED:
                note_skipped(self.skipped, frame[1])
                continue
            if not _is_name((entry := self._entry(frame[1])).name):
                raise CopyFailed(_MALFORMED)
            self._make(folder, entry.name, entry, os.path.join(shown, entry.name), depth)

    def _replace(self, folder: int, name: str, entry: _Entry) -> None:
        draft = f".nested-cp-{os.urandom(8).hex()}"
        try:
            if stat.S_ISLNK(entry.mode):
                os.symlink(entry.link, draft, dir_fd=folder)
                if self._keep_owners:
                    os.chown(draft, entry.owner, entry.group, dir_fd=folder, follow_symlinks=False)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with os.fdopen(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as file:
                    file.writelines(self._content())
                    file.flush()
                    self._describe(file.fileno(), entry)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            raise

    def _content(self) -> Iterator[bytes]:
        while (frame := self._next(Kind.DATA, Kind.END))[0] != Kind.END:
            self._bytes += len(frame[1])
            if self._bytes > MOST_BYTES:
                raise CopyFailed(f"The copy is over {MOST_BYTES >> 30} GiB. Copy it in parts.")
            yield frame[1]

    def _describe(self, descriptor: int, entry: _Entry) -> None:
        if self._keep_owners:
            try:
                os.fchown(descriptor, entry.owner, entry.group)
            except OSError as error:
                raise CopyFailed(
                    f"Cannot give a file to {entry.owner}:{entry.group}: {error.strerror}. "
                    "Copy without keeping the owners."
                ) from None
        os.fchmod(descriptor, entry.mode & (0o7777 if self._is_trusted else 0o1777))
        os.utime(descriptor, ns=(entry.changed, entry.changed))

    def _entry(self, data: bytes) -> _Entry:
        try:
            name, link = os.fsdecode(data[HEADER.size :]).split("\0")
            mode, owner, group, changed = HEADER.unpack_from(data)
        except (ValueError, struct.error):
            raise CopyFailed(_MALFORMED) from None
        if mode & ~0o7777 not in _KINDS or _NO_ID in (owner, group):
            raise CopyFailed(_MALFORMED)
        return _Entry(mode, owner, group, changed, name, link)

    def _next(self, *expected: Kind) -> tuple[int, bytes]:
        return expect(self._frames, *expected)


def expect(frames: Iterator[tuple[int, bytes]], *kinds: Kind) -> tuple[int, bytes]:
    """The next frame, which has to be of one of these kinds."""
    if (frame := next(frames, None)) is None:
        raise CopyFailed(CUT)
    if frame[0] not in kinds:
        raise CopyFailed(printable(frame[1]) if frame[0] == Kind.FAILURE else _MALFORMED)
    return frame


def note_skipped(skipped: list[str], path: bytes) -> None:
    if len(skipped) < _MOST_SKIPPED:
        skipped.append(printable(path))


def _is_name(name: str) -> bool:
    return name not in ("", ".", "..") and "/" not in name


def _can_be_copied(status: os.stat_result) -> bool:
    return stat.S_IFMT(status.st_mode) in _KINDS


def _check_depth(depth: int) -> None:
    if depth > MOST_DEPTH:
        raise CopyFailed(f"The copy has folders over {MOST_DEPTH} deep. Copy it in parts.")


@contextlib.contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except ConnectionError:
        raise CopyFailed(CUT) from None
    except OSError as error:
        raise CopyFailed(f"Cannot {verb} {path}: {error.strerror}.") from None


@contextlib.contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)
