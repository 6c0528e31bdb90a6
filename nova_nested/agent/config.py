"""The agent's settings. It needs none, so the file is optional."""

import configparser
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nova_nested.agent import device_config
from nova_nested.agent.device_config import DeviceConfig
from nova_nested.agent.errors import AgentError
from nova_nested.protocol import messages

FILE_VARIABLE = "NOVA_NESTED_AGENT_CONFIG"
DEFAULT_FILE = Path("/etc/nova-nested/agent.conf")
# Enough for the subordinate IDs that a guest's useradd gives its first two users.
IDS_PER_SERVER, IDS_OF_FIRST_RELEASE = 262144, 65536
_LOWEST_FIRST_ID = 65536
_HIGHEST_FIRST_ID = 2**31 - messages.MAX_SERVERS * IDS_OF_FIRST_RELEASE


@dataclasses.dataclass(frozen=True)
class Config:
    """The contents of agent.conf."""

    state_dir: Path = Path("/var/lib/nova-nested-agent")
    # Must be emptied by a reboot: that is how the agent knows to start servers again.
    run_dir: Path = Path("/run/nova-nested-agent")
    first_id: int = 2**30
    oci_runtime: str | None = None
    # Images that no server uses are dropped, oldest first, while all together take more.
    image_cache_gb: int = 20
    bridges: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # What images, snapshots and moves leave free for the servers that run.
    min_free_mb: int = 512
    # Seconds that servers have to shut down when the host does.
    shutdown_timeout: int = 60
    # A crafted filesystem can break into the kernel that mounts it.
    mount_foreign_volumes: bool = False
    # What the host offers, by ID.
    devices: Mapping[str, DeviceConfig] = dataclasses.field(default_factory=dict)


def load() -> Config:
    named = os.environ.get(FILE_VARIABLE)
    path = Path(named or DEFAULT_FILE)
    if not named and not path.exists():
        return Config()
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_string(path.read_text(encoding="utf-8-sig"), str(path))
        for title in set(parser.sections()) - {"agent", "bridges"}:
            if not title.startswith(device_config.SECTION_PREFIX):
                raise ValueError(f"[{title}] is neither [agent], [bridges] nor [device.ID]")
        sections = {name: dict(section) for name, section in parser.items()}
        settings = {
            name: _setting(name, value) for name, value in sections.get("agent", {}).items()
        }
        devices = device_config.parse(sections)
        return Config(bridges=sections.get("bridges", {}), devices=devices, **settings)
    except (OSError, ValueError, configparser.Error) as error:
        raise AgentError(f"Cannot use {path}: {error}. Correct the file.") from None


def _setting(name: str, value: str) -> Any:
    if name in ("state_dir", "run_dir"):
        if not Path(value).is_absolute():
            raise ValueError(f"{name} must be an absolute path")
        return Path(value)
    if name == "first_id":
        if not value.isdecimal() or not _LOWEST_FIRST_ID <= int(value) <= _HIGHEST_FIRST_ID:
            raise ValueError(f"first_id must be from {_LOWEST_FIRST_ID} to {_HIGHEST_FIRST_ID}")
        return int(value)
    if name in ("image_cache_gb", "min_free_mb", "shutdown_timeout"):
        if not value.isdecimal():
            raise ValueError(f"{name} must be a whole number")
        return int(value)
    if name == "mount_foreign_volumes":
        if value.lower() not in configparser.ConfigParser.BOOLEAN_STATES:
            raise ValueError(f"{name} must be true or false")
        return configparser.ConfigParser.BOOLEAN_STATES[value.lower()]
    if name == "oci_runtime":
        return value
    sections = ("bridges", "devices")
    known = (field.name for field in dataclasses.fields(Config) if field.name not in sections)
    raise ValueError(f"{name} is not one of {', '.join(known)}")
