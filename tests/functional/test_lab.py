import signal
import subprocess

import pytest

from nova_nested.lab import layout, machines
from tests.functional import harness


@pytest.mark.slow
def test_down_clears_up_after_an_up_that_was_killed(tmp_path):
    folder = tmp_path / "lab"
    before = harness.footprint(folder)
    up = subprocess.Popen(**harness.lab_command(folder, "up"))
    try:
        harness.until(lambda: (folder / "run" / "pids" / "rabbitmq").exists())
        up.send_signal(signal.SIGKILL)
        up.wait()
        assert harness.processes_of(folder)
        assert harness.footprint(folder) - before
    finally:
        subprocess.run(**harness.lab_command(folder, "down"), check=True)

    assert harness.processes_of(folder) == []
    assert harness.footprint(folder) - before == set()
    assert not (folder / "run").exists()


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "thesis.txt").write_text("years of work")

    up = subprocess.run(**harness.lab_command(tmp_path, "up"), capture_output=True, text=True)
    subprocess.run(**harness.lab_command(tmp_path, "down"), check=True)

    assert up.returncode == 1
    assert "to an empty folder" in up.stderr
    assert (tmp_path / "run" / "thesis.txt").read_text() == "years of work"


def test_a_service_that_fails_to_start_is_named_with_the_end_of_its_log(cloud):
    file = cloud.lab.etc / "gateway.conf"
    good = file.read_text()
    with cloud.stopped("nested-gateway"):
        file.write_text(good.replace("gateway.pem", "absent.pem"))
        try:
            output = cloud.run("start", "nested-gateway", ok=False)
        finally:
            file.write_text(good)

    assert "nested-gateway did not start" in output
    assert "Check the [gateway] address and certificate files" in output


def test_status_labels_the_fake_compute_node(cloud):
    (line,) = [each for each in cloud.run("status").splitlines() if layout.FAKE_COMPUTE in each]

    assert "running" in line
    assert "fake driver" in line


def test_only_the_gateway_listens_where_test_hosts_can_reach(cloud):
    listening = cloud.run("exec", "--", "ss", "--listening", "--tcp", "--numeric", "--no-header")

    addresses = {line.split()[3] for line in listening.splitlines()}
    reachable = {each for each in addresses if not each.startswith(("127.0.0.1:", "[::1]:"))}
    assert reachable == {f"{layout.GATEWAY_ADDRESS}:{layout.GATEWAY_PORT}"}


def test_test_hosts_have_no_route_out_and_no_sight_of_the_labs_secrets(cloud):
    routes = cloud.on("host-1", "ip", "-4", "route").splitlines()

    assert [line.split()[0] for line in routes] == [f"{layout.UPLINK_PREFIX}.0/24"]
    cloud.on("host-1", "busybox", "ping", "-c1", "-W1", layout.GATEWAY_ADDRESS)
    cloud.on("host-1", "busybox", "ping", "-c1", "-W1", machines.address("host-2"), ok=False)
    assert cloud.on("host-1", "ls", cloud.lab.folder) == ""


def test_the_gateway_runs_unprivileged_and_without_a_cloud_credential(cloud):
    pid = cloud.pid_of("nested-gateway")

    assert cloud.run("exec", "--", "ps", "-o", "user=", "-p", pid).strip() == "nobody"
    assert (cloud.lab.etc / "gateway.conf").read_text().count("[") == 1
    denied = cloud.run(
        *("exec", "--", "setpriv", "--reuid=nobody", "cat", cloud.lab.etc / "nova-nested.conf"),
        ok=False,
    )
    assert "Permission denied" in denied


@pytest.mark.slow
def test_a_sites_lan_and_line_fail_apart_and_outlast_a_reboot(cloud, nets):
    def reach():
        ping = ("busybox", "ping", "-c1", "-W2")
        targets = (site.address("host-1"), layout.GATEWAY_ADDRESS)
        return ["1 packets received" in cloud.on("host-2", *ping, t, ok=None) for t in targets]

    site = nets.lan("host-1", "host-2")
    before = site.bytes_on_line()
    assert reach() == [True, True]
    assert site.bytes_on_line() > before
    with site.cut("lan"):
        assert reach() == [False, True]
    with site.cut("line"):
        cloud.run("restart", "host-2")
        assert reach() == [True, False]
    harness.until(lambda: reach() == [True, True])
