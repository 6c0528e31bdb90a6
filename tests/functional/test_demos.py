"""The demos use only public commands, and exit with an error when a step misbehaves."""

import re

import pytest

pytestmark = pytest.mark.slow


def test_two_hosts_run_two_containers_that_ping_each_other(cloud):
    before = cloud.contents()

    shown = cloud.run("demo")

    assert len(re.findall(r"host-[12] +\| READY", shown)) == 2
    assert "init: ping is up as PID 1, at 198.51.100.201/24" in shown
    assert "64 bytes from 198.51.100.202" in shown
    assert "64 bytes from 198.51.100.201" in shown
    assert shown.count("The requested availability zone is not available") == 2
    assert shown.count("No valid host was found") == 2
    assert cloud.contents() == before
    assert cloud.host_contents("host-1") == cloud.host_contents("host-2") == []


def test_metal_carries_a_vm_that_carries_a_container(cloud):
    before = cloud.contents()

    shown = cloud.run("demo", "--nested")

    layers = re.findall(
        r"^([ └─]*)(zone|host|server) (\w+) .*(?:READY|ACTIVE)", shown, re.MULTILINE
    )
    assert [
        (len(indent) // 3, kind, name) for indent, kind, name in layers if indent or kind == "zone"
    ] == [
        (0, "zone", "lower"),
        (1, "host", "metal"),
        (2, "server", "vm"),
        (3, "zone", "upper"),
        (4, "host", "vm"),
        (5, "server", "container"),
    ]
    assert "init: container is up as PID 1" in shown
    assert re.search(r"Cannot delete server metal: .* stand on it: vm ", shown)
    assert re.search(r"Cannot delete server vm: .* stand on it: container ", shown)
    assert cloud.contents() == before
    assert cloud.host_contents("host-1") == []
