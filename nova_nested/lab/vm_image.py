"""The VM image: Debian's kernel and packages, with the agent from this installation."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import nova_nested
from nova_nested.cmd.agent_package import agent_files, runtime
from nova_nested.lab import cache, layout, programs
from nova_nested.lab.layout import Lab, LabError

_PACKAGES = (
    *("linux-image-cloud-amd64", "kmod", "busybox-static", "base-files", "dash", "coreutils"),
    *(
        "sed",
        "python3",
        "crun",
        "e2fsprogs",
        "findutils",
        "grep",
        "gzip",
        "iproute2",
        "mount",
        "nftables",
        "tar",
        "util-linux",
    ),
)
_DISK_DRIVERS = ("virtio_pci", "virtio_blk", "ext4")
_SITE = "usr/lib/python3/dist-packages"
_FILES = {
    "etc/inittab": "::sysinit:/bin/sh /etc/boot\n::shutdown:/usr/bin/mount -o remount,ro /\n",
    "etc/acpi/PWRF/00000080": "#!/bin/sh\necho 'init: shutting down' >/dev/console\n"
    "busybox poweroff\n",
    "etc/passwd": "root:x:0:0:root:/root:/bin/sh\n",
    "usr/local/bin/nova-nested-agent": '#!/bin/sh\nexec python3 -m nova_nested.agent "$@"\n',
}


def build(lab: Lab, name: str = "vm", more: Sequence[str] = ()) -> dict[str, Path]:
    """Needs the network for the first build, so it runs outside the lab's namespaces.

    An image with `more` packages needs a name of its own.
    """
    if not shutil.which("apt-get") or os.uname().machine != "x86_64":
        raise LabError("The VM image is made of Debian's packages for x86_64. Use such a machine.")
    packages = (*_PACKAGES, *more)
    wanted = repr((packages, runtime.requirements())).encode()
    base = cache.folder_of(lab, f"{name}-base", wanted, functools.partial(_make_base, packages))
    agent = (Path(nova_nested.__file__).parents[1] / each for each in agent_files.modules())
    inputs = [Path(__file__), *layout.GUEST_FILES.glob("vm-*"), *agent]
    recipe = bytes(base) + b"".join(file.read_bytes() for file in sorted(inputs))
    made = cache.folder_of(
        lab, f"{name}-image", recipe, lambda lab, folder: _make_image(lab, base, folder)
    )
    return {part: made / part for part in ("disk", "kernel", "ramdisk")}


def _make_base(packages: Sequence[str], lab: Lab, root: Path) -> None:
    """Unpack the packages without running their scripts, which the guest does not need."""
    debs = lab.run / "debs"
    (debs / "partial").mkdir(parents=True)
    outside = lab.outer_environment()
    options = [f"Dir::Cache={debs}", "Dir::Cache::archives=.", "Dir::State::status=/dev/null"]
    # apt locks the folder of that status, which another lab's build would hold too.
    options += ["Debug::NoLocking=true", "APT::Sandbox::User=root"]
    programs.run(
        lab,
        *("apt-get", "install", "--yes", "--download-only", "--no-install-recommends"),
        *(f"--option={each}" for each in options),
        *packages,
        environment=outside,
    )
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    unpack = 'dpkg-deb --fsys-tarfile "$1" | tar -x --keep-directory-symlink -C "$2"'
    for package in debs.glob("*.deb"):
        programs.run(lab, "sh", "-c", unpack, "sh", package, root)
    shutil.rmtree(debs)
    for unneeded in ("doc", "info", "locale", "man", "perl", "perl5"):
        shutil.rmtree(root / "usr/share" / unneeded, ignore_errors=True)

    version = (root / "usr/bin/python3").readlink().name.removeprefix("python")
    programs.run(
        lab,
        *(sys.executable, "-m", "pip", "install", "--no-compile", "--only-binary=:all:"),
        *("--no-cache-dir", "--python-version", version, "--target", root / _SITE),
        *runtime.requirements(),
        environment=outside,
    )
    programs.run(lab, "chroot", root, "depmod", _kernel_release(root))
    _compile(lab, root, f"/usr/lib/python{version}", f"/{_SITE}")


def _make_image(lab: Lab, base: Path, folder: Path) -> None:
    root = folder / "root"
    programs.run(lab, "cp", "--archive", "--link", base, root)
    agent_files.copy(root / _SITE, nova_nested.__version__)
    _compile(lab, root, f"/{_SITE}/nova_nested")
    for name, content in _FILES.items():
        _put(root / name, content)
    _put(root / "etc/boot", (layout.GUEST_FILES / "vm-init").read_text())
    (root / "usr/sbin/init").unlink(missing_ok=True)
    (root / "usr/sbin/init").symlink_to("../bin/busybox")

    release = _kernel_release(root)
    (root / "boot" / f"vmlinuz-{release}").rename(folder / "kernel")
    _make_ramdisk(lab, root, release, folder / "ramdisk")
    programs.run(lab, "mkfs.ext4", "-q", "-b", "4096", "-d", root, folder / "raw", "1G")
    programs.run(
        lab, "qemu-img", "convert", "-f", "raw", "-O", "qcow2", folder / "raw", folder / "disk"
    )
    (folder / "raw").unlink()
    shutil.rmtree(root)


def _make_ramdisk(lab: Lab, root: Path, release: str, ramdisk: Path) -> None:
    tree = root.with_name("initramfs")
    for name in ("bin", "dev", "modules", "root"):
        (tree / name).mkdir(parents=True)
    shutil.copy(root / "usr/bin/busybox", tree / "bin")
    _put(tree / "init", (layout.GUEST_FILES / "vm-initramfs-init").read_text())
    needed = programs.run(
        lab, "chroot", root, "modprobe", "-S", release, "--show-depends", "--all", *_DISK_DRIVERS
    )
    modules = dict.fromkeys(re.findall(r"^insmod /(\S+)", needed, re.MULTILINE))
    for module in modules:
        shutil.copy(root / module, tree / "modules")
    _put(tree / "modules/order", "".join(f"/modules/{Path(each).name}\n" for each in modules))
    pack = 'find . | busybox cpio -o -H newc >"$1"'
    programs.run(lab, "sh", "-c", pack, "sh", ramdisk, folder=tree)
    shutil.rmtree(tree)


def _kernel_release(root: Path) -> str:
    return next((root / "usr/lib/modules").iterdir()).name


def _compile(lab: Lab, root: Path, *folders: str) -> None:
    """Compile Python's modules ahead, which would take an emulated guest minutes."""
    programs.run(lab, "chroot", root, "python3", "-m", "compileall", "-q", *folders)


def _put(path: Path, content: str) -> None:
    """Replaces, since the file may be a hard link into the cached base."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(content)
    path.chmod(0o755 if content.startswith("#!") else 0o644)
