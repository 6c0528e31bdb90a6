"""The packages in which this machine's distribution has the programs that the agent runs."""

import contextlib
import platform
from pathlib import Path

from nova_nested.agent.system import commands

UEFI_FIRMWARE = "UEFI firmware"
# As os-release names them. Ubuntu is like Debian, and Rocky is like both of the others.
_FAMILIES = ("debian", "rhel", "fedora")
# By program: its package in each family. Empty where the family may have none.
_PACKAGES = {
    **{
        each: (each, each, each)
        for each in ("bzip2", "crun", "grep", "gzip", "runc", "skopeo", "swtpm", "tar", "zstd")
    },
    **dict.fromkeys(("blkid", "nsenter", "prlimit", "setpriv", "unshare"), ("util-linux",) * 3),
    "apparmor_parser": ("apparmor", "", ""),
    "find": ("findutils",) * 3,
    "genisoimage": ("genisoimage", "xorriso", "xorriso"),
    "ip": ("iproute2", "iproute", "iproute"),
    "lxcfs": ("lxcfs", "lxcfs from EPEL", "lxcfs"),
    "mkfs.ext4": ("e2fsprogs",) * 3,
    "mount": ("mount", "util-linux", "util-linux"),
    "nbdfuse": ("libnbd-bin", "nbdfuse", "nbdfuse"),
    "nft": ("nftables",) * 3,
    "qemu-img": ("qemu-utils", "qemu-img", "qemu-img"),
    # Debian has moved it from the second to the first.
    "qemu-storage-daemon": ("qemu-utils and qemu-system-common", "qemu-img", "qemu-img"),
    "qemu-system-x86_64": ("qemu-system-x86", "qemu-kvm-core", "qemu-kvm-core"),
    "tc": ("iproute2", "iproute-tc", "iproute-tc"),
    "umoci": ("umoci", "", ""),
    "unsquashfs": ("squashfs-tools",) * 3,
    "xz": ("xz-utils", "xz", "xz"),
    UEFI_FIRMWARE: ("ovmf", "edk2-ovmf", "edk2-ovmf"),
}


def missing(*programs: str) -> list[str]:
    """A problem for each absent program, with its remedy."""
    return [f"{each} is missing. {remedy(each)}" for each in programs if not commands.find(each)]


def remedy(program: str) -> str:
    """The sentence that says how to install a program here."""
    by_family = dict(zip(_FAMILIES, _PACKAGES.get(Path(program).name, ()), strict=False))
    if package := by_family.get(_family()):
        return f"Install the package{'s' * (' and ' in package)} {package}."
    return "Install it from your distribution, or else from its own project."


def _family() -> str:
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        alike = (release["ID"], *release.get("ID_LIKE", "").split())
        return next((each for each in alike if each in _FAMILIES), "")
    return ""
