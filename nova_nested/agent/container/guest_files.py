"""The files of a container, as its own programs would find them."""

import contextlib
import dataclasses
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from nova_nested.agent.container import guest_reader
from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import commands
from nova_nested.common.process import Process

_MOST_LINKS = 40
_MOST_BYTES = 4 * 1024**2
_READ_SECONDS = 10


@dataclasses.dataclass(frozen=True)
class GuestFiles:
    """The files of a container that is not running, and so cannot change a link meanwhile."""

    root: Path
    # The folders that will be mounted over the root's, by their places.
    mounted: Mapping[str, Path] = dataclasses.field(default_factory=dict)

    def resolve(self, path: str) -> PurePosixPath | None:
        """The guest's path with no link in it, whether or not it exists. None for a loop."""
        found, left, links = PurePosixPath("/"), path.split("/"), 0
        while left:
            name = left.pop(0)
            found = found.parent if name == ".." else found / name
            if os.path.islink(self._on_host(found)):  # noqa: PTH114
                if (links := links + 1) > _MOST_LINKS:
                    return None
                target = str(self._on_host(found).readlink())
                found = PurePosixPath("/") if target.startswith("/") else found.parent
                left[:0] = target.split("/")
        return found

    def find(self, path: str) -> Path | None:
        """Where the host has that, if it is a plain file."""
        resolved = self.resolve(path)
        file = self._on_host(resolved) if resolved else None
        return file if file and os.path.isfile(file) else None  # noqa: PTH113

    def folder(self, path: str) -> Path | None:
        """Where the host has that, if it is a folder with no link on the way to it."""
        return self._on_host(PurePosixPath(path)) if self.is_plain_folder(path) else None

    def is_plain_folder(self, path: str) -> bool:
        """Whether the path is a folder, with no link on the way to it."""
        wanted = PurePosixPath("/", path)
        return self.resolve(path) == wanted and self._on_host(wanted).is_dir()

    def read(self, path: str, most: int = _MOST_BYTES) -> bytes:
        """The file's bytes, or none if it is not a plain file."""
        if file := self.find(path):
            with file.open("rb") as content:
                return content.read(most)
        return b""

    def write(self, path: str, content: bytes) -> None:
        """Write the file if possible. A full or odd disk must not keep the server down."""
        if not (resolved := self.resolve(path)):
            return
        with contextlib.suppress(OSError):
            for each in (*reversed(resolved.parents), resolved):
                if not (made := self._on_host(each)).exists():
                    made.touch(0o644) if each == resolved else made.mkdir(0o755)
                    os.chown(made, 0, 0)
            if made.is_file():
                made.write_bytes(content)

    def link(self, path: str, target: str) -> None:
        """Make the link if that is possible and nothing is in its place."""
        place = PurePosixPath(path)
        if folder := self.resolve(str(place.parent)):
            with contextlib.suppress(OSError):
                (made := self._on_host(folder) / place.name).symlink_to(target)
                os.lchown(made, 0, 0)

    def _on_host(self, path: PurePosixPath) -> Path:
        place = max(filter(path.is_relative_to, self.mounted), key=len, default="/")
        return self.mounted.get(place, self.root) / path.relative_to(place)


def read_running(guest: Process, first_id: int, path: str) -> bytes:
    """A file of a running container. Empty if it is not a plain file."""
    root = os.open(f"/proc/{guest.pid}/root", os.O_PATH | os.O_DIRECTORY)
    try:
        if not guest.is_running:
            raise AgentError("The server is not running. Start it first.")
        arguments = map(str, (guest_reader.__file__, root, first_id, path, _MOST_BYTES))
        reader = subprocess.Popen(
            [sys.executable, "-I", "-S", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=commands.ENVIRONMENT,
            pass_fds=[root],
        )
    finally:
        os.close(root)
    try:
        content, said = reader.communicate(timeout=_READ_SECONDS)
    except subprocess.TimeoutExpired:
        # It is not waited for: a read of the guest's own FUSE filesystem outlasts SIGKILL.
        reader.kill()
        content, said = b"", b"it does not answer"
    if reader.returncode != 0:
        reason = said.decode(errors="replace").strip()
        raise AgentError(f"Cannot read the container's {path}: {reason}. Give the user as UID:GID.")
    return content
