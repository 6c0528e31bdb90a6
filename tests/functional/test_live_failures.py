"""Each fault at each step of a live migration. The lab needs --nested and --volumes."""

import contextlib
import types

import pytest

from tests.functional import harness, live, stepping, test_live_migration, volumes

pytestmark = pytest.mark.slow

MACHINES = ("host-1", "host-2")


@pytest.fixture(scope="module")
def site(cloud, tmp_path_factory):
    """One VM goes through it all."""
    worker = stepping.Worker(cloud, tmp_path_factory.mktemp("steps"))
    with cloud.stopped("nested-compute"), contextlib.ExitStack() as cleanup:
        worker.start()
        cleanup.callback(worker.stop)
        make = harness.Maker(cloud, cleanup)
        vols, zone = volumes.Volumes(make), make.zone()
        hosts, volume = [make.host(zone, each) for each in MACHINES], vols.new()
        vm = live.Witness(make, zone, "/dev/vdc", block_device_mapping=[volumes.mapping(volume)])
        yield types.SimpleNamespace(**locals())


@pytest.mark.parametrize("step", stepping.STEPS)
@pytest.mark.parametrize("victim", ["source", "destination", "gateway", "worker"])
def test_one_copy_runs_on_with_its_data(cloud, site, victim, step):
    server, source = site.vm.server, cloud.machine_of(site.vm.server)
    for host in site.hosts:
        cloud.host_with(host, "READY", seconds=180)

    with site.worker.before(step, lambda: live.start(cloud, server)) as before:
        if victim == "worker":
            site.worker.kill()
            site.worker.start()
        elif victim == "gateway":
            # That cuts every stream, and both links.
            cloud.run("restart", "--kill", "nested-gateway")
        else:
            (other,) = set(MACHINES) - {source}
            cloud.kill_agent(source if victim == "source" else other)

    status = live.outcome(cloud, server, before, 400)
    print(victim, step, status, site.vm.check())
    assert status in ("completed", "failed")
    assert (cloud.machine_of(server) != source) == (status == "completed")
    if stepping.STEPS.index(step) >= stepping.STEPS.index("RunVm"):
        assert status == "completed"
    assert cloud.server(server).status == "ACTIVE"
    test_live_migration.assert_tidy(cloud, server, site.hosts)
    harness.until(lambda: len(site.vols.wait(site.volume, "in-use").attachments) == 1)
    harness.until(lambda: len(site.vols.exports(site.volume)) == 1)
