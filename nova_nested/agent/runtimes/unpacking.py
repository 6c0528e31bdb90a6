"""Turning a container image, of whichever format its content shows, into a filesystem in a file.

That filesystem bounds what a decompression bomb can fill. The tools refuse members that climb out,
and should an archive trick them all the same, there is nothing else that they can write to.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec

from nova_nested.agent import commands, mounts
from nova_nested.agent.errors import AgentError
from nova_nested.agent.runtimes import launch, rootfs
from nova_nested.protocol.messages import Cause

_GIB = 1024**3
_SECONDS = 840
_OPTIONS = "nosuid,noexec,noinit_itable"
_TAR = (
    # An xz header may ask for a dictionary of several GiB.
    *("prlimit", f"--as={_GIB}", "tar", "--extract", "--force-local"),
    *("--numeric-owner", "--same-owner", "--same-permissions"),
    *("--xattrs", "--xattrs-include=security.capability"),
    *("--anchored", "--exclude=dev/*", "--exclude=./dev/*"),
)
_BOUNDED = ("prlimit", f"--data={2 * _GIB}")
# The file that marks each kind of archive of layers, and skopeo's name for the kind.
_TRANSPORTS = {"manifest.json": "docker-archive", "oci-layout": "oci-archive"}


class _Bundle(msgspec.Struct):
    process: launch.Launch


def unpack(archive: Path, image: Path, limit_gb: int, stage: Path) -> None:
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
            command = [*_BOUNDED, "unsquashfs", "-q", "-n", "-f", "-d", root, archive]
        else:
            command = [*_TAR, "--file", archive, "--directory", root]
        _run(command, root, limit_gb)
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
        _run(
            [*tools, *copy, *layers, f"{transport}:{archive}", f"oci:{work}/oci:it"], work, limit_gb
        )
        _run(
            [*tools, "umoci", "unpack", "--image", f"{work}/oci:it", bundle], root.parent, limit_gb
        )
        process = msgspec.json.decode((bundle / "config.json").read_bytes(), type=_Bundle).process
        (bundle / "rootfs").rename(root)
        shutil.rmtree(bundle)
        (root / launch.FILE).unlink(missing_ok=True)
        (root / launch.FILE).write_bytes(msgspec.json.encode(process))
        commands.run("umount", "-n", root.parent, work)

    rootfs.make_disk(image, limit_gb, journal=False)
    if transport := mounts.privately(stage, extract):
        _require({"skopeo": "skopeo", "umoci": "umoci"})
        try:
            image.unlink()
            rootfs.make_disk(image, limit_gb, journal=False)
            rootfs.make_disk(scratch, 3 * limit_gb, journal=False)
            mounts.privately(stage, lambda: flatten(transport))
        finally:
            scratch.unlink(missing_ok=True)


def _require(packages: dict[str, str]) -> None:
    if problems := commands.missing(packages):
        raise AgentError(f"This host cannot unpack such an image. {problems[0]}")


def _run(command: Sequence[object], target: Path, limit_gb: int) -> None:
    try:
        commands.run(*command, timeout=_SECONDS)
    except commands.CommandFailed as error:
        room = os.statvfs(target)
        is_full = not room.f_favail or room.f_bavail < room.f_blocks // 100
        if is_full or "no space left" in error.output.lower():
            reason = f"it unpacks to more than the flavor's {limit_gb} GiB. Use a larger flavor."
        else:
            words = error.output.strip().partition("\n")[0].rpartition(' msg="')[2]
            reason = (
                f"it does not unpack ({words[-90:]}). "
                "Upload a whole root filesystem, or an archive of one image."
            )
        raise AgentError(reason, Cause.IMAGE_UNUSABLE) from None
