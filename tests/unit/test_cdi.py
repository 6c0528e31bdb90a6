"""What the agent makes of CDI files and of plain nodes. The host's nodes are a table."""

import json
import os
import re
import subprocess
import sys

import pytest

from nova_nested.agent.cli import devices as command
from nova_nested.agent.config import Config
from nova_nested.agent.container import device_edits
from nova_nested.agent.device_config import DeviceConfig
from nova_nested.agent.devices import cdi, cdi_files, edits, kinds, nodes
from nova_nested.agent.devices.edits import Numbers
from nova_nested.agent.devices.offers import Offers
from nova_nested.agent.errors import AgentError
from tests.unit.test_agent import load as load

NODES = {
    **{"/dev/nvidiactl": (195, 255), "/dev/nvidia-uvm": (510, 0), "/dev/kfd": (238, 0)},
    **{f"/dev/nvidia{n}": (195, n) for n in range(2)},
    **{f"/dev/nvidia-caps/nvidia-cap{n}": (235, n) for n in (12, 21)},
    **{f"/dev/dri/renderD{128 + n}": (226, 128 + n) for n in range(2)},
}
# In the form that nvidia-ctk writes. Its second GPU is split into two slices.
NVIDIA = """\
---
cdiVersion: 0.7.0
kind: nvidia.com/gpu
devices:
    - name: "0"
      containerEdits: &whole
        deviceNodes:
            - path: /dev/nvidia0
              major: 195
              fileMode: 438
              permissions: rwm
        additionalGids:
            - 44
    - name: GPU-5c89852c
      containerEdits: *whole
    - name: 1:0
      containerEdits:
        deviceNodes: [{path: /dev/nvidia1}, {path: /dev/nvidia-caps/nvidia-cap12}]
    - name: "1:1"
      containerEdits:
        deviceNodes: [{path: /dev/nvidia1}, {path: /dev/nvidia-caps/nvidia-cap21}]
    - name: all
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia0
            - path: /dev/nvidia1
            - path: /dev/nvidia-caps/nvidia-cap12
            - path: /dev/nvidia-caps/nvidia-cap21
containerEdits:
    env:
        - NVIDIA_VISIBLE_DEVICES=void
    deviceNodes:
        - path: /dev/nvidiactl
        - path: /dev/nvidia-uvm
          major: 510
    hooks:
        - hookName: createContainer
          path: /bin/sh
          args: [nvidia-cdi-hook, update-ldcache, --folder, /usr/lib]
    mounts:
        - hostPath: /bin/sh
          containerPath: /usr/bin/nvidia-smi
          options: [ro, nosuid, nodev, rbind, rprivate]
"""


def amd_device(name, *cards):
    """In the form that amd-ctk writes, which lists /dev/kfd with each GPU."""
    paths = (*(f"/dev/dri/renderD{128 + n}" for n in cards), "/dev/kfd")
    usual = {"type": "c", "fileMode": 432, "permissions": "rwm", "uid": 0, "gid": 992}
    listed = [{"path": e, "major": NODES[e][0], "minor": NODES[e][1], **usual} for e in paths]
    return {"name": name, "containerEdits": {"deviceNodes": listed}}


def spec(*devices, kind="amd.com/gpu"):
    whole = {"cdiVersion": "0.6.0", "kind": kind, "devices": devices, "containerEdits": {}}
    return json.dumps(whole, indent="\t")


def with_edits(**changes):
    return spec({"name": "a", "containerEdits": changes}, kind="example.com/card")


class Machine:
    def __init__(self, folder, monkeypatch):
        self.folder, self.nodes = folder, dict(NODES)
        for each in ("etc", "run", "dev"):
            (folder / each).mkdir()
        monkeypatch.setattr(cdi_files, "FOLDERS", (folder / "etc", folder / "run"))
        monkeypatch.setattr(cdi, "SYS_DEV", folder / "sys")
        monkeypatch.setattr(cdi, "NVIDIA_GPUS", folder / "gpus")
        monkeypatch.setattr(nodes, "DEV", folder / "dev")
        monkeypatch.setattr(kinds, "ALL", (cdi.CdiDevices, nodes.PlainNodes))
        for module in (cdi, nodes):
            monkeypatch.setattr(module, "numbers_at", self._numbers_at)
        self.write("run/nvidia.yaml", NVIDIA)
        both = amd_device("all", 0, 1)
        self.write("run/amd.json", spec(amd_device("0", 0), amd_device("1", 1), both))

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(text.encode())

    def config(self, *names):
        devices = {
            f"d{n}": DeviceConfig(f"d{n}", "cdi" if "=" in name else "node", (name,), "gpu")
            for n, name in enumerate(names)
        }
        return Config(self.folder / "state", self.folder / "state", devices=devices)

    def problems(self, *names):
        return [each.problem for each in Offers(self.config(*names)).survey().values()]

    def edits(self, *names):
        config = self.config(*names)
        return Offers(config).edits(config.devices)

    def _numbers_at(self, path):
        found = self.nodes.get(os.path.realpath(path))
        return found and Numbers(*("c", *found)[-3:])


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


