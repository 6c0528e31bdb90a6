"""The agent's package, built from this installation for the lab's gateway to serve."""

import platform
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import nova_nested
from nova_nested.cmd.agent_package import agent_files, build, formats, runtime
from nova_nested.cmd.agent_package import programs as build_programs
from nova_nested.common.exceptions import ConfigError
from nova_nested.lab import cache, layout, programs
from nova_nested.lab.layout import Lab, LabError
from nova_nested.protocol.packages import Package


def publish(
    lab: Lab, version: str | None = None, change: Callable[[Path], None] | None = None
) -> Package:
    """Make it the current package. `change` gets the tree. The first build needs the network."""
    version = version or nova_nested.__version__
    recipe = Path(runtime.__file__).read_bytes() + repr(runtime.requirements()).encode()
    lab.packages.mkdir(parents=True, exist_ok=True)
    try:
        cached = cache.folder_of(lab, "agent-runtime", recipe, _make_runtime)
        with tempfile.TemporaryDirectory(dir=lab.run) as work:
            tree = shutil.copytree(cached / "tree", Path(work, "tree"))
            agent_files.add(tree, tree / "bin/python3", version)
            if change:
                change(tree)
            package = formats.archive(tree, version, platform.machine(), lab.packages)
    except ConfigError as error:
        raise LabError(str(error)) from None
    build.publish([package], lab.packages)
    return package


def share(lab: Lab) -> None:
    """In the lab's namespaces, show the packages to the gateway's user, who lacks our folder."""
    lab.packages.mkdir(exist_ok=True)
    programs.run(lab, "mount", "--bind", "--mkdir", lab.packages, layout.SERVED_PACKAGES)


def _make_runtime(lab: Lab, folder: Path) -> None:
    build_programs.require(["micromamba", "eu-strip"])
    runtime.fetch(platform.machine(), prefix := folder / "prefix")
    runtime.make(platform.machine(), prefix, prefix / "bin/python", folder / "tree")
    shutil.rmtree(prefix)
