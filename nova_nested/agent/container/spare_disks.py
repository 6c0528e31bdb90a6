"""A disk that is made before it is asked for, so that a create need not wait for a large copy.

There is one for each image and size that has been used. It lies in the image cache, which evicts it
like an image.
"""

import contextlib
import logging
import os
import threading
import time
from pathlib import Path

from nova_nested.agent.config import Config
from nova_nested.agent.container import rootfs
from nova_nested.agent.errors import AgentError
from nova_nested.agent.state import images, space
from nova_nested.common import files, threads
from nova_nested.protocol import messages

LOG = logging.getLogger(__name__)

# A smaller image is copied in no time.
_SMALLEST = 32 * space.MIB
# The server that has just been made starts first.
_PAUSE = 3
# A spare is not worth the last of a host's room.
_ROOM_FACTOR = 4


class SpareDisks:
    """Hands spares out, and makes the next ones one at a time."""

    def __init__(self, config: Config, stage: Path) -> None:
        self._config, self._stage = config, stage
        self._cache, self._drafts = images.folders(config.state_dir)
        self._turn = threading.Lock()

    def take(self, spec: messages.ServerSpec, disk: Path) -> bool:
        with contextlib.suppress(FileNotFoundError):
            self._file(spec).rename(disk)
            return True
        return False

    def replenish(self, spec: messages.ServerSpec) -> None:
        if spec.image.keep and space.taken_by(self._cache / spec.image.key) >= _SMALLEST:
            threads.start(self._make_soon, spec)

    def _make_soon(self, spec: messages.ServerSpec) -> None:
        time.sleep(_PAUSE)
        # Of this thread, and of the programs that it starts.
        os.nice(19)
        draft = self._drafts / self._file(spec).name
        with self._turn:
            try:
                self._make(spec, draft)
            except (AgentError, OSError) as error:
                LOG.warning("Cannot make a spare disk: %s", error)
            finally:
                draft.unlink(missing_ok=True)

    def _make(self, spec: messages.ServerSpec, draft: Path) -> None:
        image, free = self._cache / spec.image.key, space.of(self._config)
        needed, size = space.taken_by(image), spec.size.disk_gb * space.GIB
        if self._file(spec).exists() or not 0 < needed * _ROOM_FACTOR <= free.available():
            return
        with free.claim(needed, "a spare disk"):
            if rootfs.copy_image(image, draft, size, self._stage) and image.exists():
                files.commit(draft, self._file(spec))

    def _file(self, spec: messages.ServerSpec) -> Path:
        return self._cache / f"{spec.image.key}.{spec.size.disk_gb}-gib-disk"
