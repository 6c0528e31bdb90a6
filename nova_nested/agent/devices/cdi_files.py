"""Reading the files of the Container Device Interface (CDI), up to its version 1.1.0."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from nova_nested.agent.errors import AgentError

# A later folder's device replaces an earlier one's of the same name.
FOLDERS = (Path("/etc/cdi"), Path("/var/run/cdi"))
_MOST_BYTES = 4 * 1024**2

_Path = Annotated[str, Meta(pattern=r"\A/[^\x00]*\Z")]
_Variable = Annotated[str, Meta(pattern=r"\A[^=\x00]+=[^\x00]*\Z")]
_Id = Annotated[int, Meta(ge=0, lt=2**32 - 1)]


class _Part(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """The base of a part of a file. As the specification asks, an unknown field is an error."""


class DeviceNode(_Part, frozen=True):
    """A device node. What it leaves out is as on the host."""

    path: _Path
    host_path: Annotated[str, Meta(pattern=r"\A(/[^\x00]*)?\Z")] = ""
    type: Literal["", "b", "c", "u", "p"] = ""
    major: Annotated[int, Meta(ge=0, lt=2**12)] = 0
    minor: Annotated[int, Meta(ge=0, lt=2**20)] = 0
    permissions: Annotated[str, Meta(pattern=r"\A([rwm]*|none)\Z")] = ""
    # These say who may use the host's node. A container's own is open to all its users.
    file_mode: Any = None
    uid: Any = None
    gid: Any = None


class Mount(_Part, frozen=True):
    """A mount."""

    host_path: Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")]
    container_path: _Path
    options: tuple[str, ...] = ()
    type: str = ""


class Hook(_Part, frozen=True):
    """An OCI hook."""

    hook_name: Literal[
        "prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop"
    ]
    path: _Path
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    timeout: Annotated[int, Meta(gt=0)] | None = None


class ContainerEdits(_Part, frozen=True):
    """What one device needs, or what all of a file's devices do."""

    env: tuple[_Variable, ...] = ()
    device_nodes: tuple[DeviceNode, ...] = ()
    mounts: tuple[Mount, ...] = ()
    hooks: tuple[Hook, ...] = ()
    additional_gids: tuple[_Id, ...] = ()
    # The specification's own example spells it so, and its parser ignores case.
    example_gids: tuple[_Id, ...] = msgspec.field(default=(), name="additionalGIDs")
    net_devices: Any = None
    intel_rdt: Any = None


class Device(_Part, frozen=True):
    """A device of a file."""

    name: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_.:-]*\Z")]
    container_edits: ContainerEdits = ContainerEdits()
    annotations: Any = None


class Spec(_Part, frozen=True):
    """A whole file."""

    cdi_version: Annotated[str, Meta(pattern=r"\Av?[01]\.\d+\.\d+\Z")]
    kind: Annotated[str, Meta(pattern=r"\A[A-Za-z][A-Za-z0-9_.-]*/[A-Za-z0-9][A-Za-z0-9_.-]*\Z")]
    devices: tuple[Device, ...] = ()
    container_edits: ContainerEdits = ContainerEdits()
    annotations: Any = None


@dataclasses.dataclass(frozen=True)
class Entry:
    """A device, with the file that describes it."""

    file: Path
    spec: Spec
    device: Device


@dataclasses.dataclass(frozen=True)
class Catalog:
    """The devices of all files, by names such as nvidia.com/gpu=0."""

    # A name has several entries if one folder describes it more than once.
    entries: dict[str, list[Entry]]
    # A sentence for each file that cannot be used.
    errors: list[str]

    def find(self, name: str) -> Entry:
        found = self.entries.get(name, [])
        if len(found) > 1:
            raise AgentError(
                f"Both {found[0].file} and {found[1].file} describe {name}. Remove one of the two."
            )
        if not found:
            remedy = self.errors[0] if self.errors else "Generate the file, or correct agent.conf."
            folders = " or ".join(map(str, FOLDERS))
            raise AgentError(f"No CDI file in {folders} describes {name}. {remedy}")
        return found[0]


def load() -> Catalog:
    """Read the files as they are now. Only one that has changed is parsed again."""
    catalog = Catalog({}, [])
    for folder in FOLDERS:
        own: dict[str, list[Entry]] = {}
        for file in sorted((*folder.glob("*.json"), *folder.glob("*.yaml"))):
            try:
                status = file.stat()
                spec = _parsed(file, (status.st_ino, status.st_size, status.st_ctime_ns))
            except OSError as error:
                spec = str(error.strerror)
            if isinstance(spec, str):
                catalog.errors.append(f"Cannot use {file}: {spec}. Correct that file.")
                continue
            for device in spec.devices:
                own.setdefault(f"{spec.kind}={device.name}", []).append(Entry(file, spec, device))
        catalog.entries.update(own)
    return catalog


@functools.lru_cache(maxsize=32)
def _parsed(file: Path, version: tuple[int, ...]) -> Spec | str:
    """The file's contents, or what is wrong with them."""
    if not file.is_file() or file.stat().st_size > _MOST_BYTES:
        return f"it is not a plain file of at most {_MOST_BYTES // 1024**2} MiB"
    try:
        content = file.read_bytes()
        tree = json.loads(content) if file.suffix == ".json" else _from_yaml(content)
        return msgspec.convert(_without_nulls(tree), Spec, strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        return " ".join(str(error).split())


def _from_yaml(content: bytes) -> object:
    # A host with no such file never pays for the library.
    import yaml

    class Loader(yaml.SafeLoader):
        """Leaves numbers as text, or the device 0 would be no name, and 1:0 would be sixty."""

        yaml_implicit_resolvers = {  # noqa: RUF012
            first: [each for each in resolvers if each[0].endswith((":null", ":merge"))]
            for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        }

    try:
        return yaml.load(content, Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None


def _without_nulls(tree: object) -> object:
    """Go writes null for an empty list, and reads it as a field that is left out."""
    if isinstance(tree, dict):
        return {key: _without_nulls(value) for key, value in tree.items() if value is not None}
    return list(map(_without_nulls, tree)) if isinstance(tree, list) else tree
