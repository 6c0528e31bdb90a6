"""Health checks: their settings, and what the real agent does with real containers' checks."""

import argparse
import json

import pytest
from msgspec.structs import replace

from nova_nested.agent.errors import UnusableImage
from nova_nested.agent.runtime import healthcheck
from nova_nested.client.commands import image as image_command
from nova_nested.protocol import frames, messages, wire
from nova_nested.protocol.health import Health
from nova_nested.protocol.report import MAX_DISPOSABLE, MAX_EXITS
from nova_nested.protocol.settings import Healthcheck
from tests.unit import bare_host, layered_images, samples
from tests.unit.bare_host import IDLE, RUN, needs_containers, until

SECOND = 10**9
IN_IMAGE = {"Test": ["CMD", "probe"], "Interval": 7 * SECOND, "Timeout": SECOND // 2, "Retries": 2}
# Each check adds a line to /checks, and passes unless there is a file /sick.
COUNTED = "echo >>/checks; [ ! -e /sick ] || { echo pass=secret; exit 3; }"


def merged(in_image=None, shell=None, **user):
    configuration = json.dumps({"config": {"Healthcheck": in_image, "Shell": shell}})
    return healthcheck.merged(healthcheck.of_image(configuration), Healthcheck(**user))


def test_each_setting_is_the_users_or_else_the_images_or_else_dockers():
    assert merged(test=("CMD", "own")) == healthcheck.Check(("own",), 3, 30, 30, 0, 5)
    assert merged(IN_IMAGE) == healthcheck.Check(("probe",), 2, 7, 0.5, 0, 5)
    changed = merged(IN_IMAGE, interval=1, start_period=9, retries=0)
    assert changed == healthcheck.Check(("probe",), 2, 1, 0.5, 9, 5)


def test_a_shells_command_runs_in_the_images_shell():
    test = ("CMD-SHELL", "a | b")

    assert merged(test=test).command == ("/bin/sh", "-c", "a | b")
    assert merged(shell=["bash", "-ec"], test=test).command == ("bash", "-ec", "a | b")


@pytest.mark.parametrize("test", [None, [], ["NONE"], ["CMD"], ["HTTP", "/"]])
def test_without_a_command_there_is_no_check(test):
    assert merged({"Test": test}, interval=1) is None
    assert merged(IN_IMAGE, test=("NONE",)) is None


def test_an_images_settings_are_brought_within_the_limits():
    wild = {"Interval": 1, "Timeout": 10**400, "StartPeriod": -5, "Retries": 10**9}

    assert merged(IN_IMAGE | wild) == healthcheck.Check(("probe",), 1000, 0.1, 86400, 0, 5)
    with pytest.raises(UnusableImage, match="HEALTHCHECK does not parse"):
        merged({"Test": "true"})


def test_checks_come_at_the_start_interval_only_until_one_passes_or_the_period_ends():
    check = merged(test=("CMD", "a"), start_period=12)

    assert [check.pause(uptime, True) for uptime in (0, 10, 12)] == [5, 2, 30]
    assert check.pause(1, False) == 30


def test_the_report_of_a_full_host_fits_one_message():
    ids = [samples.an_id(n) for n in range(messages.MAX_SERVERS)]
    report = samples.report(
        servers=dict.fromkeys(ids, messages.Power.RUNNING),
        health=dict.fromkeys(ids, Health.UNHEALTHY),
        disposable=dict.fromkeys(ids[:MAX_DISPOSABLE], False),
        exits=dict.fromkeys(ids[:MAX_EXITS], messages.Exit(255, True, 2**31 - 1, True)),
    )

    assert len(wire.encode(frames.Answer(1, report))) <= wire.MAX_FROM_HOST_BYTES


def checked(host, command=COUNTED, script=IDLE, restart="never", volumes=(), **settings):
    check = Healthcheck(("CMD-SHELL", command), **{"interval": 0.1, "retries": 2, **settings})
    return host.create(script, volumes, restart, config={"healthcheck": check})


def health(host, server):
    return host.ask(messages.Describe()).get("health", {}).get(server)


def guest_file(host, server, path):
    pid = host.path(f"{RUN}/servers/{server}/process").read_text().split()[0]
    return host.path(f"/proc/{pid}/root{path}")


def await_checks(host, server, count):
    """Wait for that many more."""
    file = guest_file(host, server, "/checks")
    before = len(bare_host.read_if_there(file))
    until(lambda: len(bare_host.read_if_there(file)) >= before + count)


@needs_containers
def test_health_follows_the_check_and_only_the_log_has_its_output(host):
    server, plain = checked(host), host.create()
    until(lambda: health(host, server) == "healthy")

    host.exec(server, "touch /sick")

    until(lambda: health(host, server) == "unhealthy")
    await_checks(host, server, 2)
    assert "Its check exited with status 3: pass=secret" in host.console(server)
    assert "secret" not in str(host.ask(messages.Describe()))
    host.exec(server, "rm /sick")
    until(lambda: health(host, server) == "healthy")
    assert [host.console(server).count(each) for each in ("ready", "is unhealthy")] == [1, 1]
    assert health(host, plain) is None
    host.tell(messages.StopServer(server, 0))
    assert health(host, server) is None


@needs_containers
def test_a_frozen_application_is_restarted_though_it_then_exits_with_0(host):
    is_awake = "! grep -q 'T (stopped)' /proc/1/status"
    server = checked(host, is_awake, IDLE.replace("exit", "'exit 0'"), "on-failure")
    host.await_console(server, "ready")
    pid = host.path(f"{RUN}/servers/{server}/process").read_text().split()[0]

    host.run("sh", "-c", f"kill -STOP {pid}")

    host.await_console(server, "ready", 2)
    until(lambda: health(host, server) == "healthy")
    exits = host.ask(messages.Describe())["exits"]
    assert exits[server] == {"status": 0, "restarts": 1, "unhealthy": True}


@needs_containers
@pytest.mark.slow
def test_the_standby_checks_on_and_kills_what_ignores_its_stop_signal(host):
    server = checked(host, script="rm -f /sick; echo ready; exec sleep 999", restart="always")
    until(lambda: health(host, server) == "healthy")
    host.kill_agent()

    host.exec(server, "touch /sick")

    host.await_console(server, "ready", 2)
    assert "stopped as unhealthy, and exited with status 137" in host.console(server)
    host.start_agent()
    assert host.ask(messages.Describe())["exits"][server]["unhealthy"]


@needs_containers
@pytest.mark.slow
def test_the_next_agent_knows_the_health_before_its_first_check(host):
    server = checked(host, interval=3600, start_period=3600, start_interval=0.1)
    until(lambda: health(host, server) == "healthy")

    host.kill_agent()
    host.start_agent()

    assert health(host, server) == "healthy"


@needs_containers
@pytest.mark.slow
def test_failures_count_only_after_the_start_period_or_a_first_pass(host):
    command = "echo >>/checks; [ -e /well ]"
    server = checked(host, command, start_period=3600, start_interval=0.1, retries=1)

    await_checks(host, server, 4)

    assert health(host, server) == "starting"
    host.exec(server, "touch /well")
    until(lambda: health(host, server) == "healthy")
    host.exec(server, "rm /well")
    until(lambda: health(host, server) == "unhealthy")


@needs_containers
@pytest.mark.slow
def test_a_check_that_hangs_floods_and_forks_is_killed_and_holds_up_no_other(host):
    command = "trap '' HUP TERM; echo >>/checks; sleep 43$((21)) & yes"
    wild, neighbour = checked(host, command, timeout=1), checked(host)

    until(lambda: (health(host, wild), health(host, neighbour)) == ("unhealthy", "healthy"))

    await_checks(host, wild, 3)
    assert host.exec(wild, "ps").count("sleep 4321") <= 2
    assert "Its check took over 1 s" in host.console(wild)
    assert len(host.console(wild)) < 5000


@needs_containers
@pytest.mark.slow
def test_a_check_that_cannot_be_run_fails(host):
    check = Healthcheck(("CMD", "absent"), interval=0.1, retries=1)

    server = host.create(config={"healthcheck": check})

    host.await_console(server, "Its check could not be run: absent: not found")


@needs_containers
@pytest.mark.slow
def test_a_container_that_is_paused_or_frozen_for_a_copy_is_not_taken_for_unhealthy(host):
    paused, frozen = (checked(host, restart="always", retries=1, timeout=5) for _ in range(2))
    until(lambda: health(host, paused) == health(host, frozen) == "healthy")

    host.tell(messages.PauseServer(paused))
    host.tell(messages.Quiesce(frozen, True))

    await_checks(host, checked(host, interval=1), 7)
    assert (health(host, paused), health(host, frozen)) == (None, "healthy")
    host.tell(messages.StartServer(paused, ()))
    host.tell(messages.Quiesce(frozen, False))
    for each in (paused, frozen):
        await_checks(host, each, 2)
        assert "unhealthy" not in host.console(each)


@needs_containers
@pytest.mark.slow
def test_a_container_is_not_restarted_while_its_volume_is_stalled(host):
    volume = host.volume()
    server = checked(host, script=f"rm -f /sick; {IDLE}", restart="always", volumes=[volume])
    host.await_console(server, "ready")
    (stalled := host.folder / f"{volume.id}.stalled").touch()

    host.exec(server, "touch /sick")

    await_checks(host, server, 6)
    assert (health(host, server), host.console(server).count("ready")) == ("unhealthy", 1)
    stalled.unlink()
    host.await_console(server, "ready", 2)


@needs_containers
@pytest.mark.slow
@pytest.mark.parametrize("way", ["docker", "oci", "import"])
def test_an_images_own_check_runs_with_the_users_changes(host, tmp_path, way):
    archive = layered_images.write(
        tmp_path / "saved.tar",
        "oci" if way == "oci" else "docker",
        host.root_archive(),
        Healthcheck={"Test": ["CMD-SHELL", '[ "$BY" = own ]'], "Interval": 3600 * SECOND},
        Shell=["env", "BY=own", "sh", "-c"],
    )
    if way == "import":
        options = argparse.Namespace(architecture="x86_64", no_tls_verify=False)
        source, archive = f"docker-archive:{archive}", tmp_path / "imported.tar"
        image_command._download(source, archive, options)
    image, often = host.image(archive), Healthcheck(interval=0.1)

    as_it_is, changed, off = (
        host.create(image=image, config={"healthcheck": each})
        for each in (None, often, replace(often, test=("NONE",)))
    )

    until(lambda: health(host, changed) == "healthy")
    assert (health(host, as_it_is), health(host, off)) == ("starting", None)
