"""Devices that a vendor describes by the Container Device Interface (CDI)."""

import collections
import contextlib
import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from nova_nested.agent.device_config import DeviceConfig
from nova_nested.agent.devices import cdi_files
from nova_nested.agent.devices.base import Candidate
from nova_nested.agent.devices.cdi_files import Catalog
from nova_nested.agent.devices.edits import (
    ContainerKind,
    Edits,
    Hook,
    Mount,
    Node,
    Numbers,
    numbers_at,
    vanished,
)
from nova_nested.agent.errors import AgentError

SYS_DEV, NVIDIA_GPUS = Path("/sys/dev"), Path("/proc/driver/nvidia/gpus")
# The runtime runs all other hooks as the host's root.
_CONFINED_HOOKS = ("createContainer", "startContainer")
# The first two would make a guest's root the owner of the host's files. And no mount passes
# between the host and a container.
_BARRED_OPTIONS = frozenset(("idmap", "ridmap", "shared", "rshared", "slave", "rslave"))
_REGENERATE = "Generate the CDI file again."


class CdiDevices(ContainerKind):
    """Devices by their names in the host's CDI files."""

    name = "cdi"

    def discover(self) -> list[Candidate]:
        """List each device once, by its longest name, which is a UUID where there is one."""
        catalog, refused = cdi_files.load(), []
        names: dict[frozenset[str], str] = {}
        for name in sorted(catalog.entries, key=lambda each: (each.endswith("=all"), -len(each))):
            try:
                names.setdefault(_parts(catalog, name, root_hooks=False), name)
            except AgentError as error:
                refused.append(Candidate((name,), _type_of(name), problem=str(error)))
        single = [name for parts, name in names.items() if not any(e < parts for e in names)]
        single.sort(key=list(catalog.entries).index)
        return [
            *(Candidate((each,), _type_of(each), _model_of(each)) for each in single),
            *refused,
            *(Candidate((), "", problem=each) for each in catalog.errors),
        ]

    def parts(self, device: DeviceConfig) -> frozenset[str]:
        catalog = cdi_files.load()
        return frozenset().union(*(_parts(catalog, e, device.root_hooks) for e in device.names))

    def edits(self, devices: Sequence[DeviceConfig]) -> Edits:
        catalog, made, seen = cdi_files.load(), Edits(), set()
        for device in devices:
            for entry in map(catalog.find, device.names):
                if entry.file not in seen:
                    seen.add(entry.file)
                    made += _resolved(entry.spec.container_edits, entry.file, device.root_hooks)
                made += _resolved(entry.device.container_edits, entry.file, device.root_hooks)
        return made


def _parts(catalog: Catalog, name: str, root_hooks: bool) -> frozenset[str]:
    """The nodes that are a device's own. One with none takes those of its whole file."""
    entry = catalog.find(name)
    common = _resolved(entry.spec.container_edits, entry.file, root_hooks).nodes
    listed = _resolved(entry.device.container_edits, entry.file, root_hooks).nodes
    shared = _shared_paths(entry.spec)
    own = [each for each in listed if each.host_path not in shared] or listed or common
    return frozenset(str(each.numbers) for each in own) or frozenset([name])


def _shared_paths(spec: cdi_files.Spec) -> set[str]:
    """The nodes that a file lists with several different devices, such as /dev/kfd.

    Neither a second name for the same nodes nor a name for a group, such as "all", makes it so.
    """
    listed = (each.container_edits.device_nodes for each in spec.devices)
    sets = {frozenset(node.host_path or node.path for node in nodes) for nodes in listed if nodes}
    single = (paths for paths in sets if not any(other < paths for other in sets))
    uses = collections.Counter(path for paths in single for path in paths)
    return {path for path, count in uses.items() if count > 1}


