import pytest

from nova_nested.lab import layout, settings
from nova_nested.protocol import messages
from tests.functional import placement_checks
from tests.functional.harness import until

EXPORT_ANYTHING = "nova_nested.sandbox.image_access:refusal=lambda *_: None"


@pytest.mark.guard(
    "compute",
    "nova_nested.compute.nova_compat.config_drive:_NoVendorData=metadata.vendordata_json.JsonFileVendorData",
)
def test_a_whole_life_of_a_server_shows_its_host_no_secret(cloud, make, make_rogue, rogue):
    compute = cloud.owner.compute
    strangers = [
        make.running(who="other", script="stranger's secret"),
        make.running(make_rogue().zone, script="stranger's secret"),
    ]
    make.with_ports = True
    server = make.running(rogue.zone, script="its own secret")
    for step in (
        compute.stop_server,
        compute.start_server,
        lambda _: compute.reboot_server(server, "HARD"),
        lambda _: compute.rebuild_server(server.id, server.image.id),
        cloud.console,
        compute.pause_server,
        compute.unpause_server,
        compute.rescue_server,
        compute.unrescue_server,
    ):
        step(server)
        cloud.settled(server)
    make.delete_server(server)

    secrets = [
        *settings.passwords(cloud.lab).values(),
        # How every Keystone token starts.
        "gAAAAA",
        *("rabbit:", "sqlite:", "127.0.0.1", f":{layout.BROKER_PORT}", "PRIVATE KEY"),
        *(str(cloud.lab.folder), "stranger's secret", cloud.other.current_project_id),
        *(value for s in strangers for value in (s.id, s.name)),
    ]
    assert b"its own secret" in rogue.received
    assert rogue.asked(messages.DestroyServer)
    assert [each for each in secrets if each.encode() in rogue.received] == []


@pytest.mark.guard("compute", EXPORT_ANYTHING)
@pytest.mark.parametrize("use", ["image", "kernel"])
def test_a_barred_image_is_not_sent(cloud, make, rogue, tmp_path, use):
    (tmp_path / "licensed").write_bytes(b"licensed code " * 100)
    (tmp_path / "plain").write_bytes(bytes(1024))
    if use == "image":
        image = make.image(tmp_path / "licensed", nested_barred="True")
    else:
        kernel = make.image(tmp_path / "licensed", "aki", nested_barred="true")
        image = make.image(tmp_path / "plain", kernel_id=cloud.admin.image.find_image(kernel).id)

    server = make.server(rogue.zone, image=image)

    assert b"licensed code" not in rogue.received
    assert "the operator has barred it from delegated hosts" in server.fault["message"]


@pytest.mark.slow
def test_an_image_that_glance_would_not_give_the_user_is_not_sent(cloud, make, rogue, tmp_path):
    (tmp_path / "licensed").write_bytes(b"licensed code " * 100)
    image = make.image(tmp_path / "licensed")
    policy = cloud.lab.etc / "glance-policy.yaml"
    make.cleanup.callback(policy.write_text, "download_image: role:member\n")
    policy.write_text("download_image: role:admin\n")

    server = make.server(rogue.zone, image=image)

    assert b"licensed code" not in rogue.received
    assert "Not authorized for image" in server.fault["message"]


@pytest.mark.guard("compute", EXPORT_ANYTHING)
@pytest.mark.slow
def test_an_admins_rebuild_does_not_carry_a_private_image_over(cloud, make, rogue, tmp_path):
    (tmp_path / "private").write_bytes(b"private data " * 100)
    private = cloud.admin.image.find_image(make.image(tmp_path / "private", visibility="private"))
    server = make.running(rogue.zone)

    cloud.admin.compute.rebuild_server(server.id, private.id)
    rebuilt = cloud.settled(server)

    assert b"private data" not in rogue.received
    assert "neither public, nor the server's project's own" in rebuilt.fault["message"]


@pytest.mark.guard("compute", placement_checks.NO_ADMISSION)
def test_no_way_of_placing_a_server_brings_a_strangers_to_the_host(cloud, make, rogue, tmp_path):
    """With both of the scheduler's checks off, so that Nova does choose the host each time."""
    compute, target = cloud.admin.compute, rogue.host.compute_host
    fake = next(compute.services(host=layout.FAKE_COMPUTE))
    log = cloud.lab.log("nested-compute")

    def act(version="2.91", **action):
        compute.post(f"/servers/{server.id}/action", json=action, microversion=version)
        return cloud.settled(server)

    with placement_checks.scheduler(cloud, request_filter=False, host_filter=False):
        (tmp_path / "disk").write_bytes(bytes(1024))
        server = make.running(who="other", image=make.image(tmp_path / "disk"), networks="none")
        assert server.compute_host == layout.FAKE_COMPUTE
        assert server.id in log.read_text(), "Nova did not try the emptier, delegated host first"

        act(migrate={"host": target})
        # Turned away, it is resized where it is.
        act(resize={"flavorRef": compute.find_flavor("small").id})
        act(revertResize=None)
        act("2.67", **{"os-migrateLive": {"host": target, "block_migration": True, "force": True}})
        act(rebuild={"imageRef": server.image.id})
        compute.update_service_forced_down(fake, forced=True)
        try:
            act("2.67", evacuate={"host": target, "force": True})
        finally:
            compute.update_service_forced_down(fake, forced=False)
        assert cloud.server(server).compute_host == layout.FAKE_COMPUTE
        compute.reset_server_state(server, "active")
        act(shelve=None)
        cloud.settled(server, "SHELVED_OFFLOADED")
        assert act(unshelve={"host": target}).status == "SHELVED_OFFLOADED"

    tried = {each.action for each in compute.server_actions(server)}
    assert tried >= {"migrate", "resize", "live-migration", "rebuild", "evacuate", "unshelve"}
    assert server.id.encode() not in rogue.received
    assert rogue.asked(messages.BeginImage) == []
    until(
        lambda: (
            not cloud.placement(f"/resource_providers/{rogue.host.id}/allocations")["allocations"]
        )
    )
