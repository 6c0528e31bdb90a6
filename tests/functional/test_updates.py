"""Local data and updates, by the commands and against the real services."""

import json

import pytest

from tests.functional import archives, volumes
from tests.functional.harness import until

pytestmark = pytest.mark.slow

# Its folder /declared is local data, by the image's own word.
IMAGE = """
    echo {version} >root/version; mkdir root/declared; echo seed-{version} >root/declared/seed
    layered --config.volume /declared --config.cmd sh --config.cmd -c \\
        --config.cmd 'trap exit TERM; echo runs $(cat /version) $WORD; sleep 9999 & wait'
"""
CONFIG = """
env: {WORD: first}
volumes: [/srv/named]
healthcheck: {test: '! grep -q bad /version', interval: 1s, retries: 2}
"""
LOOK = "echo $(cat /version /declared/* /srv/named/* /other 2>/dev/null) $WORD"


@pytest.fixture
def images(cloud, make, tmp_path):
    files = {
        v: archives.built(cloud, tmp_path / v, IMAGE.format(version=v)) for v in ("1", "2", "bad")
    }
    return {version: make.image(file, hw_vm_mode="exe") for version, file in files.items()}


def test_local_data_outlive_updates_a_rollback_a_move_and_a_shelve(cloud, make, images):
    make.with_ports, compute, zone = True, cloud.owner.compute, make.zone()
    for machine in ("host-1", "host-2"):
        make.host(zone, machine)
    server = make.running(zone, image=images["1"], config=CONFIG)
    (port,) = cloud.owner.network.ports(device_id=server.id)
    cloud.exec(server, "echo a >/declared/a; echo b >/srv/named/b; echo other >/other")

    def update(*words, **options):
        return cloud.openstack(
            "owner", "nested", "server", "update", "--wait", server.name, *words, **options
        )

    def look():
        return cloud.exec(server, LOOK).strip()

    update("--env", "WORD=second")
    assert look() == "1 a seed-1 b other second"

    update("--image", images["2"])
    assert look() == "2 a seed-1 b second"

    said = update("--image", images["bad"], "--env", "WORD=third", ok=False)
    assert "health check" in said
    assert "rolled back" in cloud.errors(server)
    assert look() == "2 a seed-1 b second"
    shown = json.loads(
        cloud.openstack("owner", "nested", "server", "show", "-f", "json", server.name)
    )
    assert (shown["status"], shown["env"]) == ("ACTIVE", {"WORD": "second"})
    assert shown["image_id"] == cloud.owner.image.find_image(images["2"]).id
    assert (shown["last_update"]["status"], shown["last_backup_status"]) == ("failed", None)
    assert "runs 1 first" in cloud.console(server)
    assert port.fixed_ips[0]["ip_address"] in cloud.exec(server, "ip address")
    assert cloud.admin.nested_compute.get_server(server).config is None

    cloud.admin.compute.migrate_server(server)
    cloud.settled(server, "VERIFY_RESIZE")
    compute.confirm_server_resize(server)
    cloud.settled(server, "ACTIVE")
    compute.shelve_server(server)
    cloud.settled(server, "SHELVED_OFFLOADED")
    assert cloud.owner.nested_compute.get_server(server).settings["volumes"] == ["/srv/named"]
    compute.unshelve_server(server)
    cloud.settled(server, "ACTIVE")

    rebuild = ("server", "rebuild", "--wait", "--image", images["1"], server.id)
    cloud.openstack("owner", *rebuild, "--preserve-ephemeral")
    assert look() == "1 a seed-1 b second"
    cloud.openstack("owner", *rebuild)
    assert look() == "1 seed-1 second"


def test_a_host_that_loses_power_during_the_trial_goes_on_with_it(cloud, make, images):
    make.with_ports, client, zone = False, cloud.owner.nested_compute, make.zone()
    make.host(zone, "host-1")
    server = make.running(zone, image=images["1"], config="volumes: [/srv/named]")
    cloud.exec(server, "echo b >/srv/named/b; sync")
    waiting = """#container-config
        healthcheck: {test: test -e /go, interval: 1s, start_period: 10m, start_interval: 1s}
    """

    update = client.update_server(server, cloud.owner.image.find_image(images["2"]), config=waiting)
    until(lambda: "runs 2" in cloud.console_on_host("host-1", server), 240)
    cloud.run("restart", "host-1")
    until(
        lambda: cloud.agent("host-1", "exec", server.id, "--", "touch", "/go", ok=None) == "", 240
    )
    client.wait_for_update(update, wait=240)

    assert cloud.exec(server, LOOK).strip() == "2 seed-1 b"


def test_a_container_on_a_root_volume_takes_new_settings_but_no_new_image(
    cloud, make, vols, images
):
    make.with_ports, client, zone = False, cloud.owner.nested_compute, make.zone()
    make.host(zone, "host-1")
    root = volumes.mapping(vols.new(image=images["1"]), boot=True)
    server = make.running(zone, image=None, block_device_mapping=[root], config=CONFIG)
    cloud.exec(server, "echo other >/other")

    client.wait_for_update(client.update_server(server, env={"WORD": "second"}), wait=240)

    assert cloud.exec(server, LOOK).strip() == "1 seed-1 other second"
    words = ("nested", "server", "update", "--image", images["2"], server.id)
    assert "only its settings" in cloud.openstack("owner", *words, ok=False)


def test_a_system_keeps_its_data_and_gets_its_name_in_the_new_image(cloud, make, tmp_path):
    make.with_ports, client, zone = True, cloud.owner.nested_compute, make.zone()
    make.host(zone, "host-1")
    server = make.running(zone, config="volumes: [/srv/named]")
    script = "tar -cf image -C root ."
    image = make.image(archives.built(cloud, tmp_path, script), hw_vm_mode="exe")
    cloud.exec(server, "echo b >/srv/named/b; echo other >/other")

    update = client.update_server(server, cloud.owner.image.find_image(image))
    client.wait_for_update(update, wait=240)

    assert cloud.exec(server, "cat /etc/hostname /srv/named/b").split() == [server.name, "b"]
    cloud.exec(server, "test ! -e /other")
