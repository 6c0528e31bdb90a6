"""Turning a container image, of whichever format its content shows, into a filesystem in a file.

That filesystem bounds what a decompression bomb can fill. The tools refuse members that climb out,
and should an archive trick them all the same, there is nothing else that they can write to.
"""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from nova_nested.agent import commands, mounts, space
from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.runtimes import archive as archives
from nova_nested.agent.runtimes import ext4, launch, rootfs
from nova_nested.protocol.messages import Cause

_GIB = space.GIB
_SMALLEST = 16 * space.MIB
_OPTIONS = "nosuid,noexec,noinit_itable"
# An xz header may ask for a dictionary of several GiB.
_READER = ("prlimit", f"--as={_GIB}", "tar", "--force-local")
_TAR = (
    *(*_READER, "--extract", "--same-owner", "--same-permissions", *archives.ATTRIBUTES),
    # A folder's default ACL must not pass to the files that are unpacked into it.
    "--delay-directory-restore",
    *("--anchored", "--exclude=dev/*", "--exclude=./dev/*"),
)
# In a long listing, tar puts a plus after the mode of a member that has an ACL of its own form.
_ANY_ACL = '"$@" --list --verbose --acls | grep --count --max-count=1 "^.\\{10\\}+"; true'
_BOUNDED = ("prlimit", f"--data={2 * _GIB}")
# The file that marks each kind of archive of layers, and skopeo's name for the kind.
_TRANSPORTS = {"manifest.json": "docker-archive", "oci-layout": "oci-archive"}


class _Bundle(msgspec.Struct):
    process: launch.Launch


class _Full(Exception):
    """The filesystem that was unpacked into."""


def unpack(archive: Path, image: Path, limit_gb: int, stage: Path, free: space.FreeSpace) -> None:
    root = stage / "image" / "root"
    scratch = image.with_name(f"{image.name}.scratch")

    def extract() -> str | None:
        mounts.loop(image, root.parent, _OPTIONS)
        root.mkdir()
        mounts.seal_all_but(root.parent)
        with archive.open("rb") as file:
            is_squashfs = file.read(4) == b"hsqs"
        if is_squashfs:
            _require({"unsquashfs": "squashfs-tools"})
            _run([*_BOUNDED, "unsquashfs", "-q", "-n", "-f", "-d", root, archive], root)
        else:
            _untar(archive, root)
        names = {each.name for each in root.iterdir()}
        found = [kind for mark, kind in _TRANSPORTS.items() if mark in names]
        commands.run("umount", "-n", root.parent)
        return found[0] if found and names.isdisjoint(("bin", "sbin", "usr", "etc")) else None

    def flatten(transport: str) -> None:
        work, bundle = stage / "scratch", root.parent / "bundle"
        mounts.loop(image, root.parent, _OPTIONS)
        mounts.loop(scratch, work, _OPTIONS)
        mounts.seal_all_but(root.parent, work)
        tools = ("env", f"TMPDIR={work}", f"HOME={work}", *_BOUNDED)
        copy = ("skopeo", "--insecure-policy", "--tmpdir", work, "copy", "--quiet")
        # umoci reads only layers under gzip.
        layers = ("--format=oci", "--dest-compress-format=gzip", "--dest-compress-level=1")
        _run([*tools, *copy, *layers, f"{transport}:{archive}", f"oci:{work}/oci:it"], work)
        _run([*tools, "umoci", "unpack", "--image", f"{work}/oci:it", bundle], root.parent)
        process = msgspec.json.decode((bundle / "config.json").read_bytes(), type=_Bundle).process
        (bundle / "rootfs").rename(root)
        shutil.rmtree(bundle)
        (root / launch.FILE).unlink(missing_ok=True)
        (root / launch.FILE).write_bytes(msgspec.json.encode(process))
        commands.run("umount", "-n", root.parent, work)

    with _filesystems({image: 1}, limit_gb, free):
        transport = mounts.privately(stage, extract)
    if transport:
        _require({"skopeo": "skopeo", "umoci": "umoci"})
        try:
            with _filesystems({image: 1, scratch: 3}, limit_gb, free):
                mounts.privately(stage, lambda: flatten(transport))
        finally:
            scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def _filesystems(shares: dict[Path, int], limit_gb: int, free: space.FreeSpace) -> Iterator[None]:
    """Each is a multiple of the limit, or less if the host could not bear their filling up."""
    # The server's copy of the image needs as much again.
    bearable = free.available() // (sum(shares.values()) + 1)
    size = min(limit_gb * _GIB, max(bearable - bearable % space.MIB, _SMALLEST))
    with free.claim(size * sum(shares.values()), "unpacking the image"):
        for file, share in shares.items():
            ext4.make(file, share * size)
        try:
            yield
        except _Full:
            if size == limit_gb * _GIB:
                raise rootfs.too_large(limit_gb) from None
            raise free.shortage(f"the image unpacks to over {size // space.MIB} MiB") from None


def _untar(archive: Path, root: Path) -> None:
    command = [*_TAR, "--file", archive, "--directory", root]
    _run(command, root)
    listing = ("sh", "-c", _ANY_ACL, "sh", *_READER, "--file", archive)
    if "1" not in commands.run(*listing, timeout=commands.LONG_SECONDS).splitlines():
        return
    # Those ACLs name users, so tar has to go over it again, knowing the image's and not the host's.
    for name in ("passwd", "group"):
        own, known = root / "etc" / name, root.parent / name
        is_plain = not own.parent.is_symlink() and not own.is_symlink() and own.is_file()
        shutil.copyfile(own, known) if is_plain else known.touch()
        mounts.cover(Path("/etc", name), known)
    shutil.rmtree(root)
    root.mkdir()
    _run([*command, "--acls"], root)


def _require(packages: dict[str, str]) -> None:
    if problems := commands.missing(packages):
        raise AgentError(f"This host cannot unpack such an image. {problems[0]}")


def _run(command: Sequence[object], target: Path) -> None:
    try:
        said = commands.run(*command, timeout=commands.LONG_SECONDS)
        # tar only warns of an attribute that it could not set.
        if "no space left" in said.lower():
            raise _Full
    except CommandFailed as error:
        if ext4.is_full(target, error):
            raise _Full from None
        words = error.output.strip().partition("\n")[0].rpartition(' msg="')[2]
        raise AgentError(
            f"it does not unpack ({words[-90:]}). "
            "Upload a whole root filesystem, or an archive of one image.",
            Cause.IMAGE_UNUSABLE,
        ) from None
