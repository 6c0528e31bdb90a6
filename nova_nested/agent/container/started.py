"""What a container was started with. It lasts until the container is cleaned up."""

import collections
import contextlib
import os
import threading

from nova_nested.agent.config import Config
from nova_nested.agent.container.launch import Launch
from nova_nested.agent.errors import AgentError
from nova_nested.agent.state import stored
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import cgroup
from nova_nested.agent.system.id_map import IdMap, Ranges

_FILE = "started.json"


class Started(stored.Stored, frozen=True, kw_only=True):
    """What the agent must know to stop a running container, or run a command in it."""

    launch: Launch
    first_id: int
    id_count: int
    # The host's processors that it is kept to. Empty for any.
    cpus: tuple[int, ...] = ()
    high_ids: Ranges = ()

    @property
    def ids(self) -> IdMap:
        return IdMap(self.first_id, self.id_count, self.high_ids)


def read(places: Places) -> Started | None:
    return stored.read(places.run_folder / _FILE, Started)


class StartedContainers:
    """The running containers by server, less any that the first release has started."""

    def __init__(self, config: Config) -> None:
        self._lock = threading.Lock()
        self._files = config.run_dir / "servers"
        self._read: dict[str, Started] | None = None

    def get(self, server_id: str) -> Started | None:
        with self._lock:
            return self._all().get(server_id)

    def add(self, server: ServerRecord, places: Places, launch: Launch, ids: IdMap) -> Started:
        with self._lock:
            started = self._all()[places.server_id] = Started(
                launch=launch,
                first_id=ids.first_id,
                id_count=ids.count,
                high_ids=ids.high,
                cpus=() if launch.is_application else self._least_used(server.spec.size.vcpus),
            )
        stored.write(places.run_folder / _FILE, started)
        return started

    def remove(self, server_id: str) -> None:
        with self._lock:
            self._all().pop(server_id, None)

    def _least_used(self, count: int) -> tuple[int, ...]:
        """The processors that fewest containers use. `nproc` and thread pools count these."""
        every = sorted(os.sched_getaffinity(0))
        if count >= len(every) or not cgroup.can_pin():
            return ()
        uses = collections.Counter(cpu for each in self._all().values() for cpu in each.cpus)
        return tuple(sorted(sorted(every, key=uses.__getitem__)[:count]))

    def _all(self) -> dict[str, Started]:
        if self._read is None:
            self._read = {}
            for file in self._files.glob(f"*/{_FILE}"):
                # One server's damaged file must not keep the others from being stopped.
                with contextlib.suppress(AgentError):
                    if started := stored.read(file, Started):
                        self._read[file.parent.name] = started
        return self._read
