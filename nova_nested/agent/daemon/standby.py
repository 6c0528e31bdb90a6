"""The process that checks containers and keeps them to their restart policies while no agent runs.

While the agent runs, it is only a shell that waits for the end of a pipe from the agent. Whoever
next takes the agent's lock dismisses it.
"""

import dataclasses
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO

import msgspec

from nova_nested.agent.config import IDS_PER_SERVER, Config
from nova_nested.agent.daemon import service
from nova_nested.agent.network.ports import Ports
from nova_nested.agent.servers.devices import ServerDevices
from nova_nested.agent.servers.lifecycle import Servers
from nova_nested.agent.servers.supervisor import Supervisor
from nova_nested.agent.state.images import ImageCache
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.system import background, commands, plugins
from nova_nested.agent.volumes import sockets
from nova_nested.common import files, heap, threads
from nova_nested.common.process import Process

LOG = logging.getLogger(__name__)

_MODULE = "nova_nested.agent.daemon.standby"
# An agent that is only being restarted is mostly back within the pause.
_WAIT = 'read -r _; sleep 1; exec "$@"'
_LOOK_SECONDS = 1


class Standby:
    """The agent's handle on its standby."""

    def __init__(self, config: Config, is_logged: bool = True) -> None:
        self._config, self._output = config, None if is_logged else subprocess.DEVNULL
        self._process: Process | None = None
        self._lifeline: IO[bytes] | None = None

    def post(self) -> None:
        """Start the standby unless it is there. The caller holds the agent's lock."""
        if self._process and self._process.is_running:
            return
        # A mistake in agent.conf may be what keeps the agent away.
        settings = json.dumps(dataclasses.asdict(self._config), default=str)
        python = (sys.executable, "-I" if sys.flags.isolated else "-P", "-m", _MODULE, settings)
        theirs, ours = os.pipe()
        self._lifeline = os.fdopen(ours, "wb")
        with os.fdopen(theirs, "rb") as source:
            command = ["sh", "-c", _WAIT, "standby", *python]
            self._process = commands.start(command, (), source, self._output, os.environ)
        self._process.remember(service.standby_file(self._config))


def stand_in(config: Config, is_dismissed: threading.Event) -> None:
    """Look after the containers until an agent is back, or none of them is meant to run."""
    registry = Registry(config)
    registry.load()
    for server_id, record in list(registry.records.items()):
        # A VM may be in a migration, and a container with few IDs needs a new range to start.
        if not record or record.spec.runtime != "container" or record.id_count != IDS_PER_SERVER:
            del registry.records[server_id]
            registry.processes.pop(server_id, None)
            registry.supervised.discard(server_id)
    if not registry.records:
        return
    LOG.warning("The agent is not running. Health checks and restart policies go on.")
    runtimes, ports = plugins.load("runtimes", config), Ports(plugins.load("attachments", config))
    images = ImageCache(config.state_dir, config.image_cache_gb)
    devices = ServerDevices(config, registry)
    servers = Servers(registry, runtimes, ports, images, sockets.of(config), devices)
    Supervisor(registry, runtimes, servers).start()
    servers.start_after_boot()
    threads.start(servers.keep_starting)
    while (registry.supervised or registry.booting) and not is_dismissed.wait(_LOOK_SECONDS):
        # An agent that has been rolled back may know of no standby.
        if service.running_agent(config):
            break
        with background.logged("refresh the containers"):
            runtimes["container"].refresh(dict(registry.processes))
    # A start that is cut short has to be done again, so let those end that soon will.
    deadline = time.monotonic() + service.HANDOVER_SECONDS
    locks = [registry.locked(each) for each in registry.records]
    for each in locks:
        each.acquire(timeout=max(deadline - time.monotonic(), 0))
    # Python would wait for a thread that waits for a volume.
    os._exit(0)


def main() -> None:
    config = msgspec.json.decode(sys.argv[1], type=Config, dec_hook=lambda _, path: Path(path))
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s [standby] %(message)s"
    )
    is_dismissed = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: threads.start(is_dismissed.set))
    heap.keep_small()
    files.raise_open_limit()
    if not service.running_agent(config):
        stand_in(config, is_dismissed)


if __name__ == "__main__":
    main()
