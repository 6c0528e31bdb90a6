"""UEFI. A VM has its own copy of the firmware, since its variables fit no other build."""

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import distribution
from nova_nested.common import files
from nova_nested.protocol.hardware import Hardware

CODE, VARIABLES, TEMPLATE = "firmware", "nvram", "nvram-template"
# Of QEMU's firmware descriptors. A file in the second replaces its namesake in the first.
_FOLDERS = (Path("/usr/share/qemu/firmware"), Path("/etc/qemu/firmware"))
_SECURE = {"secure-boot", "enrolled-keys"}


def kinds() -> list[str]:
    return ["bios", *_installed()]


def provide(hardware: Hardware, folder: Path, owner: int) -> None:
    """Put the firmware's files in place, before each boot."""
    if hardware.firmware == "bios":
        return
    if not (folder / VARIABLES).exists():
        if not (found := _installed().get(hardware.firmware)):
            remedy = distribution.remedy(distribution.UEFI_FIRMWARE)
            raise AgentError(f"This host lacks the UEFI firmware that the VM needs. {remedy}")
        for name, source in zip((CODE, TEMPLATE), found, strict=True):
            _copy(source, folder / name, owner)
    if hardware.is_stateless or not (folder / VARIABLES).exists():
        _copy(folder / TEMPLATE, folder / VARIABLES, owner)


def _copy(source: Path, target: Path, owner: int) -> None:
    draft = target.with_suffix(".draft")
    shutil.copyfile(source, draft)
    os.chown(draft, owner, owner)
    files.commit(draft, target)


def _installed() -> dict[str, tuple[Path, Path]]:
    """The code and the first variables of each kind. The first descriptor by name wins."""
    found: dict[str, tuple[Path, Path]] = {}
    descriptors = {each.name: each for folder in _FOLDERS for each in folder.glob("*.json")}
    for name in sorted(descriptors):
        # An empty file hides its namesake, and other kinds of firmware have other fields.
        with contextlib.suppress(OSError, ValueError, KeyError):
            described = json.loads(descriptors[name].read_bytes())
            code, variables = (described["mapping"][e] for e in ("executable", "nvram-template"))
            both = Path(code["filename"]), Path(variables["filename"])
            is_raw = code["format"] == variables["format"] == "raw"
            if (kind := _kind(described)) and is_raw and all(map(Path.exists, both)):
                found.setdefault(kind, both)
    return found


def _kind(described: Any) -> str | None:
    features = set(described["features"])
    is_ours = any(each["architecture"] == "x86_64" for each in described["targets"])
    if not is_ours or "uefi" not in described["interface-types"]:
        return None
    if features >= _SECURE:
        return "secure-boot"
    return None if features & {"requires-smm", "enrolled-keys"} else "uefi"