def _resolved(edits: cdi_files.ContainerEdits, file: Path, root_hooks: bool) -> Edits:
    """Check a file's edits against the host as it is now."""
    for field, value in (("netDevices", edits.net_devices), ("intelRdt", edits.intel_rdt)):
        if value:
            raise AgentError(
                f"{file} asks for {field}, which no container gets. Remove that setting from the "
                "file."
            )
    return Edits(
        nodes=tuple(_node(each, file) for each in edits.device_nodes),
        mounts=tuple(_mount(each, file) for each in edits.mounts),
        hooks=tuple(_hook(each, file, root_hooks) for each in edits.hooks),
        env=edits.env,
        gids=tuple(filter(None, (*edits.additional_gids, *edits.example_gids))),
    )


def _node(node: cdi_files.DeviceNode, file: Path) -> Node:
    if node.type == "p":
        raise AgentError(
            f"{file} asks for a pipe at {node.path}. Declare the pipe as a mount instead."
        )
    source = node.host_path or node.path
    found = numbers_at(source)
    stated = Numbers("b" if node.type == "b" else "c", node.major, node.minor)
    # A file may give the numbers in place of a node on the host.
    if not found and node.type and node.major and (SYS_DEV / str(stated)).exists():
        found = stated
    if not found:
        raise vanished(source)
    # Many drivers get another major number at each boot. The old one may now be any device's.
    if (node.major and found[1:] != stated[1:]) or (node.type and found.type != stated.type):
        raise AgentError(f"{file} describes {source} as {stated}, and it is {found}. {_REGENERATE}")
    access = "" if node.permissions == "none" else node.permissions or "rwm"
    return Node(_normal(node.path), source, found, access)


def _mount(mount: cdi_files.Mount, file: Path) -> Mount:
    if barred := sorted(_BARRED_OPTIONS.intersection(mount.options)):
        raise AgentError(f"{file} has the mount option {barred[0]}, which is refused. Remove it.")
    is_bind = mount.type in ("", "bind", "none") or {"bind", "rbind"}.intersection(mount.options)
    if is_bind and not (mount.host_path.startswith("/") and Path(mount.host_path).exists()):
        raise AgentError(f"The host has no {mount.host_path}, which {file} names. {_REGENERATE}")
    filesystem = None if is_bind else mount.type
    return Mount(_normal(mount.container_path), mount.host_path, mount.options, filesystem)


def _hook(hook: cdi_files.Hook, file: Path, root_hooks: bool) -> Hook:
    if hook.hook_name not in _CONFINED_HOOKS and not root_hooks:
        raise AgentError(
            f"{file} has a {hook.hook_name} hook, which would run as the host's root on a "
            "server's files. If you trust the hook, set 'root_hooks = true' for the device."
        )
    # The program of a startContainer hook is the container's.
    if hook.hook_name != "startContainer":
        if not Path(hook.path).is_file():
            raise AgentError(f"The host has no {hook.path}, a hook of {file}. Install it.")
        if hook.hook_name == "createContainer" and not _is_for_all(Path(hook.path)):
            raise AgentError(
                f"The hook {hook.path} does not run as the host's root. Let all users run the "
                "hook, and enter the folders above it."
            )
    return Hook(hook.hook_name, hook.path, hook.args, hook.env, hook.timeout)


def _is_for_all(program: Path) -> bool:
    way = (*program.parents, program, *program.resolve().parents)
    return all(each.stat().st_mode & stat.S_IXOTH for each in way)


def _normal(path: str) -> str:
    return os.path.normpath(f"/{path.lstrip('/')}")


def _type_of(name: str) -> str:
    """The class of a name such as nvidia.com/gpu=0."""
    return name.partition("=")[0].partition("/")[2]


def _model_of(name: str) -> str:
    """Only NVIDIA's driver tells the model of a device that is named by its UUID."""
    for file in NVIDIA_GPUS.glob("*/information"):
        with contextlib.suppress(OSError, UnicodeDecodeError):
            facts = dict(re.findall(r"^([^:\n]+):[ \t]*(.*)$", file.read_text(), re.MULTILINE))
            if facts.get("GPU UUID") == name.partition("=")[2]:
                return str(facts.get("Model", ""))
    return ""
