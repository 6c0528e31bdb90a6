"""This installation of nova-nested as a package that pip can install elsewhere."""

import importlib.metadata
import zipfile
from pathlib import Path

import nova_nested


def agent_requirements() -> list[str]:
    declared = (each.partition(";") for each in importlib.metadata.requires("nova-nested") or [])
    return [requirement for requirement, _, marker in declared if '"agent"' in marker]


def pack(folder: Path) -> None:
    """Pack wheels from the installed files, since the source tree need not be at hand."""
    installed = importlib.metadata.distribution("nova-nested")
    name, source = f"nova_nested-{installed.version}", Path(nova_nested.__file__).parent
    described = {
        "METADATA": installed.read_text("METADATA") or installed.read_text("PKG-INFO"),
        "entry_points.txt": installed.read_text("entry_points.txt"),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
        for file in source.rglob("*"):
            if file.is_file() and file.suffix != ".pyc":
                wheel.write(file, file.relative_to(source.parent))
        for file_name, text in described.items():
            wheel.writestr(f"{name}.dist-info/{file_name}", text or "")
