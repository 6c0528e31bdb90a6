"""nova-nested-manage agent build"""

import os
import platform
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

import nova_nested
from nova_nested.cmd.agent_package import agent_files, formats, programs, runtime
from nova_nested.common import agent_packages, files, join_script
from nova_nested.protocol import packages

ARCHITECTURES = tuple(runtime.CONDA_PLATFORMS)
FORMATS = ("archive", "deb", "rpm")
_WRAPPERS = {"deb": ("dpkg-deb", formats.deb), "rpm": ("rpmbuild", formats.rpm)}


def build(folder: Path, architectures: Collection[str], wanted: Collection[str]) -> None:
    """Build into the folder that the gateway serves. Each format needs the archive."""
    wrappers = [_WRAPPERS[each] for each in _WRAPPERS if each in wanted]
    programs.require(["micromamba", "eu-strip", *(program for program, _ in wrappers)])
    # The services read the folder as other users.
    os.umask(0o022)
    (folder := folder.absolute()).mkdir(parents=True, exist_ok=True)
    version, native = nova_nested.__version__, platform.machine()
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as name:
        work = Path(name)
        for each in dict.fromkeys((native, *architectures)):
            print(f"Fetching Python {runtime.PYTHON} for {each} from conda-forge", flush=True)
            runtime.fetch(each, work / each)
        python = work / native / "bin/python"
        for each in dict.fromkeys(architectures):
            print(f"Building the agent {version} for {each}", flush=True)
            runtime.make(each, work / each, python, tree := work / f"tree-{each}")
            agent_files.add(tree, python, version)
            package = formats.archive(tree, version, each, folder)
            publish([package], folder)
            for file in (folder / package.file, *(wrap(package, folder) for _, wrap in wrappers)):
                print(f"Wrote {file}, {file.stat().st_size / 1e6:.1f} MB", flush=True)


def publish(built: Iterable[packages.Package], folder: Path) -> None:
    """Make archives the current ones. Other architectures keep theirs."""
    current = agent_packages.listed_in(folder) | {each.architecture: each for each in built}
    installer = join_script.installer(agent_packages.archives_of(current))
    files.write_atomically(folder / join_script.INSTALLER, installer, 0o644)
    index = msgspec.json.encode(list(current.values()))
    files.write_atomically(folder / packages.INDEX, index, 0o644)