def test_a_files_own_edits_come_once_and_before_those_of_its_devices(machine):
    made = machine.edits("nvidia.com/gpu=0", "nvidia.com/gpu=1:0")

    assert [(each.path, each.numbers.minor) for each in made.nodes] == [
        *(("/dev/nvidiactl", 255), ("/dev/nvidia-uvm", 0), ("/dev/nvidia0", 0)),
        *(("/dev/nvidia1", 1), ("/dev/nvidia-caps/nvidia-cap12", 12)),
    ]
    assert [each.args[1] for each in made.hooks] == ["update-ldcache"]
    assert [each.path for each in made.mounts] == ["/usr/bin/nvidia-smi"]
    assert (made.env, made.gids) == (("NVIDIA_VISIBLE_DEVICES=void",), (44,))


def test_devices_that_share_only_their_drivers_nodes_are_distinct(machine):
    nvidia = (f"nvidia.com/gpu={each}" for each in ("0", "1:0", "1:1"))

    assert machine.problems(*nvidia, "amd.com/gpu=0", "amd.com/gpu=1") == [None] * 5


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("nvidia.com/gpu=0", "nvidia.com/gpu=GPU-5c89852c"),
        ("nvidia.com/gpu=1:1", "nvidia.com/gpu=all"),
        ("amd.com/gpu=1", "amd.com/gpu=all"),
        ("amd.com/gpu=1", "/dev/dri/renderD129"),
    ],
)
def test_two_names_of_one_device_are_both_unusable(machine, one, other):
    first, second, third = machine.problems(one, other, "nvidia.com/gpu=1:0")

    assert "in common with the device d1" in first and "in common with the device" in second
    assert (third is None) == (other != "nvidia.com/gpu=all")


def test_devices_with_only_their_files_nodes_are_one(machine):
    text = "cdiVersion: 0.5.0\nkind: a.com/b\ndevices: [{name: 0}, {name: all}]\n"
    machine.write("etc/a.yaml", text + "containerEdits: {deviceNodes: [{path: /dev/kfd}]}")

    assert all(
        "char/238:0 in common" in each for each in machine.problems("a.com/b=0", "a.com/b=all")
    )


def test_a_generated_file_replaces_a_static_one_and_two_in_a_folder_conflict(machine):
    machine.write("etc/amd.json", spec(amd_device("0", 1), amd_device("static", 1)))

    assert machine.edits("amd.com/gpu=0").nodes[0].path == "/dev/dri/renderD128"
    assert machine.problems("amd.com/gpu=static") == [None]

    machine.write("run/copy.json", spec(amd_device("0", 0)))
    conflict, other = machine.problems("amd.com/gpu=0", "amd.com/gpu=1")
    assert re.match(r"Both .*amd.json and .*copy.json describe amd.com/gpu=0", conflict)
    assert other is None


def test_a_device_that_has_gone_or_been_renumbered_is_unusable_alone(machine):
    del machine.nodes["/dev/dri/renderD128"]
    machine.nodes["/dev/nvidia-uvm"] = (509, 0)

    gone, there, stale = machine.problems("amd.com/gpu=0", "amd.com/gpu=1", "nvidia.com/gpu=0")

    assert gone.startswith("The host has no /dev/dri/renderD128.") and there is None
    assert "describes /dev/nvidia-uvm as char/510:0, and it is char/509:0. Generate" in stale


