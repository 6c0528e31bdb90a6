"""Each of the three fences keeps servers off a delegated host with the other two off."""

import contextlib
import re
import sys

import pytest
from openstack import exceptions

from tests.functional.harness import HERE, until

NO_ADMISSION = "nova_nested.sandbox.admission:refusal=lambda *arguments: None"
# Nova's own default, so that these tests also show that it takes what our hosts report.
STOCK_FILTERS = "ComputeFilter,ImagePropertiesFilter"


@pytest.fixture(scope="module", autouse=True)
def full_cloud(make_for_module, host):
    make_for_module.running(flavor="huge", networks="none")


@contextlib.contextmanager
def scheduler(cloud, request_filter, host_filter):
    loader = "all_filters" if request_filter else "host_filters"
    enabled = STOCK_FILTERS + (",NestedZoneFilter" if host_filter else "")
    conf = (cloud.lab.etc / "nova.conf").read_text()
    conf = conf.replace("nova_nested.scheduler.all_filters", f"nova_nested.scheduler.{loader}")
    file = cloud.lab.etc / "fences.conf"
    file.write_text(re.sub(r"enabled_filters = .*", f"enabled_filters = {enabled}", conf))
    with cloud.replaced(
        "nova-scheduler", ["nova-scheduler", "--config-file", file], "Starting scheduler"
    ):
        yield


def strays(make, zone):
    """Servers that must not land: no zone, the default zone, and another project's."""
    return [
        make.server(networks="none"),
        make.server("nova", networks="none"),
        make.server(zone, who="admin", networks="none"),
    ]


def assert_kept_out(cloud, servers, fault):
    assert [each.status for each in servers] == ["ERROR"] * len(servers)
    assert all(fault in each.fault["message"] for each in servers), [s.fault for s in servers]
    assert not {each.id for each in servers} & set(cloud.host_contents("host-1"))


class TestWithoutAdmission:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def no_admission(cloud, host):
        command = [sys.executable, HERE / "tampered.py", "nova_nested.compute.main", NO_ADMISSION]
        conf = ["--", "--config-file", cloud.lab.etc / "nova-nested.conf"]
        with cloud.replaced(
            "nested-compute", [*command, *conf], f"{host.compute_host} is connected"
        ):
            cloud.host_with(host, "READY")
            yield
        until(lambda: cloud.agent_status("host-1")["agent"] == "connected")
        cloud.host_with(host, "READY")

    def test_with_no_fence_at_all_they_do_land(self, cloud, make, zone, host):
        with scheduler(cloud, request_filter=False, host_filter=False):
            assert {each.compute_host for each in strays(make, zone)} == {host.compute_host}

    @pytest.mark.parametrize("fence", ["request_filter", "host_filter"])
    def test_one_scheduling_fence_is_enough(self, cloud, make, zone, fence):
        with scheduler(cloud, fence == "request_filter", fence == "host_filter"):
            assert_kept_out(cloud, strays(make, zone), "No valid host")
            make.running(zone)


def test_admission_is_enough(cloud, make, zone):
    with scheduler(cloud, request_filter=False, host_filter=False):
        assert_kept_out(cloud, strays(make, zone), "takes only servers that name its availability")
        make.running(zone)


def test_forcing_a_delegated_host_under_another_zones_name_is_refused(make, host):
    for name in ("nova", ""):
        with pytest.raises(exceptions.ConflictException, match="name the host's own availability"):
            make.server(f"{name}:{host.compute_host}", who="admin")


def test_forcing_another_projects_server_onto_the_host_fails(cloud, make, zone, host):
    forced = make.server(f"{zone.availability_zone}:{host.compute_host}", who="admin")

    assert_kept_out(cloud, [forced], "No valid host")
