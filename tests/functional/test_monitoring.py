"""What an owner sees of real containers: their use, their exits, and the zone's history."""

import json
import socket
import subprocess

import pytest
import requests

from nova_nested.lab import layout
from tests import pages
from tests.functional import harness

pytestmark = pytest.mark.slow

BUSY = """
dd if=/dev/urandom of=/dev/shm/held bs=1M count=40
dd if=/dev/urandom of=/kept bs=1M count=30 conv=fsync
sha256sum /dev/zero &
echo working
"""


def listed(cloud, who, *words):
    shown = cloud.openstack(who, "nested", "server", "list", "--long", "-f", "json", *words)
    return {each["ID"]: each for each in json.loads(shown)}


def test_an_owner_sees_what_every_child_uses_and_a_member_what_its_own_do(cloud, make, zone, host):
    make.member(zone)
    busy = make.request_server(zone, script=BUSY)
    crash = "command: [sh, -c, 'sleep 2; exit 3']\nrestart: always"
    crashing = make.request_server(zone, config=crash, networks="none")
    idle = make.running(zone, "other", networks="none")
    cloud.console_with(cloud.settled(busy), "working")
    cloud.exec(busy, f"ping -c 1 -W 1 {layout.DATA_PREFIX}.254", ok=None)
    ours = cloud.owner.nested_compute
    harness.until(lambda: any(each.restarts for each in ours.servers(host_id=host.id)))

    seen = listed(cloud, "owner", "--zone", zone.name)

    assert seen.keys() == {busy.id, crashing.id, idle.id}
    assert seen[busy.id]["CPU %"] > seen[idle.id]["CPU %"] + 5
    assert seen[busy.id]["Memory MiB"] >= 40 > seen[idle.id]["Memory MiB"]
    assert seen[busy.id]["Disk MiB"] >= seen[idle.id]["Disk MiB"] + 29
    assert seen[busy.id]["Sent Bytes"] > 0 == seen[idle.id]["Sent Bytes"]
    assert (seen[crashing.id]["Exit Status"], seen[busy.id]["Exit Status"]) == (3, None)
    assert (seen[idle.id]["Host"], seen[idle.id]["Runtime"]) == (host.name, "container")
    (own,) = cloud.other.nested_compute.servers(zone_id=zone.id)
    assert (own.id, own.host_name, own.usage is None) == (idle.id, None, False)
    shown = json.loads(cloud.openstack("owner", "nested", "zone", "show", zone.name, "-f", "json"))
    assert shown["used"] == {"vcpus": 3, "memory_mb": 384, "disk_gb": 3}
    assert shown["flavors_that_fit"]["tiny"] == shown["free"]["vcpus"]
    assert "exited with status 3" in cloud.openstack(
        "owner", "nested", "host", "event", "list", host.name, "-f", "value"
    )


def test_an_outage_shows_in_the_history_and_in_a_fault(cloud, make, zone, host):
    ours = cloud.owner.nested_compute
    with cloud.agent_down("host-1"):
        cloud.host_with(host, "UNAVAILABLE")
        assert "hosts are offline or disabled" in make.server(zone).fault["message"]
    cloud.host_with(host, "READY")
    ours.update_host(host.id, cpu_ratio=8)

    words = ("nested", "zone", "event", "list", zone.name, "-f", "json", "--limit", "100")
    events = json.loads(cloud.openstack("owner", *words))

    of_host = [e["Type"] for e in reversed(events) if e["Type"].startswith("host.")]
    assert [each for each in of_host if each != "host.status"] == [
        *("host.delegate", "host.join", "host.lost", "host.back", "host.update")
    ]
    assert (events[0]["User"], events[0]["Message"]) == (
        *("owner", "Changed cpu_ratio from 4.0 to 8.0."),
    )
    assert ours.get_host(host.id).agent_lacks == []


def test_prometheus_scrapes_with_a_readers_credential(cloud, make, zone, host, tmp_path):
    name = 'web "one"\\'
    child = make.running(zone, name=name)
    identity, user = cloud.owner.identity, cloud.owner.current_user_id
    key = identity.create_application_credential(user, "prometheus", roles=[{"name": "reader"}])
    make.cleanup.callback(identity.delete_application_credential, user, key)
    text = pages.example("tenants/monitoring", "yaml").replace("https", "http")
    text = text.replace("cloud.example.com", "127.0.0.1").replace("CREDENTIAL_ID", key.id)
    text = text.replace("CREDENTIAL_SECRET", json.dumps(key.secret))
    (tmp_path / "prometheus.yml").write_text(f"global: {{scrape_interval: 5s}}\n{text}")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = [f"--web.listen-address={address}", "--storage.tsdb.path=data"]
    server = subprocess.Popen(
        ["prometheus", "--config.file=prometheus.yml", *options],
        cwd=tmp_path,
        env=cloud.lab.environment(),
    )
    make.cleanup.callback(server.wait)
    make.cleanup.callback(server.kill)

    def query(expression):
        try:
            answer = requests.get(
                f"http://{address}/api/v1/query", {"query": expression}, timeout=9
            )
        except requests.ConnectionError:
            return []
        return answer.json()["data"]["result"] if answer.ok else []

    (memory,) = harness.until(
        lambda: query(f'nested_server_memory_bytes{{server_id="{child.id}"}}')
    )

    assert (memory["metric"]["server"], memory["metric"]["host"]) == (name, host.name)
    (used,) = query(f'nested_host_used_memory_bytes{{host_id="{host.id}"}}')
    assert used["value"][1] == str(128 * 2**20)
    assert child.id not in cloud.other.nested_compute.get("/metrics").text
