"""The disk of the lab's whole machine: Debian 13 with its own kernel, systemd and AppArmor.

Installing under emulation is slow, so the packages that the join script names are installed here.
Their list is read from that script, so the machine lacks whatever the script forgets.
"""

import functools
import shutil
from collections.abc import Mapping
from pathlib import Path

from nova_nested.common import join_script
from nova_nested.lab import cache, programs
from nova_nested.lab.layout import Lab

_SUITE = "trixie"
# A part of what any cloud image has. Python is not among it.
_BASE = (
    *("systemd-sysv", "udev", "dbus", "kmod", "apparmor", "initramfs-tools", "linux-image-amd64"),
    *("openssh-server", "ca-certificates", "curl", "procps", "nvme-cli"),
)
_BOOTSTRAP = (
    *("mmdebstrap", "--quiet", "--variant=minbase", f"--include={','.join(_BASE)}"),
    *("--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-exclude=/usr/share/locale/*"),
    "--skip=cleanup/apt/lists",
    # Under emulation, a ramdisk with every driver takes long to unpack.
    '--essential-hook=mkdir -p "$1/etc/initramfs-tools/conf.d" && cd "$1/etc/initramfs-tools" && '
    r"echo MODULES=list >conf.d/lab && printf 'virtio_pci\nvirtio_blk\next4\n' >modules",
    _SUITE,
)
# The machine reaches no mirror, and has a small one of its own. The join script installs the first
# of these from it, and the agent of an earlier release needs the second.
MIRROR = "/var/cache/lab"
_MIRRORED = ("squashfs-tools", "python3")
_INSTALL = f"""
    printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d
    export DEBIAN_FRONTEND=noninteractive
    apt-get update
    apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io "$@"
    apt-get clean
    apt-get install --yes --no-install-recommends --download-only {" ".join(_MIRRORED)}
    mkdir {MIRROR}; cd {MIRROR}; mv /var/cache/apt/archives/*.deb .
    for deb in *.deb; do
        mv "$deb" "${{deb%%_*}}.deb"; deb=${{deb%%_*}}.deb
        dpkg-deb --field "$deb"
        echo "Filename: ./$deb"; echo "Size: $(stat -c %s "$deb")"
        echo "SHA256: $(sha256sum "$deb" | cut -d ' ' -f 1)"; echo
    done >Packages
    echo 'deb [trusted=yes] file:{MIRROR} ./' >/etc/apt/sources.list
    rm -r /usr/sbin/policy-rc.d /var/lib/apt/lists/*; : >/etc/resolv.conf
    systemctl enable systemd-networkd
    systemctl mask apt-daily.timer apt-daily-upgrade.timer serial-getty@ttyS0.service
    systemctl mask nvmf-autoconnect.service nvmefc-boot-connections.service
"""
_DISK_SIZE = "20G"


def build(lab: Lab, files: Mapping[str, str]) -> None:
    """Make a folder with `disk`, `kernel`, `ramdisk` and root's ssh `key`.

    The disk has `files` too. The first build needs the network.
    """
    base = cache.folder_of(lab, "machine-base", repr(_BOOTSTRAP).encode(), _make_base)
    named = {*join_script.packages("apt_packages"), *join_script.packages("apt_vm_packages")}
    packages = sorted(named - set(_MIRRORED))
    recipe = repr((base.name, packages, _INSTALL, files)).encode()
    make = functools.partial(_make_image, base / "root", packages, files)
    cache.folder_of(lab, "machine-image", recipe, make)


def built(lab: Lab) -> Path:
    """The folder that `build` has made, of which the cache keeps only one."""
    return next(lab.cache.glob("machine-image-*"))


def _make_base(lab: Lab, folder: Path) -> None:
    programs.run(lab, *_BOOTSTRAP, folder / "root", environment=lab.outer_environment())


def _make_image(
    base: Path, packages: list[str], files: Mapping[str, str], lab: Lab, folder: Path
) -> None:
    root = folder / "root"
    programs.run(lab, "cp", "--archive", "--reflink=auto", base, root)
    programs.run(
        lab,
        *("unshare", "--pid", "--fork", "--mount-proc", f"--root={root}"),
        *("sh", "-ec", _INSTALL, "sh", *packages),
        environment=lab.outer_environment() | {"TMPDIR": "/tmp"},
    )
    programs.run(lab, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
    own = {"root/.ssh/authorized_keys": (folder / "key.pub").read_text()}
    for path, text in {**files, **own}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    for name, pattern in (("kernel", "vmlinuz-*"), ("ramdisk", "initrd.img-*")):
        shutil.copy(max((root / "boot").glob(pattern)), folder / name)
    programs.run(lab, "mkfs.ext4", "-q", "-d", root, folder / "disk", _DISK_SIZE)
    shutil.rmtree(root)
