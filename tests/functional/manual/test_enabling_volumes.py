"""The operator's page on volumes, in a lab whose worker has its back end already."""

import pytest

from nova_nested.common import conf as options
from tests.functional.harness import unique
from tests.functional.manual.reader import as_user

pytestmark = pytest.mark.slow
STAND_INS = "apt-get() { :; }; systemctl() { :; }"


def test_enabling_volumes(cloud, make, vols, zone, host, read, tmp_path):
    server, name = make.running(zone, networks="none"), unique("probe")
    file, checking = tmp_path / "nova-nested.conf", "Check the result"
    values = {"/etc/nova-nested/nova-nested.conf": file, "web": server.id, "probe": name}
    terminals = {"#": as_user(cloud.lab, "admin")}
    reader = read("operators/volumes", terminals, values=values, functions=STAND_INS)

    reader.follow("Set up each worker's machine")
    options.parse(written := options.new(), ["--config-file", str(file)])
    assert (written.volume.backends, written.volume.barred_types) == (["rbd"], ["confidential"])

    reader.follow_next(checking)
    vols.adopt(volume := cloud.owner.block_storage.find_volume(name))
    vols.wait(volume, "available")
    reader.follow_next(checking)
    vols.wait(volume, "in-use")
    reader.follow()
    reader.finish()
