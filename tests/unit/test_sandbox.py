import base64
import dataclasses
import io
import re
import struct

import pytest
from hypothesis import given, strategies

from nova_nested.common import names
from nova_nested.common.exceptions import Unusable
from nova_nested.common.workloads import Workload
from nova_nested.db.records import Phase
from nova_nested.protocol.messages import Power, Size
from nova_nested.sandbox import admission, claims, images, text
from nova_nested.sandbox.host_report import HostReport
from tests.unit import samples

WELCOME = admission.Applicant("server", samples.OWNER, "edge-a", Workload("container", None))


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"requested_zone": None}, "only servers that name its availability zone"),
        ({"requested_zone": "nova"}, "only servers that name its availability zone"),
        ({"project_id": "other"}, "belong to a project that may use it"),
        ({"source_zone_id": ""}, "only servers that name its availability zone"),
        ({"source_zone_id": "another"}, "only servers that name its availability zone"),
        ({"server_id": "parent"}, "stands on that same server"),
        ({"workload": Workload("vm", None)}, "is for VMs, but the host runs x86_64 containers"),
        ({"workload": Workload("container", "aarch64")}, "is for aarch64 containers"),
    ],
)
def test_admission_gives_its_reason(changes, says):
    place = (samples.zone(), samples.served_host(), ["parent"])

    assert admission.refusal(WELCOME, *place) is None
    assert says in admission.refusal(dataclasses.replace(WELCOME, **changes), *place)


@pytest.mark.parametrize(
    "setting", ["volumes: /a", "ports: 1:1", "extra_hosts: a=::1", "healthcheck: {retries: 1}"]
)
def test_a_setting_that_the_agent_is_too_old_for_is_refused(setting):
    data = base64.b64encode(f"#container-config\n{setting}".encode()).decode()
    applicant = dataclasses.replace(WELCOME, user_data=data)

    reason = admission.refusal(applicant, samples.zone(), samples.served_host(), [])

    assert f"too old for the key {setting.partition(':')[0]}" in reason


def test_a_host_that_is_being_reclaimed_admits_nothing():
    host = samples.served_host(phase=Phase.RECLAIMING)

    assert "being reclaimed" in admission.refusal(WELCOME, samples.zone(), host, [])


AMOUNTS = strategies.integers(0, 2**31 - 1)


@given(
    strategies.builds(Size, AMOUNTS, AMOUNTS, AMOUNTS),
    strategies.floats(0.1, 100),
    strategies.integers(0, 100),
)
def test_no_claim_or_ratio_gets_past_the_parent_or_the_quota(size, ratio, most):
    facts = claims.facts(samples.report(size=size), Size(most, 10**6, 50))
    parent = samples.parent(size=Size(8, 1024, 0))
    host = samples.host(facts=facts, parent=parent, cpu_ratio=ratio)

    offered = claims.capacity(host)

    assert offered.vcpus == min(int(min(size.vcpus, 8) * ratio), most)
    assert claims.offers(host)["MEMORY_MB"].total == min(size.memory_mb, 1024)
    assert claims.offers(host)["DISK_GB"].total == min(size.disk_gb, 50 + host.reserved_disk_gb)
    assert min(claims.capacity(host).memory_mb, claims.capacity(host).disk_gb) >= 0


def test_a_host_cannot_invent_a_trait():
    report = samples.report(runtimes=("container", "HW_CPU_X86_SGX"))

    believed = claims.traits(claims.facts(report, samples.SIZE))

    assert believed == {names.HOST_TRAIT, names.RUNTIME_TRAITS["container"]}


def test_a_report_answers_about_the_servers_that_are_named():
    report = HostReport(samples.report(servers={"mine": Power.RUNNING, "theirs": Power.STOPPED}))

    assert (report.power_of("mine"), report.power_of("gone")) == (Power.RUNNING, None)
    assert report.unplaced({"mine"}) == {"theirs"}


def test_closing_for_lack_of_room_is_no_news_but_opening_again_is():
    roomy, full = (HostReport(samples.report(disk_pressure=each)) for each in (False, True))

    assert (full.is_news_since(roomy), roomy.is_news_since(full)) == (False, True)


@given(strategies.text() | strategies.text("\x1b\n\r<>&%{}$`\u202ea "))
def test_cleaned_text_is_one_short_plain_line(words):
    cleaned = text.clean(words * 30)

    assert len(cleaned) <= 200
    assert not re.search(r"[^ -~]|[<>&%{}$`\\\"]", cleaned)


def qcow2(backing_offset=0, features=0):
    header = struct.pack(
        ">4sIQII Q 40x Q 16x II", b"QFI\xfb", 3, backing_offset, 0, 16, 2**20, features, 4, 104
    )
    return header.ljust(2**16, b"\0")


@pytest.mark.parametrize(
    ("content", "declared", "says"),
    [
        (qcow2(backing_offset=512), "qcow2", "fails the checks backing_file"),
        (qcow2(features=4), "qcow2", "fails the checks data_file"),
        (qcow2(), "raw", "holds qcow2 but its disk format says raw"),
        (bytes(2**16), "qcow2", "holds raw but its disk format says qcow2"),
        (b"\x1f\x8b" + bytes(600), "raw", "Set hw_vm_mode=exe"),
        (b"", "rootfs", "not a tar archive"),
    ],
    ids=range(6),
)
def test_an_unsafe_or_mislabelled_image_is_refused(content, declared, says):
    with pytest.raises(Unusable, match=says):
        images.check(io.BytesIO(content), declared)


@pytest.mark.parametrize(
    ("content", "declared"), [(qcow2(), "qcow2"), (b"x" * 9999, "raw")], ids=range(2)
)
def test_a_safe_image_passes(content, declared):
    assert images.check(io.BytesIO(content), declared) is None
