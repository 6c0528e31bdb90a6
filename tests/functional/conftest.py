"""One lab serves all the tests. If NOVA_NESTED_LAB names one that is up, that one does."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from nova_nested.lab import layout, namespaces
from tests.functional import harness, networks, volumes


@pytest.fixture(scope="session")
def lab(request):
    folder = os.environ.get(layout.FOLDER_VARIABLE) or harness.HERE.parents[1] / ".lab"
    lab = layout.Lab(Path(folder).resolve())
    if namespaces.holder(lab):
        yield lab
        return
    before = harness.footprint(folder)
    options = request.config.getoption("--lab").split()
    try:
        subprocess.run(**harness.lab_command(folder, "up", *options), check=True)
        assert harness.processes_of(lab.folder)
        yield lab
    finally:
        subprocess.run(**harness.lab_command(folder, "down"), check=True)
    assert harness.processes_of(lab.folder) == []
    harness.until(lambda: harness.footprint(folder) <= before)


@pytest.fixture(scope="session")
def outer_network():
    """The namespace that the tests started in, for fetching packages."""
    with Path("/proc/self/ns/net").open() as outside:
        yield Path(f"/proc/{os.getpid()}/fd/{outside.fileno()}")


@pytest.fixture(scope="session")
def cloud(lab, outer_network):
    """Moves this process into the lab's network, so that no test can reach beyond it."""
    with (
        outer_network.open() as outside,
        Path(f"/proc/{namespaces.holder(lab).pid}/ns/net").open() as inside,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("no_proxy", "*")
        namespaces.set_namespace(inside.fileno())
        yield harness.Cloud(lab, outer_network)
        namespaces.set_namespace(outside.fileno())


@pytest.fixture
def make(cloud):
    with contextlib.ExitStack() as cleanup:
        yield harness.Maker(cloud, cleanup)


@pytest.fixture
def nets(make):
    return networks.Networks(make)


@pytest.fixture
def vols(make):
    return volumes.Volumes(make)


@pytest.fixture(scope="module")
def make_for_module(cloud):
    with contextlib.ExitStack() as cleanup:
        yield harness.Maker(cloud, cleanup)


@pytest.fixture(scope="module")
def zone(make_for_module):
    return make_for_module.zone()


@pytest.fixture(scope="module")
def host(make_for_module, zone):
    """The one host of `zone`, on the test host host-1."""
    return make_for_module.host(zone, "host-1")
