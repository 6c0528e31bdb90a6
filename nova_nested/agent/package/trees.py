"""The installed versions of the agent, each a tree with its own Python."""

import contextlib
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import commands, installation
from nova_nested.common import files

_LINK_IN_PATH = Path("/usr/local/bin/nova-nested-agent")
_DRAFT = ".upgrade."


def of_version(version: str) -> Path:
    if not version[0].isdecimal():
        raise AgentError(f"{version} is not a version of the agent. Tell the cloud's operator.")
    return installation.HOME / version


@contextlib.contextmanager
def draft() -> Iterator[Path]:
    """A folder beside the trees, from which a move is atomic and keeps SELinux's labels."""
    installation.HOME.mkdir(0o755, parents=True, exist_ok=True)
    for stale in installation.HOME.glob(f"{_DRAFT}*"):
        shutil.rmtree(stale)
    with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=installation.HOME) as folder:
        yield Path(folder)


def unpack(archive: IO[bytes], folder: Path, tree: Path) -> None:
    """Unpack an archive into a draft folder, and give the tree its name once it is on the disk."""
    try:
        with tarfile.open(fileobj=archive) as opened:
            opened.extractall(folder, filter="data")
        commands.run("sync", "--file-system", folder)
        (folder / tree.name).rename(tree)
    except (tarfile.TarError, OSError) as error:
        raise AgentError(
            f"Cannot unpack the agent into {tree}: {error}. Check that the disk has room."
        ) from None
    if commands.find("restorecon"):
        commands.run("restorecon", "-R", tree)


def current() -> Path | None:
    return installation.CURRENT.resolve() if installation.CURRENT.exists() else None


def make_current(tree: Path) -> None:
    _link(installation.CURRENT, Path(tree.name))
    _link(_LINK_IN_PATH, installation.CURRENT / installation.COMMAND)


def of_process(pid: int | str) -> Path | None:
    """The tree whose Python a process runs, if it is one of ours."""
    with contextlib.suppress(OSError, IndexError):
        tree = Path(f"/proc/{pid}/exe").readlink().parents[1]
        return tree if tree.parent == installation.HOME.resolve() else None
    return None


def remove_unused(*kept: Path | None) -> None:
    """Remove the other trees, but for those of helpers that outlived their agent."""
    in_use = {of_process(each.name) for each in Path("/proc").glob("[0-9]*")}
    needed = {each.name for each in (*kept, current(), *in_use) if each}
    for command in list(installation.HOME.glob(f"[0-9]*/{installation.COMMAND}")):
        if (tree := command.parents[1]).name not in needed:
            # It loses its name first, so that no half of a tree passes for a whole one.
            with draft() as folder:
                tree.rename(folder / tree.name)


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(0o755, parents=True, exist_ok=True)
    new = link.with_name(f".{link.name}.{os.getpid()}")
    new.symlink_to(target)
    new.replace(link)
    files.flush(link.parent)
