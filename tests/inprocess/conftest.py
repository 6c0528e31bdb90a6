import tempfile
from pathlib import Path

import pytest

from tests.inprocess import scenes
from tests.inprocess.stage import Stage


@pytest.fixture(scope="package")
def stage():
    # In memory, since the agent flushes all that it writes.
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        yield Stage(Path(folder), patch)


@pytest.fixture
def world(stage):
    """Two hosts, `first` and `second`. On the first runs `resident`, which has a port."""
    return stage.world(scenes.one_server)


@pytest.fixture
def crowded(stage):
    """As `world`, with `neighbour` on the first host too."""
    return stage.world(scenes.two_servers)


@pytest.fixture
def moved(stage):
    """As `world`, with `resident` in VERIFY_RESIZE on the second host."""
    return stage.world(scenes.unconfirmed_move)
