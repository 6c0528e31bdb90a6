"""What counts as nothing local, on the host and in the cloud."""

import pytest
from msgspec.structs import replace

from nova_nested.agent.container.launch import Launch
from nova_nested.agent.servers.disposable import is_disposable
from nova_nested.cloud.servers import Flavor, Server
from nova_nested.common import disposable
from nova_nested.controller.zone_healing import waiting
from nova_nested.controller.zone_healing.waiting import Wait
from nova_nested.protocol import messages
from tests.unit import samples

SPEC = messages.ServerSpec(
    id=samples.an_id(1),
    hostname="web",
    runtime="container",
    size=messages.Size(1, 64, 1),
    image=messages.Image("image", "rootfs"),
)
WEB = Server("web", "ACTIVE", "project", image={"id": "image"}, user_data="c2V0")
HOST = samples.served_host(disposable=frozenset({disposable.mark("web", "image", "c2V0")}))


@pytest.mark.parametrize(
    ("declared", "key", "mounts", "expected"),
    [
        ((), (), (), True),
        (None, (), (), False),
        (("/var/lib/db",), (), (), False),
        ((), ("/data",), (), False),
        (("var/lib/db/",), ("/data",), ("/var/lib", "/data"), True),
        (("/data",), (), ("/data/inner",), False),
        (("/database",), (), ("/data",), False),
        (("/data/../etc",), (), ("/data",), False),
    ],
)
def test_a_root_is_disposable_if_every_data_folder_is_on_a_volume(declared, key, mounts, expected):
    volumes = tuple(
        messages.Volume(samples.an_id(n), n, mount=each) for n, each in enumerate(mounts, 1)
    )
    spec = replace(SPEC, volumes=volumes, container=messages.ContainerConfig(volumes=key))

    assert is_disposable(spec, Launch(volumes=declared)) is expected
    assert not is_disposable(spec, Launch(volumes=declared, is_application=False))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"id": "other"}, Wait.LocalData),
        ({"image": {"id": "newer"}}, Wait.LocalData),
        ({"user_data": None}, Wait.LocalData),
        ({"id": "other", "image": ""}, None),
        ({"image": "", "flavor": Flavor(ephemeral=1)}, Wait.EphemeralDisk),
        ({"flavor": Flavor(ephemeral=1)}, Wait.EphemeralDisk),
        ({"status": "SHUTOFF"}, None),
        ({"status": "HARD_REBOOT", "task": "rebooting_hard"}, None),
        *(
            ({"status": each}, Wait.Busy)
            for each in ("PAUSED", "SUSPENDED", "RESCUE", "VERIFY_RESIZE", "ERROR")
        ),
        *(({"task": each}, Wait.Busy) for each in ("rebuild_spawning", "resize_prep", "deleting")),
    ],
)
def test_a_server_waits_unless_it_is_known_to_lose_nothing(changes, expected):
    server = replace(WEB, **changes)

    assert (waiting.for_disks(server, HOST) or waiting.for_state(server, HOST, None)) is expected


@pytest.mark.parametrize(
    ("properties", "specs", "waits"),
    [
        ({}, {}, False),
        ({"hw_firmware_type": "uefi"}, {}, True),
        ({"hw_firmware_type": "uefi", "hw_firmware_stateless": "True"}, {}, False),
        ({}, {"os:secure_boot": "required"}, True),
        ({}, {"hw:tpm_version": "2.0"}, True),
    ],
)
def test_a_vms_firmware_state_is_local(properties, specs, waits):
    assert bool(waiting.for_firmware(properties, specs)) is waits


def test_a_real_agent_says_which_running_containers_have_nothing_local(host):
    plain = host.create("exec sleep 1000")
    keeping = host.create("exec sleep 1000", config={"volumes": ("/data",)})

    assert host.ask(messages.Describe())["disposable"] == {plain: True, keeping: False}
