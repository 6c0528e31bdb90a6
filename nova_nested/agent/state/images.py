"""The host's cache of images. Each is one file, which servers hold by a hard link.

The disks of a server that moves or is unshelved wait here too, but are no part of the cache's size.
"""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

from nova_nested.agent.errors import AgentError
from nova_nested.common import files
from nova_nested.protocol.messages import Cause, Image

_KEEP_UNUSED_SECONDS = 24 * 3600
_WAITING = ".waiting"
# A disk waits for its server's other files. It goes once nothing has arrived for this long.
_GIVEN_UP_SECONDS = 3600


def folders(state_dir: Path) -> tuple[Path, Path]:
    """The folder of the images that are ready, and that of the files that a restart drops."""
    return state_dir / "images", state_dir / "incoming"


class ImageCache:
    """The images that have arrived, and those that are arriving."""

    def __init__(self, state_dir: Path, limit_gb: float = 20) -> None:
        self._limit = limit_gb * 1024**3
        self._ready, self._incoming = folders(state_dir)
        shutil.rmtree(self._incoming, ignore_errors=True)
        for folder in (self._ready, self._incoming):
            folder.mkdir(0o700, exist_ok=True)

    def has(self, image: Image) -> bool:
        """Whether the image is here. Asking counts as using it."""
        try:
            os.utime(self._file(image))
        except FileNotFoundError:
            return False
        return True

    def arriving(self) -> IO[bytes]:
        """A file for one stream of an image. An earlier stream of it may still be ending."""
        return tempfile.NamedTemporaryFile(dir=self._incoming)

    def keep(self, image: Image, sent: Path, convert: Callable[[Path, Path], None]) -> None:
        """Take in a file whose hash has been checked."""
        converted = sent.with_name(f"{sent.name}.converted")
        try:
            convert(sent, converted)
            converted.chmod(0o444)
            files.commit(converted, self._file(image))
        finally:
            converted.unlink(missing_ok=True)

    def hold(self, image: Image, link: Path) -> None:
        try:
            link.hardlink_to(self._file(image))
        except FileNotFoundError:
            raise AgentError(
                "The image is not on this host. Try again.", Cause.IMAGE_MISSING
            ) from None

    def drop_unused(self, images: Iterable[Image]) -> None:
        for image in images:
            self._drop(self._file(image), 0)

    def evict(self, unused_for: float = _KEEP_UNUSED_SECONDS) -> None:
        statuses = _statuses(self._ready)
        waiting = {file: statuses.pop(file) for file in list(statuses) if file.suffix == _WAITING}
        arrivals = (*waiting.values(), *_statuses(self._incoming).values())
        quiet_for = time.time() - max((each.st_ctime for each in arrivals), default=0)
        if quiet_for >= min(unused_for, _GIVEN_UP_SECONDS):
            for file in waiting:
                file.unlink(missing_ok=True)
        taken = sum(each.st_blocks * 512 for each in statuses.values())
        for file in sorted(statuses, key=lambda each: statuses[each].st_ctime_ns):
            self._drop(file, float("-inf") if taken > self._limit else unused_for)
            taken -= 0 if file.exists() else statuses[file].st_blocks * 512

    def forget(self, images: Iterable[Image]) -> None:
        for image in images:
            self._file(image).unlink(missing_ok=True)

    def _file(self, image: Image) -> Path:
        return self._ready / (image.key if image.keep else image.key + _WAITING)

    def _drop(self, file: Path, unused_for: float) -> None:
        with contextlib.suppress(FileNotFoundError):
            status = file.stat()
            # The change time moves whenever a server takes or gives up its link.
            if status.st_nlink == 1 and time.time() - status.st_ctime >= unused_for:
                file.unlink()


def _statuses(folder: Path) -> dict[Path, os.stat_result]:
    statuses = {}
    for file in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            statuses[file] = file.stat()
    return statuses
