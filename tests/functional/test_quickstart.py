import os
import re
import shutil
import subprocess

from nova_nested.lab import layout
from tests.functional import harness

PAGE = harness.HERE.parents[1] / "doc/source/tutorials/quickstart.md"
PLACES = """
openstack() { nova-nested-lab exec --as owner -- openstack "$@"; }
ssh() { nova-nested-lab on host-1 -- sh -c "${3#sudo }"; }
"""


def test_the_commands_of_the_quick_start_work(cloud, tmp_path):
    shutil.copy(cloud.lab.run / "busybox.tar.gz", tmp_path / "rootfs.tar.gz")
    commands = "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL))
    environment = {
        **os.environ,
        **cloud.lab.environment(),
        layout.FOLDER_VARIABLE: str(cloud.lab.folder),
    }
    before = cloud.contents()

    shown = subprocess.check_output(
        ["bash", "-ec", PLACES + commands], cwd=tmp_path, env=environment, text=True
    )

    assert "init: hello is up" in shown
    assert "server hello ACTIVE" in shown
    assert cloud.contents() == before
