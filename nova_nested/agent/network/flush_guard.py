"""Stopping what servers send while another program has flushed their rules.

tc sees a guest's packet before nftables does, so it cannot tell whether the rules have run. But
`nft flush ruleset` spares a table that a running process owns. An idle `nft` therefore owns a
table, which drops each packet of a guarded device that the device's own rules have not marked.
"""

import logging
import os
import signal
import threading
import time
from pathlib import Path

from nova_nested.agent.config import Config
from nova_nested.agent.errors import CommandFailed
from nova_nested.agent.system import commands
from nova_nested.common.process import Process

LOG = logging.getLogger(__name__)

# The bit of a packet's mark which says that a port's rules have seen it.
CHECKED = 0x04000000
TABLE = "nova_nested_guard"
# The kernel's device group of the guarded devices: "nn" in ASCII.
_GROUP = 0x6E6E
_START_SECONDS, _RETRY_SECONDS = 10, 600

_lock = threading.Lock()
_failed_at = float("-inf")


def add(config: Config, device: str) -> None:
    """Guard the device against a flush of the ruleset, once its rules mark its packets."""
    with _lock:
        commands.run("ip", "link", "set", "dev", device, "group", _GROUP)
    tend(config)


def remove(config: Config, device: str) -> None:
    """Stop guarding the device, before its rules go."""
    if device in guarded_devices():
        commands.run("ip", "link", "set", "dev", device, "group", 0)
    tend(config)


def guarded_devices() -> set[str]:
    return {each.name for each in Path("/sys/class/net").iterdir() if _group_of(each) == _GROUP}


def tend(config: Config) -> None:
    """Have the table's owner run for just as long as a device is guarded. It outlives the agent."""
    file = config.run_dir / "flush-guard"
    with _lock:
        owner, is_needed = Process.recall(file), bool(guarded_devices())
        if owner and not is_needed:
            owner.send(signal.SIGKILL)
            owner.wait(_START_SECONDS)
        elif is_needed and not owner and time.monotonic() > _failed_at + _RETRY_SECONDS:
            _start(file)


def _group_of(device: Path) -> int | None:
    try:
        return int((device / "netdev_group").read_text())
    except OSError:
        return None


def _start(file: Path) -> None:
    global _failed_at
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as source, os.fdopen(writing, "wb", buffering=0) as sink:
        sink.write(_script().encode())
        # It inherits the pipe's other end too, so its input never ends.
        owner = commands.start(["nft", "--interactive"], files=[writing], source=source)
    owner.remember(file)
    deadline = time.monotonic() + _START_SECONDS
    while not _is_in_force():
        if owner.wait(0.01) or time.monotonic() > deadline:
            owner.send(signal.SIGKILL)
            _failed_at = time.monotonic()
            LOG.warning(
                "Cannot make the nftables table %s, so a flush of the ruleset lets servers send "
                "unfiltered until the agent repairs it. That table needs nftables 0.9.9.",
                TABLE,
            )
            return


def _is_in_force() -> bool:
    try:
        commands.run("nft", "list", "chain", "inet", TABLE, "prerouting")
    except CommandFailed:
        return False
    return True


def _script() -> str:
    """A line for each family, since a host that only routes may have no bridge family."""
    ours = f"iifgroup {_GROUP}"
    chain = (
        # Just after the ports' own chains.
        f"type filter hook prerouting priority -299; {ours} meta mark & {CHECKED:#x} == 0 drop; "
        f"{ours} meta mark set meta mark ^ {CHECKED:#x};"
    )
    return "".join(
        f"table {family} {TABLE} {{ flags owner; chain prerouting {{ {chain} }}; }}\n"
        for family in ("bridge", "inet")
    )
