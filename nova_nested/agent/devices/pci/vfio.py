"""The kernel's interface to the functions that are bound to vfio."""

import contextlib
import errno
import fcntl
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from nova_nested.agent.devices.pci import iommu, sysfs
from nova_nested.agent.devices.pci.sysfs import Function
from nova_nested.agent.errors import AgentError
from nova_nested.common import threads

# From linux/vfio.h.
_SET_IOMMU, _SET_CONTAINER, _GET_DEVICE, _RESET, _RESET_BUS = 0x3B66, 0x3B68, 0x3B6A, 0x3B6F, 0x3B71
_TYPE_1_V2 = 3
# The kernel may close a VM's groups a moment after its QEMU has gone.
_RELEASE_SECONDS = 10


def node_of(function: Function) -> Path:
    return sysfs.DEV / "vfio" / str(function.group)


def is_open(function: Function) -> bool:
    """Whether a process has the function's group, which only one can open."""
    try:
        os.close(os.open(node_of(function), os.O_RDWR))
    except OSError as error:
        return error.errno == errno.EBUSY
    return False


def reset(functions: Sequence[Function], must_succeed: bool) -> None:
    """Reset whole groups. Unlike sysfs, vfio lets nobody reset what a running VM has."""
    for each in functions:
        if not each.is_with_vfio:
            raise AgentError(
                f"The agent has not taken {each.address} from the host yet. Try again."
            )
    if not threads.poll(lambda: not any(map(is_open, functions)), _RELEASE_SECONDS):
        node = node_of(next(filter(is_open, functions), functions[0]))
        raise AgentError(f"Another program on the host has {node} open. Stop that program.")
    with contextlib.ExitStack() as opened:
        groups = _open_groups(opened, functions)
        devices = {each: _open_device(opened, groups[node_of(each)], each) for each in functions}
        with_bus: set[Function] = set()
        for each, device in devices.items():
            if each in with_bus or _succeeds(device, _RESET):
                continue
            # The kernel wants the groups of all that this hits, as proof that they are ours.
            ours = {groups[node_of(other)] for other in each.bus_members if other in devices}
            request = struct.pack(f"3I{len(ours)}i", 12 + 4 * len(ours), 0, len(ours), *ours)
            if ours and _succeeds(device, _RESET_BUS, request):
                with_bus.update(each.bus_members)
            elif must_succeed:
                raise AgentError(
                    f"The reset of {each.address} failed, so it may hold what the last server has "
                    "left. The host's owner can see why in the kernel's log, or reboot the host."
                )


@contextlib.contextmanager
def opened_to(owner: int, functions: Sequence[Function]) -> Iterator[None]:
    """Let one user open the functions' groups for a while. What it has opened stays open."""
    with contextlib.ExitStack() as afterwards:
        for each in functions:
            afterwards.callback(close_off, each)
            os.chown(node_of(each), owner, -1)
        yield


def close_off(function: Function) -> None:
    """Let only root open the function's group."""
    with contextlib.suppress(FileNotFoundError):
        os.chown(node_of(function), 0, -1)


def _open_groups(opened: contextlib.ExitStack, functions: Sequence[Function]) -> dict[Path, int]:
    def open_node(node: Path) -> int:
        return opened.enter_context(node.open("r+b", buffering=0)).fileno()

    try:
        container = open_node(sysfs.DEV / "vfio/vfio")
        groups = {node: open_node(node) for node in set(map(node_of, functions))}
        for each in groups.values():
            fcntl.ioctl(each, _SET_CONTAINER, struct.pack("i", container))
        fcntl.ioctl(container, _SET_IOMMU, _TYPE_1_V2)
    except OSError as error:
        remedy = iommu.problem() or "The host's owner can see why in the kernel's log."
        raise AgentError(
            f"The kernel does not isolate {functions[0].address}: {error.strerror}. {remedy}"
        ) from None
    return groups


def _open_device(opened: contextlib.ExitStack, group: int, function: Function) -> int:
    try:
        # With a buffer that it may change, Python returns the call's own result.
        device: int = fcntl.ioctl(group, _GET_DEVICE, bytearray(f"{function.address}\0".encode()))
    except OSError as error:
        raise AgentError(
            f"{function.address} does not answer: {error.strerror}. The host's owner can see why "
            "in the kernel's log, or reboot the host."
        ) from None
    opened.callback(os.close, device)
    return device


def _succeeds(device: int, request: int, argument: bytes = b"\0") -> bool:
    with contextlib.suppress(OSError):
        fcntl.ioctl(device, request, argument)
        return True
    return False
