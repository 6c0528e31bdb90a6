"""Each of the three checks keeps servers off a delegated host with the other two off."""

import pytest
from openstack import exceptions

from tests.functional import guards
from tests.functional.placement_checks import NO_ADMISSION, scheduler


@pytest.fixture(scope="module", autouse=True)
def full_cloud(make_for_module, host):
    make_for_module.running(flavor="huge", networks="none")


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


@pytest.mark.slow
class TestWithoutAdmission:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def no_admission(cloud, host):
        with guards.switched_off(cloud, "compute", NO_ADMISSION):
            yield

    def test_with_no_check_at_all_they_do_land(self, cloud, make, zone, host):
        with scheduler(cloud, request_filter=False, host_filter=False):
            assert {each.compute_host for each in strays(make, zone)} == {host.compute_host}

    @pytest.mark.parametrize("check", ["request_filter", "host_filter"])
    def test_one_scheduling_check_is_enough(self, cloud, make, zone, check):
        with scheduler(cloud, check == "request_filter", check == "host_filter"):
            assert_kept_out(cloud, strays(make, zone), "No valid host")
            make.running(zone, networks="none")


@pytest.mark.slow
def test_admission_is_enough(cloud, make, zone):
    with scheduler(cloud, request_filter=False, host_filter=False):
        assert_kept_out(cloud, strays(make, zone), "takes only servers that name its availability")
        make.running(zone, networks="none")


def test_forcing_a_delegated_host_under_another_zones_name_is_refused(make, host):
    for name in ("nova", ""):
        with pytest.raises(exceptions.ConflictException, match="name the host's own availability"):
            make.server(f"{name}:{host.compute_host}", who="admin")


@pytest.mark.slow
def test_forcing_another_projects_server_onto_the_host_fails(cloud, make, zone, host):
    forced = make.server(f"{zone.availability_zone}:{host.compute_host}", who="admin")

    assert_kept_out(cloud, [forced], "No valid host")
