"""Debian with systemd: as a container image, and as the root of a test host."""

import hashlib
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from nova_nested.common import join_script
from nova_nested.lab import cache, programs
from nova_nested.lab.layout import Lab

_SUITE = "bookworm"
_IMAGE = ("systemd", "systemd-sysv", "dbus", "procps")
_TOOLS = ("busybox-static", "curl", "ethtool", "iptables", "runc")
# A host reaches no mirror. It has one of its own, from which the join script installs zstd.
# It has no Python, which the operator's machine takes from there.
_LEFT_OUT = ("python3-venv", "zstd")
_MIRROR = "var/cache/lab"
# These need a terminal or a mirror, or would act on the real machine's disks.
_UNFIT = (
    *("console-getty.service", "apt-daily.timer", "apt-daily-upgrade.timer"),
    *("fstrim.timer", "e2scrub_all.timer", "e2scrub_reap.service"),
)


def build(lab: Lab) -> Path:
    """A folder with `image.tar` and `root`. Needs the network for the first build."""
    recipe = Path(__file__).read_bytes() + repr(_installed()).encode()
    return cache.folder_of(lab, "debian", recipe, _make)


def install(lab: Lab, root: Path, files: Mapping[str, str]) -> None:
    """Make a machine's root, with these files more."""
    programs.run(lab, "cp", "--archive", "--reflink=auto", build(lab) / "root", root)
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


def _installed() -> list[str]:
    wanted = (*join_script.packages("apt_packages"), *join_script.packages("apt_vm_packages"))
    return [each for each in (*wanted, *_TOOLS) if each not in _LEFT_OUT]


def _make(lab: Lab, folder: Path) -> None:
    root, outside = folder / "root", lab.outer_environment()
    mirror = root / _MIRROR
    apt = 'APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get --yes --no-install-recommends'
    not_packed = "--exclude=./var/cache/apt/* --exclude=./var/lib/apt/lists/* --exclude=./dev/*"
    hooks = (
        f'set -f; tar -C "$1" --one-file-system {not_packed} -cf "$1/../image.tar" .',
        f'{apt} -o DPkg::Chroot-Directory="$1" install {shlex.join(_installed())}',
        f'mkdir -p "$1/{_MIRROR}/partial" && {apt} -o Dir::Cache::archives="$1/{_MIRROR}" '
        f"--download-only install {shlex.join(_LEFT_OUT)}",
    )
    programs.run(
        lab,
        *("mmdebstrap", "--quiet", "--variant=apt", f"--include={','.join(_IMAGE)}"),
        *("--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-exclude=/usr/share/locale/*"),
        *(f"--customize-hook={each}" for each in hooks),
        *(_SUITE, root),
        environment=outside,
    )
    shutil.rmtree(mirror / "partial")
    (mirror / "Packages").write_text(
        "".join(
            f"{programs.run(lab, 'dpkg-deb', '--field', deb)}Filename: ./{deb.name}\n"
            f"Size: {deb.stat().st_size}\n"
            f"SHA256: {hashlib.sha256(deb.read_bytes()).hexdigest()}\n\n"
            for deb in mirror.glob("*.deb")
        )
    )
    (root / "etc/apt/sources.list").write_text(f"deb [trusted=yes] file:/{_MIRROR} ./\n")
    (root / "etc/pip.conf").write_text(f"[global]\nno-index = true\nfind-links = /{_MIRROR}\n")
    (root / "etc/resolv.conf").write_text("")
    programs.run(lab, "chroot", root, "systemctl", "enable", "systemd-networkd")
    programs.run(lab, "chroot", root, "systemctl", "mask", *_UNFIT)
