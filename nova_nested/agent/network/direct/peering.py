"""Starting and ending the peering process, which runs while a switch has a peer."""

import os
import signal
import sys

from nova_nested.agent.network.direct import state, tickle
from nova_nested.agent.network.direct.switch import Switch
from nova_nested.agent.state import stored
from nova_nested.agent.system import background, commands
from nova_nested.common.process import Process

# Has it read its files again. A process that is still starting ignores this signal.
RELOAD = signal.SIGURG
_MODULE = "nova_nested.agent.network.direct.peering_main"
_END_SECONDS = 10


def tend(files: state.Files, applied: state.Applied, has_changed: bool) -> None:
    process = Process.recall(files.process)
    if process and applied.peers:
        if has_changed:
            process.send(RELOAD)
        return
    if process:
        process.send(signal.SIGKILL)
        process.wait(_END_SECONDS)
    if files.process.exists():
        _fall_back(files, applied)
        files.process.unlink()
    if applied.peers:
        python = (sys.executable, "-I" if sys.flags.isolated else "-P", "-m", _MODULE)
        command = [*python, str(files.config.state_dir), str(files.config.run_dir)]
        commands.start(command, output=None, environment=os.environ).remember(files.process)


def has_died(files: state.Files) -> bool:
    return files.process.exists() and not Process.recall(files.process)


def connected(files: state.Files) -> tuple[str, ...]:
    said = stored.read(files.connected, state.Connected) if Process.recall(files.process) else None
    return said.host_ids if said else ()


def _fall_back(files: state.Files, applied: state.Applied) -> None:
    """Send through the cloud what a process that has ended would have carried."""
    files.connected.unlink(missing_ok=True)
    for network in applied.networks:
        with background.logged(f"close the direct paths of network {network.id}"):
            (switch := Switch(files, network.id)).accept({})
            tickle.clients(switch, network, {each.mac for each in network.ports if each.host_id})
