"""A host that loses and gains a program, and the servers that need it. It needs --volumes."""

import contextlib

import pytest
from openstack import exceptions

from tests.functional import archives
from tests.functional.harness import until
from tests.functional.volumes import mapping

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _no_ports(make):
    make.with_ports = False


@contextlib.contextmanager
def without(cloud, host, program, feature):
    """The agent runs on, and finds out by itself."""

    def wait_until_it_lacks(lacks):
        def look():
            traits = cloud.placement(f"/resource_providers/{host.id}/traits")
            return (trait in traits["traits"]) == lacks

        until(look, 120)
        assert (feature in cloud.host(host).missing_features) == lacks

    trait = f"CUSTOM_NESTED_NO_{feature.upper().replace('-', '_')}"
    path = cloud.on("host-1", "sh", "-c", f"command -v {program}").strip()
    cloud.on("host-1", "mount", "--bind", "/dev/null", path)
    try:
        wait_until_it_lacks(True)
        yield
    finally:
        cloud.on("host-1", "umount", path)
    wait_until_it_lacks(False)


def test_a_container_gets_a_volume_only_while_its_host_has_nbdfuse(cloud, make, vols, zone, host):
    server, volume = make.running(zone), vols.new()
    with without(cloud, host, "nbdfuse", "container-volumes"):
        said = cloud.agent("host-1", "check")
        assert "container-volumes: nbdfuse is missing. Install the package libnbd-bin." in said
        refused = make.server(zone, block_device_mapping=[mapping(vols.new())])
        assert "lack support for volumes in containers" in refused.fault["message"]
        with pytest.raises(exceptions.BadRequestException, match="lacks support for volumes"):
            cloud.owner.compute.create_volume_attachment(server, volume=volume.id)

    vols.attach(server, volume)


def test_an_oci_image_runs_only_while_its_host_has_umoci(cloud, make, zone, host, tmp_path):
    script = "layered --config.cmd sleep --config.cmd 9999"
    image = make.image(archives.built(cloud, tmp_path, script), hw_vm_mode="exe")
    with without(cloud, host, "umoci", "oci-images"):
        server = make.running(zone)
        refused = make.server(zone, image=image)
        assert "lack support for Docker and OCI images" in refused.fault["message"]
        with pytest.raises(exceptions.BadRequestException, match="lacks support for Docker"):
            cloud.owner.compute.rebuild_server(server, cloud.admin.image.find_image(image).id)

    make.running(zone, image=image)
