"""Mounts that only the servers see."""

import contextlib
import ctypes
import functools
import os
import subprocess
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent import futures
from pathlib import Path, PurePosixPath
from typing import TypeVar

from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import commands
from nova_nested.agent.system import loop as loop_devices
from nova_nested.agent.system.id_map import IdMap

T = TypeVar("T")

_libc = ctypes.CDLL(None, use_errno=True)

_CLONE_FS, _CLONE_NEWNS = 0x200, 0x20000
_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8
_MS_RDONLY, _MS_NODEV = 1, 4
_DISK_OPTIONS = "nodev"
_MS_BIND, _MS_RECURSIVE = 0x1000, 0x4000
_MS_PRIVATE = 0x40000
_MS_PRIVATE_RECURSIVE = _MS_PRIVATE | _MS_RECURSIVE
_MS_SHARED_RECURSIVE = 0x100000 | _MS_RECURSIVE
_AT_FDCWD = -100
_AT_EMPTY_PATH = 0x1000
_OPEN_TREE_CLONE = 1
_MOVE_MOUNT_F_EMPTY_PATH, _MOVE_MOUNT_T_EMPTY_PATH = 4, 0x40
_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP = 28, 4
_AT_RECURSIVE = 0x8000
_MOUNT_ATTR_RDONLY, _MOUNT_ATTR_NOSUID, _MOUNT_ATTR_NODEV, _MOUNT_ATTR_NOEXEC = 1, 2, 4, 8
_MOUNT_ATTR_IDMAP = 0x100000
# The same on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442


def privately(stage: Path, work: Callable[[], T]) -> T:
    """Run `work` in a new mount namespace, with an empty tmpfs at `stage`.

    What it mounts lasts only while a process that it started uses it, so neither a failure nor a
    crash can leave a mount or a loop device behind.
    """

    def enter_and_work() -> T:
        _check(_libc.unshare(_CLONE_NEWNS), "make a mount namespace")
        _mount("none", Path("/"), None, _MS_PRIVATE_RECURSIVE)
        _mount("tmpfs", stage, "tmpfs", 0, "mode=0711")
        return work()

    stage.mkdir(exist_ok=True)
    # The namespace belongs to this one thread.
    with futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_work).result()


def seal_all_but(*writable: Path) -> None:
    """Make all other mounts read-only to what this thread starts. Call it within `privately`."""
    # A mount with a file open for writing cannot be sealed, and a new namespace has no such file.
    _check(_libc.unshare(_CLONE_NEWNS), "make a mount namespace")
    for path, flags, change in (
        (Path("/"), _AT_RECURSIVE, (_MOUNT_ATTR_RDONLY, 0)),
        *((each, 0, (0, _MOUNT_ATTR_RDONLY)) for each in writable),
    ):
        _check(_change(path, flags, *change), "seal mounts")


def loop(file: Path, target: Path, options: str) -> None:
    """Mount a file, by the device that it has if it has one: two would corrupt its filesystem."""
    with contextlib.ExitStack() as held:
        new = loop_devices.attached(file, 0, read_only="ro" in options.split(","))
        node = held.enter_context(loop_devices.on_file(file)) or held.enter_context(new)
        device(node, target, options)


def device(node: Path, target: Path, options: str = "") -> None:
    """Mount a block device. It may be mounted elsewhere too."""
    target.mkdir()
    commands.run("mount", "-n", "-t", "ext4", "-o", f"{_DISK_OPTIONS},{options}", node, target)


def empty_and_read_only(name: str, target: Path, owner: int) -> None:
    """Mount an empty, read-only folder. `name` shows as the mount's source."""
    target.mkdir()
    _mount(name, target, "tmpfs", _MS_RDONLY | _MS_NODEV, f"mode=755,uid={owner},gid={owner}")


