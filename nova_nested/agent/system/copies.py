"""Copying a disk that is in use in two passes, so that its server stands still only for the second.

Where the filesystem can share blocks, as XFS and Btrfs can, a pass takes next to no time.
Elsewhere the second pass reads the disk again, and writes only what has changed.
"""

import errno
import fcntl
import os
import stat
from collections.abc import Callable
from concurrent import futures
from contextlib import AbstractContextManager
from pathlib import Path

import xxhash

_FICLONE = 0x40049409
_CHUNK = 1024**2
_ZEROS = bytes(_CHUNK)
_THREADS = 4

# Holds that many bytes of the host's free space, or raises.
Claim = Callable[[int], AbstractContextManager[None]]


class Copy:
    """A sparse copy of a file, which can be brought up to date."""

    def __init__(self, target: Path, claim: Claim) -> None:
        self._target, self._claim = target, claim
        # By the number of each chunk that has been written.
        self._digests: dict[int, int] = {}
        self._is_clone = False
        target.touch(0o600, exist_ok=False)

    def draft(self, source: Path) -> None:
        """Copy a file that may be changing."""
        self.update(source)
        # Otherwise the server's own flush would wait behind these writes, while it stands still.
        with self._target.open("rb") as written:
            os.fdatasync(written)
            os.posix_fadvise(written.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def update(self, source: Path, is_given_up: Callable[[], bool] = lambda: False) -> None:
        """Make the copy equal to a file that stands still, unless it is given up meanwhile."""
        with source.open("rb") as original, self._target.open("r+b") as copy:
            status = os.fstat(original.fileno())
            os.fchown(copy.fileno(), status.st_uid, status.st_gid)
            os.fchmod(copy.fileno(), stat.S_IMODE(status.st_mode))
            if self._is_clone:
                copy.truncate(0)
            self._is_clone = not self._digests and _clone(original.fileno(), copy.fileno())
            if not self._is_clone:
                copy.truncate(status.st_size)
                self._copy(original.fileno(), copy.fileno(), status.st_size, is_given_up)

    def _copy(self, original: int, copy: int, size: int, is_given_up: Callable[[], bool]) -> None:
        self._digests = {n: digest for n, digest in self._digests.items() if n * _CHUNK < size}
        # A chunk that has been written may have become a hole.
        chunks = sorted({*_chunks_with_data(original, size), *self._digests})

        def copy_share(share: int) -> None:
            buffer = memoryview(bytearray(_CHUNK))
            for number in chunks[share::_THREADS]:
                if is_given_up():
                    return
                data = buffer[: os.preadv(original, [buffer], number * _CHUNK)]
                digest, known = xxhash.xxh3_128(data).intdigest(), self._digests.get(number)
                if digest != known and (known is not None or not _ZEROS.startswith(data)):
                    _write(copy, data, number * _CHUNK)
                    self._digests[number] = digest

        with (
            self._claim((len(chunks) - len(self._digests)) * _CHUNK),
            futures.ThreadPoolExecutor(_THREADS) as pool,
        ):
            list(pool.map(copy_share, range(_THREADS)))


def _clone(original: int, copy: int) -> bool:
    try:
        fcntl.ioctl(copy, _FICLONE, original)
    except OSError:
        os.ftruncate(copy, 0)
        return False
    return True


def _chunks_with_data(file: int, size: int) -> set[int]:
    found: set[int] = set()
    offset = 0
    while offset < size:
        try:
            start = os.lseek(file, offset, os.SEEK_DATA)
            end = min(os.lseek(file, start, os.SEEK_HOLE), size)
        except OSError as error:
            if error.errno == errno.ENXIO:
                break
            raise
        # In a first pass, the data may have become a hole between the two calls.
        after = max(-(-end // _CHUNK), start // _CHUNK + 1)
        found.update(range(start // _CHUNK, after))
        offset = after * _CHUNK
    return {each for each in found if each * _CHUNK < size}


def _write(file: int, data: memoryview, offset: int) -> None:
    while data:
        written = os.pwrite(file, data, offset)
        data, offset = data[written:], offset + written
