"""From an image and a flavor to a VM's hardware, and who may be given that."""

import contextlib
import fnmatch
import re
import socket
import threading
import types
from pathlib import Path

import msgspec
import pytest

from tests.unit import samples

from tests.unit.test_nova_compat import objects  # isort: skip

from nova.api.validation.extra_specs import validators

from nova_nested.agent import config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.moves import qemu_migration
from nova_nested.agent.state.server import Places
from nova_nested.agent.vm import guest_agent, hypervisor, monitor, vm_files
from nova_nested.common.exceptions import Unusable
from nova_nested.compute.servers import hardware
from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.protocol.hardware import USUAL, Hardware, Hypervisor, Platform
from nova_nested.sandbox import claims, live_migration
from nova_nested.server_settings import vm_properties

MANUAL = (Path(__file__).parents[2] / "doc/source/reference/vms.md").read_text()
# Not the libvirt driver's.
OTHERS = ("trait", "resources", "capabilities:", "aggregate_", "group_policy", "vmware:")
QEMU = Hypervisor((7, 2, 0), "cpu", (*USUAL.features, "firmware.uefi", "bus.scsi"))


def host(number=1, hypervisor=QEMU, **facts):
    capabilities = tuple(messages.Capability) if hypervisor else ()
    facts = msgspec.structs.replace(
        samples.FACTS, capabilities=capabilities, hypervisor=hypervisor, **facts
    )
    return samples.host(id=samples.an_id(number), facts=facts, status=records.Status.READY)


def asking(specs=None, on=None, **properties):
    flavor = objects.Flavor(vcpus=4, memory_mb=1, root_gb=1, extra_specs=specs or {})
    image = objects.ImageMeta.from_dict({"properties": properties})
    return flavor, image, types.SimpleNamespace(zone=samples.zone(), host=on or host())


def test_the_manual_says_what_becomes_of_every_property_and_extra_spec():
    validators.load_validators()
    specs = (each for each in validators.VALIDATORS if not each.startswith(OTHERS))
    names = {*objects.ImageMetaProps.fields, *(each.partition(".")[0] for each in specs)}
    listed = [each.replace(":", "_") for each in re.findall(r"`([a-z][\w:*]+)`", MANUAL)]

    unlisted = [
        n for n in names if not any(fnmatch.fnmatch(n.replace(":", "_"), e) for e in listed)
    ]

    assert unlisted == []
    assert set(vm_properties.REFUSED) <= set(listed)


def test_enumerated_words_are_read_in_any_case():
    specs = {"os:secure_boot": "Required", "hw:watchdog_action": "Reset"}
    flavor, image, _ = asking(specs, hw_firmware_type="uefi", hw_machine_type="Q35")
    server = types.SimpleNamespace(
        flavor=flavor, image_meta=image, system_metadata={"nested_hardware": "1"}
    )

    made = hardware.as_made(server)

    assert (made.firmware, made.machine, made.watchdog) == ("secure-boot", "q35", "reset")


def test_a_drain_knows_a_container_however_its_mode_is_spelled():
    reason = live_migration.why_cold({"hw_vm_mode": "EXE"}, {}, samples.zone(), host(), [])

    assert reason == "A container cannot be migrated live."


def test_a_vm_of_an_earlier_release_moves_with_the_hardware_that_it_has():
    flavor, image, delegation = asking(hw_firmware_type="uefi")
    server = types.SimpleNamespace(flavor=flavor, image_meta=image, system_metadata={})
    assert hardware.of(server, delegation) is USUAL

    hardware.note_new(server, "vm")

    assert hardware.of(server, delegation) == Hardware(firmware="uefi")


@pytest.mark.parametrize("value", ["fast", str(2**70)])
def test_a_quota_that_is_no_number_is_refused(value):
    with pytest.raises(Unusable, match="not valid"):
        hardware.for_new(*asking({"quota:cpu_shares": value}))


