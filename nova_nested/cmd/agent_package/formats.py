"""The package's three formats. The .deb and the .rpm carry the archive, and unpack it."""

import hashlib
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from nova_nested.cmd.agent_package import programs
from nova_nested.cmd.agent_package.agent_files import FILES
from nova_nested.common import files, join_script
from nova_nested.protocol.packages import Package

_NAME = "nova-nested-agent"
_SUMMARY = "Runs an OpenStack cloud's containers and VMs on this machine"
_SHARED = f"usr/share/{_NAME}"
_DEBIAN_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def archive(tree: Path, version: str, architecture: str, folder: Path) -> Package:
    path = folder / f"{_NAME}-{version}-{architecture}.tar.gz"
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as work:
        draft = Path(work, path.name)
        with tarfile.open(draft, "w:gz", compresslevel=6) as packed:
            packed.add(tree, version, filter=_as_roots)
        _place(draft, folder)
    content = path.read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    return Package(version, architecture, path.name, digest, len(content))


def deb(package: Package, folder: Path) -> Path:
    version = native_version(package.version)
    architecture = _DEBIAN_ARCHITECTURES[package.architecture]
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as work:
        root = _root_with(package, folder, Path(work))
        (control := root / "DEBIAN").mkdir()
        (control / "control").write_text(
            f"Package: {_NAME}\nVersion: {version}\nArchitecture: {architecture}\n"
            "Maintainer: nova-nested\nSection: admin\nPriority: optional\n"
            f"Depends: libc6 (>= 2.28)\nRecommends: {', '.join(_wanted('apt', package))}\n"
            f"Description: {_SUMMARY}\n"
        )
        for name, script in (("postinst", "after-install"), ("prerm", "before-removal")):
            (control / name).write_text(_script(script, package))
            (control / name).chmod(0o755)
        draft = Path(work, f"{_NAME}_{version}_{architecture}.deb")
        programs.run("dpkg-deb", "--root-owner-group", "-Znone", "--build", root, draft)
        return _place(draft, folder)


def rpm(package: Package, folder: Path) -> Path:
    def section(script: str) -> str:
        return _script(script, package).replace("%", "%%")

    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as work:
        root = _root_with(package, folder, Path(work))
        (spec := Path(work, "spec")).write_text(
            f"Name: {_NAME}\nVersion: {native_version(package.version)}\nRelease: 1\n"
            f"Summary: {_SUMMARY}\nLicense: Apache-2.0\nAutoReqProv: no\n"
            "Requires: glibc >= 2.28\nRequires(post): coreutils gzip tar\nRequires(preun): grep\n"
            f"Recommends: {' '.join(_wanted('dnf', package))}\n"
            f'%description\n{_SUMMARY}.\n%install\ncp -R "{root}/usr" "%{{buildroot}}"\n'
            f"%post\n{section('after-install')}%preun\n{section('before-removal')}"
            f"%files\n/{_SHARED}\n"
        )
        macros = (f"_topdir {work}", f"_dbpath {work}/db", "_binary_payload w1.gzdio")
        programs.run(
            *("rpmbuild", "-bb", "--quiet", "--target", f"{package.architecture}-linux"),
            *(f"--define={each}" for each in (*macros, "debug_package %{nil}")),
            spec,
        )
        return _place(next(Path(work).glob("RPMS/*/*.rpm")), folder)


def native_version(version: str) -> str:
    """A Python version for dpkg and rpm, which sort a pre-release first only after a tilde."""
    public, plus, local = version.partition("+")
    return re.sub(r"\.?(a|b|rc|dev)(?=\d)", r"~\1", public) + plus + local


def _as_roots(member: tarfile.TarInfo) -> tarfile.TarInfo:
    mode = 0o755 if member.mode & 0o100 else 0o644
    member.uid, member.gid, member.uname, member.gname, member.mode = 0, 0, "root", "root", mode
    # A fraction would give each member an extended header.
    member.mtime = int(member.mtime)
    return member


def _root_with(package: Package, folder: Path, work: Path) -> Path:
    (work / "root" / _SHARED).mkdir(parents=True)
    shutil.copy(folder / package.file, work / "root" / _SHARED)
    return work / "root"


def _wanted(manager: str, package: Package) -> list[str]:
    for_vms = join_script.packages(f"{manager}_vm_packages") * (package.architecture == "x86_64")
    return join_script.packages(f"{manager}_packages") + for_vms


def _script(name: str, package: Package) -> str:
    text = (FILES / f"{name}.sh").read_text().replace("@VERSION@", package.version)
    return text.replace("@ARCHIVE@", f"/{_SHARED}/{package.file}")


def _place(draft: Path, folder: Path) -> Path:
    """A gateway may be serving the folder, so a file gets its name only when it is whole."""
    draft.chmod(0o644)
    files.commit(draft, folder / draft.name)
    return folder / draft.name
