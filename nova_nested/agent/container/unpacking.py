"""Turning a container image, of whichever format its content shows, into a filesystem in a file.

That filesystem bounds what a decompression bomb can fill. The tools refuse members that climb out,
and should an archive trick them all the same, there is nothing else that they can write to.
"""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from nova_nested.agent.container import archive as archives
from nova_nested.agent.container import launch, layouts, owners, probes, rootfs
from nova_nested.agent.errors import AgentError, CommandFailed, UnusableImage
from nova_nested.agent.runtime import healthcheck
from nova_nested.agent.state import space
from nova_nested.agent.system import commands, ext4, mounts
from nova_nested.protocol import features
from nova_nested.protocol.features import Feature

_GIB = space.GIB
_SMALLEST = 16 * space.MIB
_OPTIONS = "nosuid,noexec,noinit_itable"
# An xz header may ask for a dictionary of several GiB.
_READER = ("prlimit", f"--as={_GIB}", "tar", "--force-local")
_TOPS = ("", *layouts.EXPORTS.values())
_TAR = (
    *(*_READER, "--extract", "--same-owner", "--same-permissions", *archives.ATTRIBUTES),
    # A folder's default ACL must not pass to the files that are unpacked into it.
    "--delay-directory-restore",
    "--anchored",
    *(f"--exclude={dot}{Path(top, 'dev')}/*" for dot in ("", "./") for top in _TOPS),
)
# In a long listing, tar puts a plus after the mode of a member that has an ACL of its own form.
_ANY_ACL = '"$@" --list --verbose --acls | grep --count --max-count=1 "^.\\{10\\}+"; true'
_BOUNDED = ("prlimit", f"--data={2 * _GIB}")


class _Full(Exception):
    """The filesystem that was unpacked into."""


def unpack(archive: Path, image: Path, limit_gb: int, stage: Path, free: space.FreeSpace) -> None:
    root = stage / "image" / "root"
    layers, scratch = (image.with_name(f"{image.name}.{each}") for each in ("layers", "scratch"))

    def extract() -> str | None:
        mounts.loop(image, root.parent, _OPTIONS)
        root.mkdir()
        mounts.seal_all_but(root.parent)
        if outer is Feature.SQUASHFS_IMAGES:
            _run([*_BOUNDED, "unsquashfs", "-q", "-n", "-f", "-d", root, archive], root)
        else:
            _untar(archive, root)
        if (kind := layouts.kind_of_layers(root)) == layouts.OCI:
            layouts.keep_own_platform(root)
        if not kind:
            owners.note_in_image(root)
        ext4.unmount(image, root.parent)
        return kind

    def flatten(kind: str) -> None:
        given, work, bundle = stage / "layers" / "root", stage / "scratch", root.parent / "bundle"
        mounts.loop(layers, given.parent, "ro,nosuid,noexec,nosymfollow")
        mounts.loop(image, root.parent, _OPTIONS)
        mounts.loop(scratch, work, _OPTIONS)
        mounts.seal_all_but(root.parent, work)
        source, flat = f"oci:{given}", f"{work}/oci:it"
        if kind == layouts.DOCKER:
            # skopeo reads this kind only as an archive, and not under every compression.
            _run(["tar", "--create", "--file", work / "plain", "--directory", given, "."], work)
            source = f"docker-archive:{work}/plain"
        tools = ("env", f"TMPDIR={work}", f"HOME={work}", *_BOUNDED)
        skopeo = (*tools, "skopeo", "--insecure-policy", "--tmpdir", work)
        # umoci reads only layers under gzip.
        as_gzip = ("--format=oci", "--dest-compress-format=gzip", "--dest-compress-level=1")
        _run([*skopeo, "copy", "--quiet", *as_gzip, source, f"oci:{flat}"], work)
        _run([*tools, "umoci", "unpack", "--image", flat, bundle], root.parent)
        settings = _run([*skopeo, "inspect", "--config", "--raw", f"oci:{flat}"], work)
        process = layouts.first_process(settings, (bundle / "config.json").read_bytes())
        # HEALTHCHECK is Docker's own, and the copy has dropped it.
        original = _run([*skopeo, "inspect", "--config", "--raw", source], work)
        process = msgspec.structs.replace(process, check=healthcheck.of_image(original))
        (bundle / "rootfs").rename(root)
        shutil.rmtree(bundle)
        owners.note_in_image(root)
        (root / launch.FILE).unlink(missing_ok=True)
        (root / launch.FILE).write_bytes(msgspec.json.encode(process))
        commands.run("umount", "-n", work, given.parent)
        ext4.unmount(image, root.parent)

    with archive.open("rb") as file:
        if outer := features.to_open(file.read(features.MAGIC_BYTES)):
            _require(outer)
    with _filesystems({image: 1}, limit_gb, free):
        kind = mounts.privately(stage, extract)
    if kind:
        _require(Feature.OCI_IMAGES)
        try:
            image.rename(layers)
            with _filesystems({image: 1, scratch: 3}, limit_gb, free):
                mounts.privately(stage, lambda: flatten(kind))
        finally:
            for each in (layers, scratch):
                each.unlink(missing_ok=True)


@contextlib.contextmanager
def _filesystems(shares: dict[Path, int], limit_gb: int, free: space.FreeSpace) -> Iterator[None]:
    """Make scratch filesystems, each a multiple of the limit or less if the host lacks room."""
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
    layouts.lift_exported_root(root)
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
    # These two would keep the image's filesystem mounted.
    commands.run("umount", "-n", "/etc/passwd", "/etc/group")
    layouts.lift_exported_root(root)


def _require(feature: Feature) -> None:
    if problems := probes.lacking_for(feature):
        raise AgentError(f"This host cannot unpack such an image. {problems[0]}")


def _run(command: Sequence[object], target: Path) -> str:
    try:
        said = commands.run(*command, timeout=commands.LONG_SECONDS)
        # tar only warns of an attribute that it could not set.
        if "no space left" in said.lower():
            raise _Full
        return said
    except CommandFailed as error:
        if ext4.is_full(target, error):
            raise _Full from None
        words = error.output.strip().partition("\n")[0].rpartition(' msg="')[2]
        raise UnusableImage(
            f"it does not unpack ({words[-90:]}). "
            "Upload a whole root filesystem, or an archive of one image."
        ) from None
