"""Which running containers have nothing to keep on this host, so that they can start on another."""

import os
from pathlib import PurePosixPath

from nova_nested.agent.config import Config
from nova_nested.agent.container.launch import Launch
from nova_nested.agent.container.started import StartedContainers
from nova_nested.agent.state.registry import Registry
from nova_nested.common.process import Process
from nova_nested.protocol import messages
from nova_nested.protocol.report import MAX_DISPOSABLE


class DisposableRoots:
    """Judges each running container by what it was started with, and by its present volumes."""

    def __init__(self, config: Config, registry: Registry) -> None:
        self._config, self._registry = config, registry
        self._launches: dict[str, tuple[Process, Launch | None]] = {}

    def states(self) -> dict[str, bool]:
        """Those with data come first, so that the limit never hides that one has gained some."""
        started, launches, found = StartedContainers(self._config), {}, {}
        for server_id, record in list(self._registry.records.items()):
            process = self._registry.running(server_id)
            if not process or not record or record.rescue or record.spec.runtime != "container":
                continue
            seen, launch = self._launches.get(server_id, (None, None))
            if seen is not process:
                launch = noted.launch if (noted := started.get(server_id)) else None
            launches[server_id] = process, launch
            found[server_id] = launch is not None and is_disposable(record.spec, launch)
        self._launches = launches
        return dict(sorted(found.items(), key=lambda each: each[1])[:MAX_DISPOSABLE])


def is_disposable(spec: messages.ServerSpec, launch: Launch) -> bool:
    """Whether it is an application whose data folders are known, and all lie on volumes."""
    if not launch.is_application or launch.volumes is None:
        return False
    mounts = [each.mount for each in spec.volumes if each.mount]
    folders = (
        os.path.normpath(f"/{e.lstrip('/')}") for e in (*launch.volumes, *spec.config.volumes)
    )
    return all(any(map(PurePosixPath(each).is_relative_to, mounts)) for each in folders)