def test_numbers_stand_in_for_a_node_while_the_kernel_has_that_device(machine):
    node = {"path": "/dev/card", "type": "c", "major": 60, "minor": 3, "permissions": "none"}
    machine.write("etc/a.json", with_edits(deviceNodes=[node]))
    assert "has no /dev/card" in machine.problems("example.com/card=a")[0]

    machine.write("sys/char/60:3", "")

    (made,) = machine.edits("example.com/card=a").nodes
    assert (made.numbers, made.access) == (("c", 60, 3), "")


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"netDevices": [{"hostInterfaceName": "eth0", "name": "x"}]}, "asks for netDevices"),
        ({"intelRdt": {"closID": "gold"}}, "asks for intelRdt"),
        ({"deviceNodes": [{"path": "/dev/x", "type": "p"}]}, "asks for a pipe"),
        ({"mounts": [{"hostPath": "/no/lib.so", "containerPath": "/a"}]}, "has no /no/lib.so"),
        ({"mounts": [{"hostPath": "/", "containerPath": "/a", "options": ["idmap"]}]}, "idmap"),
        ({"hooks": [{"hookName": "createContainer", "path": "/no/hook"}]}, "has no /no/hook"),
        ({"hooks": [{"hookName": "createContainer", "path": "/etc/passwd"}]}, "Let all users"),
        ({"hooks": [{"hookName": "createRuntime", "path": "/bin/sh"}]}, "as the host's root"),
        ({"hooks": [{"hookName": "later", "path": "/bin/sh"}]}, r"a.json: .*\.hookName"),
        ({"env": ["NO_VALUE"]}, r"a.json: .*\.env\[0\]"),
        ({"seccomp": {}}, "a.json: .*unknown field `seccomp`"),
    ],
)
def test_what_cannot_be_honoured_makes_a_device_unusable(machine, changes, says):
    machine.write("etc/a.json", with_edits(**changes))

    refused, other = machine.problems("example.com/card=a", "amd.com/gpu=0")

    assert re.search(says, refused) and other is None


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("a.yaml", "kind: a\n\tdevices: []", "line 2"),
        ("a.yaml", "", "Expected `object`"),
        ("a.yaml", "a: !!python/name:os.system", "line 1"),
        ("a.yaml", "a: &a [*a]", "recursion"),
        ("a.json", "{", "line 1 column 2"),
        ("a.json", with_edits().replace("0.6.0", "2.0.0"), "cdiVersion"),
        ("a.json", " " * (4 * 1024**2 + 1), "at most 4 MiB"),
    ],
    ids=range(7),
)
def test_a_broken_file_is_named(machine, name, text, says):
    machine.write(f"etc/{name}", text)

    assert re.search(f"Cannot use .*{name}: .*{says}", machine.problems("example.com/card=a")[0])


def test_files_are_read_as_editors_and_go_write_them(machine):
    machine.write("run/nvidia.yaml", "\ufeff" + NVIDIA.replace("\n", "\r\n"))
    machine.write("etc/a.json", "\ufeff" + with_edits(hooks=None, additionalGIDs=[0, 7]))

    assert machine.edits("nvidia.com/gpu=0", "example.com/card=a").gids == (44, 7)


def test_a_disk_or_a_plain_file_is_no_device(machine):
    machine.nodes["/dev/sda"] = ("b", 8, 0)

    assert "is a disk" in machine.problems("/dev/sda")[0]
    assert edits.numbers_at("/dev/null") == ("c", 1, 3)
    with pytest.raises(AgentError, match="is not a device node"):
        edits.numbers_at(__file__)


def test_two_devices_cannot_have_one_path_in_a_container(tmp_path):
    both = tuple(edits.Node("/dev/card", f"/dev/card{n}", Numbers("c", 60, n)) for n in range(2))

    with pytest.raises(AgentError, match="would both be its /dev/card"):
        device_edits.stage(edits.Edits(nodes=both), tmp_path, tmp_path, 0, True)


def test_the_command_prints_a_section_for_each_device_that_is_not_offered(machine, load):
    machine.write(
        "gpus/0000:3b:00.0/information", "Model: \t NVIDIA L4\nGPU UUID: \t GPU-5c89852c\n"
    )
    machine.write("etc/broken.json", "{")

    said = command.listing(machine.config("amd.com/gpu=0"))

    assert said.splitlines()[1].split() == [
        "d0",
        "gpu",
        "-",
        "container",
        "free",
        "-",
        "amd.com/gpu=0",
    ]
    sections = "\n".join(each for each in said.split("\n\n") if each.startswith("["))
    assert [(e.id, *e.names, e.model) for e in load(sections.encode()).devices.values()] == [
        ("gpu0", "amd.com/gpu=1", None),
        ("gpu1", "nvidia.com/gpu=GPU-5c89852c", "nvidia-l4"),
        ("gpu2", "nvidia.com/gpu=1:0", None),
        ("gpu3", "nvidia.com/gpu=1:1", None),
    ]
    assert "broken.json" in said.splitlines()[-1]


def test_a_plain_node_is_listed_once_by_its_lasting_name(machine):
    machine.write("dev/ttyUSB0", "")
    machine.nodes[str(machine.folder / "dev/ttyUSB0")] = (188, 0)
    (link := machine.folder / "dev/serial/by-id/usb-FTDI").parent.mkdir(parents=True)
    link.symlink_to("../../ttyUSB0")

    (found,) = nodes.PlainNodes(machine.config()).discover()

    assert (found.names, found.type) == ((str(link),), "serial")


def test_the_agent_loads_no_yaml_until_it_meets_such_a_file():
    look = "import sys, nova_nested.agent.cli.main; sys.exit('yaml' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", look]).returncode == 0
