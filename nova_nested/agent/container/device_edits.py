"""Giving a container its devices: their nodes, mounts, variables, groups and hooks."""

import contextlib
import dataclasses
import os
import re
import stat
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec.structs import replace

from nova_nested.agent.container.launch import DEFAULT_PATH, Launch
from nova_nested.agent.devices.edits import Edits, Hook, Mount, Node
from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.system import cgroup, mounts

# An image can make a hook wait for ever, as with a pipe in place of a file.
_HOOK_SECONDS = 60
# In crun's and runc's words.
_HOOK_FAILED = re.compile(r"error (executing|running) (\w+ )?hook|timeout expired for")
_HOOK_LOG, _LAST_WORDS = "hooks.log", 400
_RESTRICTIONS = {
    "ro": os.ST_RDONLY,
    "nosuid": os.ST_NOSUID,
    "nodev": os.ST_NODEV,
    "noexec": os.ST_NOEXEC,
}


@dataclasses.dataclass(frozen=True)
class Staged:
    """What devices add to an OCI configuration."""

    mounts: list[dict[str, Any]]
    # Of the container's cgroup.
    rules: list[dict[str, Any]]
    hooks: dict[str, list[dict[str, Any]]]
    annotations: dict[str, str]


def with_devices(launch: Launch, edits: Edits) -> Launch:
    """The first process with its devices' variables and groups, which an exec then inherits."""
    variables = {name: value for name, _, value in (each.partition("=") for each in edits.env)}
    gids = tuple(dict.fromkeys((*launch.user.additional_gids, *edits.gids)))
    launch = replace(launch, user=replace(launch.user, additional_gids=gids))
    return launch.with_variables(launch.variables | variables)


def stage(edits: Edits, bundle: Path, folder: Path, owner: int, is_application: bool) -> Staged:
    """Make in `folder` what is bound into the container. Call this in its private namespace."""
    nodes: dict[str, Node] = {}
    for node in edits.nodes:
        if nodes.setdefault(node.path, node).numbers != node.numbers:
            raise AgentError(
                f"Two of the server's devices would both be its {node.path}. "
                "Have the host's owner give them different paths."
            )
    made = {}
    for number, mount in enumerate(edits.mounts):
        # A system's /run is mounted late, and would hide what a link has led there.
        is_linked = not is_application and mount.path.startswith("/var/run/")
        place = mount.path.removeprefix("/var") if is_linked else mount.path
        made[place] = _mount(mount, folder / f"mount-{number}")
    for number, node in enumerate(nodes.values()):
        made[node.path] = _node(node, folder / f"node-{number}", owner)
    hooks: dict[str, list[dict[str, Any]]] = {}
    for hook in edits.hooks:
        hooks.setdefault(hook.stage, []).append(_hook(hook))
    outer_first = sorted(made, key=lambda each: len(PurePosixPath(each).parts))
    return Staged(
        mounts=[{"destination": each, **made[each]} for each in outer_first],
        rules=[
            {"allow": True, **each.numbers._asdict(), "access": each.access}
            for each in dict.fromkeys(edits.nodes)
            if each.access
        ],
        hooks=hooks,
        # crun would drop the hooks' errors, which runc has among its own.
        annotations={"run.oci.hooks.stderr": str(bundle / _HOOK_LOG)} if hooks else {},
    )


def hook_failure(error: CommandFailed, bundle: Path) -> AgentError | None:
    """Explain the runtime's failure if a hook has caused it."""
    if not _HOOK_FAILED.search(error.output):
        return None
    said = error.output[-_LAST_WORDS:]
    with contextlib.suppress(FileNotFoundError), (bundle / _HOOK_LOG).open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - _LAST_WORDS, 0))
        said += f" {log.read(_LAST_WORDS).decode(errors='replace')}"
    return AgentError(
        "A hook of the server's devices failed. Try another image, or have the host's owner "
        f"check the devices' CDI file. The runtime said: {' '.join(said.split())}"
    )


def _node(node: Node, staged: Path, owner: int) -> dict[str, Any]:
    """Make a node of the container's own, so that the host's keeps its owner and its mode."""
    kind = stat.S_IFBLK if node.numbers.type == "b" else stat.S_IFCHR
    os.mknod(staged, kind, os.makedev(node.numbers.major, node.numbers.minor))
    os.chown(staged, owner, owner)
    # The cgroup sets the limits. A group would reach neither a login nor a container inside.
    staged.chmod(0o666)
    if cgroup.is_by_systemd():
        _link_by_numbers(node)
    return {"type": "bind", "source": str(staged), "options": ["bind", "nosuid", "noexec"]}


def _link_by_numbers(node: Node) -> None:
    """Make the link that udev makes for most drivers, but not for NVIDIA's.

    Without it runc before 1.1.7 does not tell systemd of the device, whose next reload revokes it.
    """
    link = Path("/dev", str(node.numbers))
    with contextlib.suppress(OSError):
        link.parent.mkdir(exist_ok=True)
        if Path(node.host_path).exists():
            link.symlink_to(node.host_path)


def _mount(mount: Mount, staged: Path) -> dict[str, Any]:
    if mount.filesystem:
        return {"type": mount.filesystem, "source": mount.source, "options": list(mount.options)}
    # The runtime may lack the right to reach the source once it is in the user namespace.
    mounts.bind_restricted(Path(mount.source), staged, mount.options)
    # A user namespace must ask for each restriction that the source has.
    flags = os.statvfs(staged).f_flag
    options = ["rbind", *(name for name, bit in _RESTRICTIONS.items() if flags & bit)]
    return {"type": "bind", "source": str(staged), "options": options}


def _hook(hook: Hook) -> dict[str, Any]:
    # With no environment it would inherit the container's, and so load the image's LD_PRELOAD.
    has_path = any(each.startswith("PATH=") for each in hook.env)
    return {
        "path": hook.path,
        "args": hook.args or (hook.path,),
        "env": hook.env if has_path else (f"PATH={DEFAULT_PATH}", *hook.env),
        "timeout": hook.timeout or _HOOK_SECONDS,
    }
