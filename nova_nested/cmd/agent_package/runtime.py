"""What the agent runs on: conda-forge's Python, trimmed, and the wheels that the agent needs."""

import importlib.metadata
import json
import platform
import re
import shutil
from pathlib import Path

from nova_nested.cmd.agent_package import programs
from nova_nested.common.exceptions import ConfigError

PYTHON = "3.13"
LIBRARY = Path(f"lib/python{PYTHON}")
SITE = LIBRARY / "site-packages"
# By `uname -m`.
CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# OpenSSL reads its settings below the prefix that it was installed for. Only root may own that.
_PREFIX = "/opt/nova-nested/current"
_WHEEL_PLATFORMS = ("manylinux_2_28", "manylinux2014")
_UNUSED = (
    *("__pycache__", "site-packages", "config-*", "*.orig", "_sysconfigdata_*conda*"),
    *("ensurepip", "venv", "idlelib", "pydoc*", "_pyrepl", "turtle*", "tkinter", "_tkinter.*"),
    *("test", "_test*", "_ctypes_test.*", "xx*", "_xx*", "unittest", "doctest.py", "pdb.py"),
    *("curses", "_curses*", "readline.*", "sqlite3", "_sqlite3.*", "dbm", "xmlrpc", "wsgiref"),
    *("_codecs_*", "_interp*", "_bz2.*", "_lzma.*", "_uuid.*"),
)


def requirements() -> list[str]:
    declared = (each.partition(";") for each in importlib.metadata.requires("nova-nested") or [])
    return [requirement for requirement, _, marker in declared if '"agent"' in marker]


def fetch(architecture: str, prefix: Path) -> None:
    """Install the whole of conda-forge's Python. It runs only on that architecture."""
    if architecture not in CONDA_PLATFORMS:
        raise ConfigError(f"Build the agent on {' or '.join(CONDA_PLATFORMS)}, not {architecture}.")
    programs.run(
        *("micromamba", "create", "--quiet", "--yes", "--no-pyc", "--prefix", prefix),
        *("--relocate-prefix", _PREFIX, "--platform", CONDA_PLATFORMS[architecture]),
        *("--override-channels", "--channel", "conda-forge", f"python={PYTHON}"),
        *(["pip"] if architecture == platform.machine() else []),
    )


def make(architecture: str, prefix: Path, python: Path, tree: Path) -> None:
    """Fill `tree` from a fetched prefix. `python` is one of the same release that runs here."""
    (tree / "bin").mkdir(parents=True)
    shutil.copy(prefix / f"bin/python{PYTHON}", tree / "bin/python3")
    shutil.copytree(prefix / LIBRARY, tree / LIBRARY, ignore=shutil.ignore_patterns(*_UNUSED))
    programs.run(
        *(python, "-I", "-m", "pip", "install", "--no-compile", "--only-binary=:all:"),
        *(f"--platform={each}_{architecture}" for each in _WHEEL_PLATFORMS),
        *("--target", tree / SITE, *requirements()),
    )
    shutil.rmtree(tree / SITE / "bin", ignore_errors=True)
    # The agent does not use it, but websockets would load it.
    shutil.rmtree(tree / SITE / "python_socks/async_", ignore_errors=True)
    # PyYAML's parser in C is most of its size, and a few CDI files do not need that speed.
    for each in (tree / SITE).glob("yaml/_yaml*.so"):
        each.unlink()
    binaries = [tree / "bin/python3", *(tree / LIBRARY).rglob("*.so")]
    libraries = _copy_libraries(binaries, prefix, tree)
    _copy_licenses({"bin/python", *(f"lib/{each.name}" for each in libraries)}, prefix, tree)
    # Unlike binutils, elfutils reads every architecture.
    programs.run("eu-strip", *binaries, *libraries)
    # Without docstrings the agent takes 1 MiB less. Renamed, the files serve a plain `python3`.
    compile_modules(python, tree / LIBRARY, tree, optimization=2)
    for file in list(tree.rglob("*.opt-2.pyc")):
        file.rename(file.with_name(file.name.replace(".opt-2", "")))


def compile_modules(python: Path, folder: Path, tree: Path, optimization: int = 0) -> None:
    """Compile ahead, which saves a host time and memory. A hash outlasts any way of unpacking."""
    options = ("-q", "--invalidation-mode=checked-hash", "-s", tree, "-o", optimization)
    programs.run(python, "-I", "-B", "-X", "no_debug_ranges", "-m", "compileall", *options, folder)


def _copy_libraries(binaries: list[Path], prefix: Path, tree: Path) -> list[Path]:
    """Copy the shared libraries that the binaries load, but for glibc's, which the host has."""
    copied: list[Path] = []
    while binaries:
        listing = programs.run("eu-readelf", "--dynamic", *binaries)
        needed = set(re.findall(r"NEEDED.*\[(.+)]", listing))
        binaries = [
            Path(shutil.copy(prefix / "lib" / name, tree / "lib" / name))
            for name in sorted(needed)
            if (prefix / "lib" / name).exists() and not (tree / "lib" / name).exists()
        ]
        copied += binaries
    return copied


def _copy_licenses(taken: set[str], prefix: Path, tree: Path) -> None:
    """Give each conda package that has a file in the tree a folder, with its version's name."""
    for record in prefix.glob("conda-meta/*.json"):
        package = json.loads(record.read_bytes())
        if taken & set(package["files"]):
            (folder := tree / "licenses" / record.stem).mkdir(parents=True)
            (folder / "SPDX").write_text(f"{package['license']}\n")
            texts = Path(package["extracted_package_dir"], "info/licenses")
            if texts.is_dir():
                shutil.copytree(texts, folder, dirs_exist_ok=True)
