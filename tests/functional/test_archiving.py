"""A container's files through the agent's own tar, cp and mounts. It needs root, but no lab."""

import os
import subprocess

import pytest

from nova_nested.agent import config
from nova_nested.agent.container import archive, rootfs, unpacking
from nova_nested.agent.errors import AgentError
from nova_nested.agent.state import server, space
from nova_nested.agent.system import mounts
from nova_nested.protocol import messages
from tests.functional import trees
from tests.unit import samples


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


def as_a_server_has_it(tmp_path, disk_gb=1, unpacked_gb=1, keep=True):
    """The tree of `tmp_path`/archive, and the size of the disk that it gets."""
    settings = config.Config(state_dir=tmp_path, min_free_mb=0)
    image, stage = messages.Image("key", "rootfs", keep), tmp_path / "stage"
    spec = messages.ServerSpec(
        samples.an_id(1), "x", "container", messages.Size(1, 1, disk_gb), image
    )
    record, places = (
        server.ServerRecord(spec=spec, first_id=2**30),
        server.Places(settings, spec.id),
    )
    places.folder.mkdir(parents=True)
    try:
        unpacking.unpack(
            tmp_path / "archive", places.image(image), unpacked_gb, stage, space.of(settings)
        )
        rootfs.create(record, places, stage)

        def describe():
            with rootfs.reading(places.disk, stage) as mounted:
                return trees.describe(mounted)

        return mounts.privately(stage, describe), places.disk.stat().st_size // 2**30
    finally:
        subprocess.run(["rm", "-rf", places.folder], check=True)


@pytest.mark.parametrize("seed", range(20))
def test_a_random_tree_comes_out_of_a_snapshot_as_it_went_in(tmp_path, root, seed):
    trees.grow(root, seed)

    archive.pack(root, tmp_path / "archive")

    # Half are copied file by file, as for a flavor other than the image's first.
    after, _ = as_a_server_has_it(tmp_path, unpacked_gb=1 + seed % 2)
    assert trees.differences(trees.describe(root), after) == {}


def test_acls_in_tars_own_form_are_kept_and_name_the_images_users(tmp_path, root):
    (root / "etc").mkdir()
    (root / "etc/passwd").write_text("daemon:x:4321:4321::/:/bin/sh\n")
    (root / "secret").touch(0o600)
    os.setxattr(root / "secret", "system.posix_acl_access", trees.acl(user=1))
    subprocess.run(["tar", "--acls", "-cf", tmp_path / "archive", "-C", root, "."], check=True)

    after, _ = as_a_server_has_it(tmp_path)

    assert after["b'/secret'"]["attributes"] == {"system.posix_acl_access": trees.acl(4321).hex()}


def test_a_path_too_long_to_unpack_is_named_before_the_server_is_given_up(tmp_path, root):
    deep = "for i in $(seq 20); do mkdir $0; cd -P $0; done"
    subprocess.run(["sh", "-c", deep, "d" * 200], cwd=root, check=True)

    with pytest.raises(AgentError, match="Shorten it: /ddd"):
        archive.pack(root, tmp_path / "archive")


@pytest.mark.slow
@pytest.mark.parametrize(("megabytes", "disk_gb"), [(900, 1), (1500, 2), (2960, 4)])
def test_a_shelved_server_gets_its_flavors_disk_or_as_much_as_it_holds(
    tmp_path, root, megabytes, disk_gb
):
    fill = f"yes | head -c {megabytes}M >data"
    subprocess.run(["sh", "-c", fill], cwd=root, check=True)
    archive.pack(root, tmp_path / "archive")
    (root / "data").unlink()

    after, size = as_a_server_has_it(tmp_path, unpacked_gb=4, keep=False)

    assert (after["b'/data'"]["content"][0], size) == (megabytes * 2**20, disk_gb)
