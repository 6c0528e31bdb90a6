"""The sections of agent.conf that offer devices."""

import dataclasses
import json
from pathlib import Path

import msgspec
import pytest

from nova_nested.agent import config
from nova_nested.agent.device_config import DeviceConfig
from nova_nested.agent.errors import AgentError
from tests.pages import example
from tests.unit.test_agent import load as load

GPU = "[device.gpu0]\ntype = gpu\n"


def test_nothing_is_offered_by_default(load):
    assert load(b"[agent]\n").devices == {}


def test_the_manuals_section_offers_a_gpu(load):
    (device,) = load(example("tenants/devices", "ini").encode()).devices.values()

    assert (device.id, device.kind, device.type) == ("gpu0", "cdi", "gpu")


def test_sections_are_read_as_users_save_them(load):
    text = """\ufeff[device.gpu0]
cdi = "nvidia.com/gpu=1:0"  # A slice.
type = GPU
model = NVIDIA A100-SXM4_80GB

[device.pair]
pci: 3B:00.0,
    0000:3b:00.1
type = gpu
reset = No

[device.modem]
node = /dev/serial/by-id/usb-Maker,_Inc._X-if00, /dev/ttyACM1,/dev/ttyACM2
type = serial
model =
"""
    nodes = ("/dev/serial/by-id/usb-Maker,_Inc._X-if00", "/dev/ttyACM1", "/dev/ttyACM2")

    loaded = load(text.replace("\n", "\r\n").encode())

    assert list(loaded.devices.values()) == [
        DeviceConfig("gpu0", "cdi", ("nvidia.com/gpu=1:0",), "gpu", "nvidia-a100-sxm4-80gb"),
        DeviceConfig("pair", "pci", ("0000:3b:00.0", "0000:3b:00.1"), "gpu", reset=False),
        DeviceConfig("modem", "node", nodes, "serial"),
    ]
    # As the standby gets them.
    handed = json.dumps(dataclasses.asdict(loaded), default=str)
    assert msgspec.json.decode(handed, type=config.Config, dec_hook=lambda _, p: Path(p)) == loaded


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[devices]", r"\[devices\] is neither .* nor \[device.ID\]"),
        ("[device.GPU 0]", "the ID must be up to 48 small letters"),
        (GPU, r"in \[device.gpu0\], exactly one of cdi, node, pci"),
        (f"{GPU}node = /dev/a\npci = 01:00.0", "exactly one of"),
        (f"{GPU}path = /dev/a", "path is not one of cdi, node, pci, type"),
        ("[device.a]\nnode = /dev/a", "type is missing"),
        (f"{GPU}cdi = 0", "such as nvidia.com/gpu=0, and not '0'"),
        (f"{GPU}cdi =", "takes from 1 to 32 names"),
        (f"{GPU}node = /dev/../etc/shadow", "such as /dev/dri/renderD128"),
        (f"{GPU}pci = 10de:20b0", "such as 0000:3b:00.0"),
        (f"{GPU}node = /dev/a\nreset = false", "reset is only for a pci device"),
        (f"{GPU}cdi = a/b=c\nroot_hooks = maybe", "must be true or false"),
        (f"{GPU}node = /dev/a\nmodel = Größe", "ASCII"),
        (f"{GPU}  model = A100\nnode = /dev/a", "the line after type is indented"),
        (f"{GPU}pci = 01:00.0\n[device.b]\ntype = a\npci = 0000:01:00.0", "gpu0 and b both name"),
        (f"{GPU}node = /dev/a\n{GPU}", "already exists"),
        ("".join(f"[device.a{n}]\ntype=a\nnode=/dev/{n}\n" for n in range(257)), "256 devices"),
    ],
    ids=lambda each: each[:30],
)
def test_a_mistake_is_named(load, text, says):
    with pytest.raises(AgentError, match=says):
        load(text.encode())
