"""Opening and closing a container's published ports, each container's by a process of its own."""

import contextlib
import logging
import signal
import sys
from pathlib import Path

import msgspec

from nova_nested.agent.config import Config
from nova_nested.agent.container import port_forwarder
from nova_nested.agent.network import devices, listeners
from nova_nested.agent.runtime import console
from nova_nested.agent.state import stored
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import commands, netns
from nova_nested.common import files
from nova_nested.common.locks import Locks
from nova_nested.common.process import Process
from nova_nested.protocol.settings import PublishedPort

LOG = logging.getLogger(__name__)

# A forwarder ends by itself within this time of its container.
_END_SECONDS, _KILL_SECONDS = 1, 10
_WITHHELD = "The published ports are closed, since the host's owner no longer allows them."
_locked = Locks()


class _Published(stored.Stored, frozen=True, kw_only=True):
    """What a forwarder is started with, also by a later agent."""

    ports: tuple[PublishedPort, ...]
    keeps_addresses: bool
    project_id: str | None


def sole_publisher(config: Config) -> str | None:
    """The one project whose servers may publish ports, or None if all may."""
    with contextlib.suppress(FileNotFoundError):
        return _limit_file(config).read_text(errors="replace")
    return None


def limit(config: Config, project_id: str | None) -> None:
    """Set the sole publisher. `repair` then closes and opens the running containers' ports."""
    if project_id is None:
        _limit_file(config).unlink(missing_ok=True)
    else:
        files.write_atomically(_limit_file(config), project_id)


def open_ports(server: ServerRecord, places: Places, guest: Process, is_application: bool) -> None:
    """Open the ports of a container that is about to run.

    A system does not see its clients' addresses. Those need a routing rule, which would break the
    ports that a container engine inside publishes in turn.
    """
    if not server.spec.config.ports or server.rescue:
        return
    ports, project_id = server.spec.config.ports, server.spec.project_id
    published = _Published(ports=ports, keeps_addresses=is_application, project_id=project_id)
    with _locked(places.server_id):
        _route_replies(guest, published.keeps_addresses)
        if _is_allowed(published, places):
            _start(published, places, guest)
        else:
            console.note(places, _WITHHELD)
        _plan_file(places).write_bytes(msgspec.json.encode(published))


def repair(places: Places, guest: Process) -> None:
    """Have a container's forwarder run for just as long as its ports are allowed."""
    with _locked(places.server_id):
        if not (published := stored.read(_plan_file(places), _Published)):
            return
        forwarder, is_allowed = (
            Process.recall(_process_file(places)),
            _is_allowed(published, places),
        )
        if forwarder and not is_allowed:
            forwarder.send(signal.SIGKILL)
            forwarder.wait(_KILL_SECONDS)
            console.note(places, _WITHHELD)
        elif is_allowed and not forwarder and guest.is_running:
            _start(published, places, guest)
            LOG.warning("Published the ports of server %s again", places.server_id)


def close_ports(places: Places) -> None:
    """Free the ports of a container that has ended."""
    with _locked(places.server_id):
        _plan_file(places).unlink(missing_ok=True)
        forwarder = Process.recall(_process_file(places))
        if forwarder and not forwarder.wait(_END_SECONDS):
            forwarder.send(signal.SIGKILL)
            forwarder.wait(_KILL_SECONDS)


def _is_allowed(published: _Published, places: Places) -> bool:
    return sole_publisher(places.config) in (None, published.project_id)


def _start(published: _Published, places: Places, guest: Process) -> None:
    with listeners.opened(published.ports) as opened:
        command = [
            *(sys.executable, "-I", "-S", str(port_forwarder.__file__), str(guest.descriptor)),
            "keep" if published.keeps_addresses else "hide",
            *(f"{listener.fileno()}:{port.container_port}" for listener, port in opened),
        ]
        inherited = [guest.descriptor, *(listener.fileno() for listener, _ in opened)]
        commands.start(command, inherited, output=None).remember(_process_file(places))


def _route_replies(guest: Process, keeps_addresses: bool) -> None:
    """Have the container send its replies to the forwarder, and not to its network."""
    own = (port_forwarder.STAND_IN, port_forwarder.UNADDRESSED)
    # systemd-networkd removes every route that is neither its own nor the kernel's.
    lines = ["link set lo up", *(f"route add local {each} dev lo protocol kernel" for each in own)]
    with netns.entered(Path(f"/proc/{guest.pid}/ns/net")):
        if keeps_addresses:
            mark = port_forwarder.MARK
            lines.append(f"route add local default dev lo table {mark}")
            lines.append(f"rule add priority 1 fwmark {mark} table {mark}")
            # Replies get the mark of the packet that they answer.
            devices.sysctl("ipv4/tcp_fwmark_accept", 1)
            devices.sysctl("ipv4/fwmark_reflect", 1)
        devices.ip(lines, "-4")


def _limit_file(config: Config) -> Path:
    return config.state_dir / "sole-publisher"


def _plan_file(places: Places) -> Path:
    return places.run_folder / "published.json"


def _process_file(places: Places) -> Path:
    return places.run_folder / "forwarder"
