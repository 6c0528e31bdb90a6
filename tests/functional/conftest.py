"""One lab serves all the tests. If NOVA_NESTED_LAB names one that is up, that one does."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from nova_nested.lab import layout, namespaces
from tests.functional import browser, harness, networks, volumes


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


@pytest.fixture(scope="module")
def announcement(cloud):
    """From outside the lab's network, where the port is published."""
    command = harness.lab_command(cloud.lab.folder, "dashboard")
    command["args"] = ["nsenter", f"--net={cloud.outer_network}", *command["args"]]
    return subprocess.check_output(**command, text=True)


@pytest.fixture(scope="module")
def chromium(announcement):
    with browser.chromium() as started:
        yield started


@pytest.fixture
def log_in(cloud, chromium):
    users = []

    def user(name, password=None):
        users.append(browser.User(chromium, cloud.lab, name, password))
        return users[-1]

    yield user
    for each in users:
        each.shoot("last")
        each.page.context.close()
    assert not [alert for each in users for alert in each.alerts]


@pytest.fixture
def newcomer(cloud, make, log_in):
    """Logs in as a user with these roles in a new project."""
    identity, name = cloud.admin.identity, harness.unique("team")
    project = identity.create_project(name=name, domain_id="default")
    make.cleanup.callback(identity.delete_project, project)

    @make.cleanup.callback
    def remove_leftovers():
        ours = cloud.admin.nested_compute
        for server in cloud.admin.compute.servers(all_projects=True, project_id=project.id):
            make.delete_server(server)
        for listing, delete in ((ours.hosts, ours.reclaim_host), (ours.zones, ours.delete_zone)):
            for each in (e for e in listing(all_projects=True) if e.project_id == project.id):
                delete(each, ignore_missing=True)

    user = identity.create_user(name=name, domain_id="default", password="secret")
    make.cleanup.callback(identity.delete_user, user)
    identity.assign_project_role_to_user(project, user, identity.find_role("member"))
    return log_in(name, "secret")