def test_a_host_has_only_the_standard_traits_that_we_know():
    claimed = Hypervisor((1, 0, 0), "x", ("bus.sata", "HW_CPU_X86_SGX", "bus.fdc"))

    believed = claims.traits(claims.facts(samples.report(hypervisor=claimed), samples.SIZE))

    assert {each for each in believed if "NESTED" not in each} == {"COMPUTE_STORAGE_BUS_SATA"}


@pytest.mark.parametrize(
    ("properties", "other", "model", "says"),
    [
        ({}, {}, None, None),
        ({"vm_mode": "exe"}, {}, None, "A container"),
        ({"hw_tpm_version": "2.0"}, {}, None, "a TPM"),
        ({}, {"cpu_digest": "other"}, None, "No other host has its CPU"),
        ({}, {"cpu_digest": "other"}, "Westmere", None),
        ({}, {"qemu": (7, 1, 9)}, None, "as new a QEMU"),
    ],
)
def test_a_drain_knows_beforehand_which_servers_it_stops(properties, other, model, says):
    others = [host(2, msgspec.structs.replace(QEMU, **other))]

    reason = live_migration.why_cold(properties, {}, samples.zone(cpu_model=model), host(), others)

    assert says in reason if says else reason is None


@pytest.mark.parametrize(
    ("vcpus", "firmware", "expected"),
    [(2, "uefi", "4194240K"), (3, "uefi", "4096M"), (2, "secure-boot", "4096M")],
)
def test_an_old_emulator_unaligns_the_memory_where_it_can(monkeypatch, vcpus, firmware, expected):
    monkeypatch.setattr(hypervisor, "has_kvm", lambda: False)
    monkeypatch.setattr(hypervisor, "_TRACKS_ALIGNED_MEMORY", (99, 0, 0))
    size = messages.Size(vcpus=vcpus, memory_mb=4096, disk_gb=1)

    platform = hypervisor.platform_for(Hardware(machine="q35", firmware=firmware), size, None)

    assert hypervisor.memory_size(size.memory_mb, platform) == expected


@pytest.mark.parametrize(
    ("qemu", "kvm", "unaligned", "is_paused"),
    [
        ((8, 2, 2), False, False, True),
        ((8, 2, 2), False, True, False),
        ((8, 2, 2), True, False, False),
        ((9, 0, 0), False, False, False),
    ],
)
def test_a_vm_is_paused_to_be_sent_only_where_qemu_would_miss_its_writes(
    tmp_path, monkeypatch, qemu, kvm, unaligned, is_paused
):
    places, commands = Places(config.Config(state_dir=tmp_path), "vm"), []
    places.folder.mkdir(parents=True)
    vm_files.note_boot(places, Platform(qemu, kvm, "pc-q35-8.2", "Nehalem", unaligned), USUAL)

    def fake_qemu(places, command, *more):
        commands.append(command)
        return {"status": "completed"} if command == "query-migrate" else []

    monkeypatch.setattr(monitor, "execute", fake_qemu)
    with socket.socket(socket.AF_UNIX) as memory:
        list(qemu_migration.send(places, memory, {}, {}))

    assert ("stop" in commands[: commands.index("migrate")]) == is_paused


@pytest.mark.parametrize(
    "noise", [b"[" * 60000 + b"\n", b"x" * 10**6, b'{"return": 1}\n[]\n'], ids=range(3)
)
def test_a_guest_agent_that_talks_nonsense_is_given_up(tmp_path_factory, noise):
    places = Places(config.Config(run_dir=tmp_path_factory.mktemp("r")), "vm")
    places.run_folder.mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as listening:
        listening.bind(str(guest_agent.socket_file(places)))
        listening.listen()

        def talk():
            with listening.accept()[0] as guest, contextlib.suppress(OSError):
                guest.sendall(noise)

        threading.Thread(target=talk).start()
        with pytest.raises(AgentError, match="does not answer"):
            guest_agent.thaw(places)