def bind_restricted(source: Path, target: Path, options: Collection[str]) -> None:
    """Show a file or a folder with nosuid and nodev, and with ro, noexec or rbind if given."""
    target.mkdir() if source.is_dir() else target.touch()
    _mount(str(source), target, None, _MS_BIND | _MS_RECURSIVE * ("rbind" in options))
    added = _MOUNT_ATTR_NOSUID | _MOUNT_ATTR_NODEV | _MOUNT_ATTR_NOEXEC * ("noexec" in options)
    added |= _MOUNT_ATTR_RDONLY * ("ro" in options or "rro" in options)
    _check(_change(target, _AT_RECURSIVE, added, 0), f"restrict {source}")


def cover(file: Path, other: Path) -> None:
    _mount(str(other), file, None, _MS_BIND)


def share_all() -> None:
    """Pass later mounts on to the namespaces that are made from this one. Call it in `inside`."""
    _mount("none", Path("/"), None, _MS_SHARED_RECURSIVE)


def overlay(target: Path, layers: Sequence[Path]) -> None:
    """Mount folders over one another, read-only. The first is on top."""
    target.mkdir()
    options = f"lowerdir={':'.join(map(str, layers))},index=off,metacopy=off"
    # A device node opens by the flags of the overlay, whatever those of its layer.
    _mount("overlay", target, "overlay", _MS_NODEV, options)


def bind_shifted(source: Path, target: Path, ids: IdMap, to_guest: bool = False) -> None:
    """Show `source` at `target`, with the guest's IDs as the host's, or the other way round."""
    target.mkdir()
    with user_namespace(ids, to_guest) as owners, cloned(source, owners) as tree:
        attach(tree, target)


def detached(source: Path, ids: IdMap | None = None) -> int:
    """A detached mount for the caller to close. With a map, guest IDs show as the host's."""
    shifted = user_namespace(ids) if ids else contextlib.nullcontext()
    with shifted as owners, cloned(source, owners) as tree:
        return os.dup(tree)


def attach_in_guest(process_descriptor: int, tree: int, place: str, ids: IdMap) -> None:
    """Missing folders are made, as the guest's root."""

    def work() -> None:
        os.umask(0o022)
        # For this thread alone. The host's root cannot write through an ID map.
        _check(_libc.prctl(_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP, 0, 0, 0), "keep its rights")
        _libc.setfsuid(ids.first_id)
        _libc.setfsgid(ids.first_id)
        _enter(PurePosixPath(place), make=True)
        flags = _MOVE_MOUNT_F_EMPTY_PATH | _MOVE_MOUNT_T_EMPTY_PATH
        _check(_syscall(_MOVE_MOUNT, tree, b"", _AT_FDCWD, b"", flags), f"mount at {place}")

    inside(process_descriptor, work)


def unmount_in_guest(process_descriptor: int, place: str) -> bool:
    """Unmount a place in a running guest. Return False if the mount is busy."""

    def work() -> bool:
        _enter(PurePosixPath(place).parent, make=False)
        return not _libc.umount2(os.fsencode(PurePosixPath(place).name), _UMOUNT_NOFOLLOW)

    return inside(process_descriptor, work)


def detached_in_guest(process_descriptor: int, place: str) -> int | None:
    """A detached mount of a guest's folder, or None if the guest has no such folder."""

    def work() -> int:
        _enter(PurePosixPath(place), make=False)
        return detached(Path())

    with contextlib.suppress(FileNotFoundError):
        return inside(process_descriptor, work)
    return None


def lock(folder: Path) -> None:
    """Keep a guest from lifting the restrictions, such as read-only, of the mounts in a folder.

    The kernel locks those of the mounts that it copies for another user namespace. crun would hand
    a container clones of our own, so this puts such copies in their place.
    """
    clone = functools.partial(_clone, folder, _AT_RECURSIVE)
    with (
        _in_user_namespace("--mount") as holder,
        Path(f"/proc/{holder}/ns/mnt").open("rb") as copies,
    ):
        tree = inside(copies.fileno(), clone)
    try:
        attach(tree, folder)
    finally:
        os.close(tree)


