"""The part of this installation of nova-nested that runs on a host."""

import importlib.metadata
import modulefinder
import shutil
from pathlib import Path

import nova_nested
from nova_nested.cmd.agent_package import runtime

FILES = Path(__file__).with_name("files")
_SOURCE = Path(nova_nested.__file__).parent


def modules() -> list[Path]:
    """The agent's files and the modules of ours that they import, relative to the site folder."""
    own = {e for e in _SOURCE.glob("agent/**/*") if e.is_file() and "__pycache__" not in e.parts}
    finder = modulefinder.ModuleFinder([str(_SOURCE.parent)])
    for file in own:
        if file.suffix == ".py":
            finder.import_hook(".".join(file.relative_to(_SOURCE.parent).with_suffix("").parts))
    found = (Path(vars(each)["__file__"] or "") for each in finder.modules.values())
    ours = own | {each for each in found if each.is_relative_to(_SOURCE)}
    return sorted(each.relative_to(_SOURCE.parent) for each in ours)


def copy(site: Path, version: str) -> None:
    """Install the agent into a folder of Python's path, with its version and its plugins."""
    for module in modules():
        (site / module).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_SOURCE.parent / module, site / module)
    (record := site / f"nova_nested-{version}.dist-info").mkdir()
    (record / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: nova-nested\nVersion: {version}\nLicense: Apache-2.0\n"
    )
    points = importlib.metadata.distribution("nova-nested").entry_points
    lines = []
    for group in sorted(each for each in points.groups if each.startswith("nova_nested.agent.")):
        lines += [f"[{group}]", *(f"{e.name} = {e.value}" for e in points.select(group=group))]
    (record / "entry_points.txt").write_text("\n".join([*lines, ""]))


def add(tree: Path, python: Path, version: str) -> None:
    """Put the agent and its command into a tree that has the runtime."""
    copy(tree / runtime.SITE, version)
    shutil.copyfile(FILES / "sitecustomize.py", tree / runtime.SITE / "sitecustomize.py")
    shutil.copyfile(FILES / "nova-nested-agent.sh", tree / "bin/nova-nested-agent")
    (tree / "bin/nova-nested-agent").chmod(0o755)
    for ours in ("nova_nested", "sitecustomize.py"):
        runtime.compile_modules(python, tree / runtime.SITE / ours, tree)
