"""QEMU's steps in a live migration: mirror each local disk over NBD, then send the memory."""

import contextlib
import select
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from nova_nested.agent.errors import AgentError, MonitorFailed
from nova_nested.agent.state import space
from nova_nested.agent.state.server import Places
from nova_nested.agent.vm import hypervisor, monitor, vm_files
from nova_nested.protocol.messages import MigrationProgress

# The source pauses before the switch, so that the disks are whole first. It completes only once
# the destination has said that it has loaded the memory.
_CAPABILITIES = ("pause-before-switchover", "return-path", "auto-converge")
_PARAMETERS = {"max-bandwidth": 64 * space.GIB, "downtime-limit": 100}
_OVER = (None, "completed", "failed", "cancelled")
_MIRROR = "mirror"
_DISK_POLL, _MEMORY_POLL, _SETTLE_SECONDS = 0.1, 0.02, 30
_ANNOUNCEMENTS = {"initial": 50, "max": 550, "rounds": 5, "step": 100}


def listen(places: Places, memory: socket.socket, nodes: Mapping[int, str]) -> None:
    with socket.socket(socket.AF_UNIX) as listening:
        listening.bind(str(places.run_folder / "nbd"))
        listening.listen()
        _give(places, "nbd", listening)
    monitor.execute(places, "nbd-server-start", {"addr": {"type": "fd", "data": {"str": "nbd"}}})
    for slot, node in nodes.items():
        export = {"type": "nbd", "id": f"{_MIRROR}{slot}", "name": str(slot), "writable": True}
        monitor.execute(places, "block-export-add", {**export, "node-name": node})
    _set_capabilities(places, True)
    _give(places, "memory", memory)
    monitor.execute(places, "migrate-incoming", {"uri": "fd:memory"})


def connect_to_disks(places: Places) -> socket.socket:
    """Connect to the NBD server that `listen` has started."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(places.run_folder / "nbd"))
    return connection


def stop_listening(places: Places) -> None:
    """Raise unless all of the VM has arrived."""
    # The source hears of the end a moment before this side has noted it.
    _settle(places, lambda: _status(places) in _OVER, seconds=2)
    if _status(places) != "completed":
        raise AgentError(
            "The VM's memory has not arrived at the destination. Try the migration again."
        )
    # An earlier agent may have got this far.
    with contextlib.suppress(MonitorFailed):
        monitor.execute(places, "nbd-server-stop")
    _set_capabilities(places, False)


def send(
    places: Places,
    memory: socket.socket,
    disks: Mapping[int, socket.socket],
    nodes: Mapping[int, str],
) -> Iterator[MigrationProgress]:
    """Send the VM, yielding progress. At the end it is paused, and whole at the destination."""
    for slot, node in nodes.items():
        name = f"{_MIRROR}{slot}"
        target = {"driver": "nbd", "node-name": name, "export": str(slot), "discard": "unmap"}
        # QEMU holds the guest still while it waits for an NBD server's greeting.
        greeting = select.poll()
        greeting.register(disks[slot], select.POLLIN)
        if not greeting.poll(_SETTLE_SECONDS * 1000):
            raise AgentError(
                "The destination host does not accept the VM's disks. Try the migration again."
            )
        _give(places, name, disks[slot])
        monitor.execute(places, "blockdev-add", {**target, "server": {"type": "fd", "str": name}})
        job = {"job-id": name, "device": node, "target": name, "auto-dismiss": False}
        # With the image below it, which the destination may no longer be able to get.
        mode = {"sync": "full", "copy-mode": "write-blocking"}
        monitor.execute(places, "blockdev-mirror", job | mode)
    while not all(each["ready"] for each in _mirrors(places)):
        yield _progress(_mirrors(places), {})
        time.sleep(_DISK_POLL)
    jobs = _mirrors(places)
    _set_capabilities(places, True)
    monitor.execute(places, "migrate-set-parameters", _PARAMETERS)
    _give(places, "memory", memory)
    if (booted := vm_files.booted(places)) and hypervisor.misses_writes(booted.platform):
        monitor.execute(places, "stop")
    monitor.execute(places, "migrate", {"uri": "fd:memory"})
    while (seen := monitor.execute(places, "query-migrate"))["status"] != "completed":
        if seen["status"] in _OVER:
            raise AgentError(f"The memory was not sent: {seen.get('error-desc', 'it was cut off')}")
        yield _progress(jobs, seen.get("ram", {}))
        if seen["status"] == "pre-switchover":
            # Of a mirror that is ready, this leaves the target a true copy.
            _end_mirrors(places, force=False)
            monitor.execute(places, "migrate-continue", {"state": "pre-switchover"})
        time.sleep(_MEMORY_POLL)


def undo(places: Places) -> None:
    """Undo `send`, however far it got. Its streams have been cut, so QEMU waits on none."""
    monitor.execute(places, "migrate_cancel")
    _settle(places, lambda: _status(places) in _OVER)
    _end_mirrors(places, force=True)
    _set_capabilities(places, False)


def resume(places: Places) -> None:
    """Run the VM, and tell the network where its interfaces are now."""
    monitor.execute(places, "cont")
    monitor.execute(places, "announce-self", _ANNOUNCEMENTS)


def _mirrors(places: Places) -> list[dict[str, Any]]:
    """Raise if one has failed."""
    jobs = list(monitor.execute(places, "query-block-jobs"))
    if failed := [each["error"] for each in jobs if "error" in each]:
        raise AgentError(f"A disk was not copied: {failed[0]}")
    return jobs


def _end_mirrors(places: Places, force: bool) -> None:
    def jobs() -> Any:
        return monitor.execute(places, "query-block-jobs") if force else _mirrors(places)

    for job in jobs():
        # It may have ended by itself.
        with contextlib.suppress(MonitorFailed):
            monitor.execute(places, "block-job-cancel", {"device": job["device"], "force": force})
    if not _settle(places, lambda: all(each["status"] == "concluded" for each in jobs())):
        raise AgentError("QEMU did not finish copying a disk in time. Try the migration again.")
    for job in jobs():
        monitor.execute(places, "job-dismiss", {"id": job["device"]})
    for node in monitor.execute(places, "query-named-block-nodes", {"flat": True}):
        if node["node-name"].startswith(_MIRROR):
            monitor.execute(places, "blockdev-del", {"node-name": node["node-name"]})


def _progress(jobs: list[dict[str, Any]], ram: Mapping[str, int]) -> MigrationProgress:
    return MigrationProgress(
        memory_total=ram.get("total", 0),
        memory_processed=ram.get("transferred", 0),
        memory_remaining=ram.get("remaining", 0),
        disk_total=sum(each["len"] for each in jobs),
        disk_processed=sum(each["offset"] for each in jobs),
    )


def _give(places: Places, name: str, end: socket.socket) -> None:
    monitor.execute(places, "getfd", {"fdname": name}, end.fileno())


def _set_capabilities(places: Places, state: bool) -> None:
    """Switch the migration capabilities on or off. They would stall a suspend."""
    wanted = [{"capability": each, "state": state} for each in _CAPABILITIES]
    monitor.execute(places, "migrate-set-capabilities", {"capabilities": wanted})


def _status(places: Places) -> Any:
    return monitor.execute(places, "query-migrate").get("status")


def _settle(places: Places, is_over: Callable[[], bool], seconds: float = _SETTLE_SECONDS) -> bool:
    return monitor.wait_until(places, is_over, seconds, _MEMORY_POLL / 4)