def _enter(folder: PurePosixPath, make: bool) -> None:
    """Enter a folder without following a link, by which a guest could lead us out of its files."""
    for name in folder.parts:
        if make:
            with contextlib.suppress(FileExistsError):
                Path(name).mkdir()
        step = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            os.fchdir(step)
        finally:
            os.close(step)


def fuse_control(target: Path) -> None:
    target.mkdir()
    _mount("fusectl", target, "fusectl", 0)


@contextlib.contextmanager
def cloned(source: Path, owners: int | None = None) -> Iterator[int]:
    """A private mount of `source` that is nowhere yet. `owners` is a user namespace to map by."""
    tree = _clone(source)
    try:
        mapped = 0 if owners is None else _MOUNT_ATTR_IDMAP
        wanted = (ctypes.c_uint64 * 4)(mapped, 0, _MS_PRIVATE, owners or 0)
        result = _syscall(_MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH, wanted, ctypes.sizeof(wanted))
        _check(result, f"prepare a mount of {source.name}")
        yield tree
    finally:
        os.close(tree)


def attach(tree: int, target: Path) -> None:
    result = _syscall(_MOVE_MOUNT, tree, b"", _AT_FDCWD, bytes(target), _MOVE_MOUNT_F_EMPTY_PATH)
    _check(result, f"attach {target}")


def detach(target: Path) -> None:
    _check(_libc.umount2(bytes(target), _MNT_DETACH | _UMOUNT_NOFOLLOW), f"detach {target}")


def inside(process_descriptor: int, work: Callable[[], T]) -> T:
    """Run `work` among a guest's mounts. It must import nothing, and write to no file there."""

    def enter_and_work() -> T:
        _check(_libc.unshare(_CLONE_FS), "leave the agent's root")
        _check(_libc.setns(process_descriptor, _CLONE_NEWNS), "enter a container's mounts")
        return work()

    with futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_work).result()


@contextlib.contextmanager
def user_namespace(ids: IdMap, is_reversed: bool = False) -> Iterator[int]:
    form = "{host} {guest} {size}\n" if is_reversed else "{guest} {host} {size}\n"
    lines = "".join(form.format(guest=g, host=h, size=size) for g, h, size in ids.extents)
    with _in_user_namespace() as holder:
        for kind in ("uid", "gid"):
            Path(f"/proc/{holder}/{kind}_map").write_text(lines)
        with Path(f"/proc/{holder}/ns/user").open("rb") as namespace:
            yield namespace.fileno()


@contextlib.contextmanager
def _in_user_namespace(*options: str) -> Iterator[int]:
    """The ID of a process that waits in a new user namespace."""
    with subprocess.Popen(
        ["unshare", "--user", *options, "sh", "-c", "echo && read -r _"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=commands.ENVIRONMENT,
    ) as holder:
        if not holder.stdout or not holder.stdout.readline():
            raise AgentError("Cannot make a user namespace. Run 'nova-nested-agent check'.")
        yield holder.pid


def _clone(source: Path, flags: int = 0) -> int:
    flags |= _OPEN_TREE_CLONE | os.O_CLOEXEC
    return _check(_syscall(_OPEN_TREE, _AT_FDCWD, bytes(source), flags), "clone a mount")


def _change(path: Path, flags: int, added: int, removed: int) -> int:
    wanted = (ctypes.c_uint64 * 4)(added, removed)
    return _syscall(_MOUNT_SETATTR, _AT_FDCWD, bytes(path), flags, wanted, ctypes.sizeof(wanted))


def _syscall(*arguments: object) -> int:
    return int(_libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))


def _mount(source: str, target: Path, kind: str | None, flags: int, options: str = "") -> None:
    result = _libc.mount(
        os.fsencode(source),
        bytes(target),
        kind and kind.encode(),
        ctypes.c_ulong(flags),
        os.fsencode(options),
    )
    _check(result, f"mount {source}")


def _check(result: int, purpose: str) -> int:
    if result < 0:
        reason = os.strerror(ctypes.get_errno())
        raise AgentError(f"Cannot {purpose}: {reason}. Run 'nova-nested-agent check'.")
    return result
