"""Horizon's own pages of parents and children, and a catalog that lacks an endpoint."""

import contextlib
import re
import subprocess
import sys
import time

import pytest

from nova_nested.lab import settings
from tests.functional import browser, harness
from tests.functional.browser import HOSTILE, SHOWN, ZONES
from tests.functional.harness import until

pytestmark = pytest.mark.slow

INSTANCES = "project/instances/"
SHELL = "sh -i </dev/console >/dev/console 2>&1"
# Nova's calls to a host time out after a minute.
AT_ONCE_SECONDS = 45
# As a user's browser does on the machine: log in, open the console's page, and connect to it.
FROM_OUTSIDE = """
import re, sys, requests
from websockets.sync.client import connect
url, password, path = sys.argv[1:]
web = requests.Session()
web.get(url + "auth/login/")
login = {"username": "owner", "password": password, "region": "default"}
web.post(url + "auth/login/", {**login, "csrfmiddlewaretoken": web.cookies["csrftoken"]})
print(address := re.search(r"ws://[^&]+", web.get(url + path).text)[0])
assert address.startswith(sys.stdin.read())
with connect(address, subprotocols=["binary"], origin=url, proxy=None) as console:
    console.send(b"echo outside-$((6*7))\\n")
    seen = b""
    while b"outside-42" not in seen:
        seen += console.recv(60)
"""


def act(user, server, action, confirm=True, path=INSTANCES):
    """One of the row's actions that Horizon carries out without a form."""
    user.open(path)
    row = user.page.locator(f"tr[data-object-id='{server.id}']")
    row.locator(".dropdown-toggle").click()
    with user.page.expect_navigation():
        row.locator(f"button[value='instances__{action}__{server.id}']").click()
        if confirm:
            user.dialog.locator(".modal-footer .btn-danger, .modal-footer .btn-primary").click()


def errors(user):
    return " ".join(user.page.locator(".messages .alert-danger").all_text_contents())


def open_tab(user, server, slug, page=INSTANCES + "{}/"):
    user.open(f"{page.format(server.id)}?tab=instance_details__{slug}")
    return user.page.locator(f"#instance_details__{slug}")


def resize(user, server, flavor):
    user.open(INSTANCES)
    user.press("Resize Instance", user.page.locator(f"tr[data-object-id='{server.id}']"))
    user.submit(flavor=flavor)


def test_a_parent_is_marked_and_refusals_have_their_reasons(cloud, make, log_in):
    zone, parent = make.zone(), make.running(flavor="small", name=HOSTILE)
    host = make.host(zone, "host-1", parent_id=parent.id)
    child = make.running(zone, flavor=make.flavor(ram=64, disk=2))
    ordinary, owner = make.running(networks="none"), log_in("owner")

    owner.sees("is a delegated host", open_tab(owner, parent, "overview"))
    owner.shoot("instance-parent")
    owner.page.get_by_text("Go to the Host").click()
    owner.sees(host.name)
    assert "delegated" not in open_tab(owner, ordinary, "overview").inner_text()
    serial = owner.page.request.get(f"{browser.URL}/{INSTANCES}{ordinary.id}/serial")
    assert serial.headers["x-frame-options"] == "DENY"

    act(owner, parent, "delete")
    assert f"Cannot delete server {SHOWN}" in errors(owner) and child.name in errors(owner)
    owner.shoot("instance-refused")
    act(owner, parent, "shelve", confirm=False)
    assert "Cannot shelve" in errors(owner) and "Drain the host" in errors(owner)
    resize(owner, child, "tiny")
    assert "A disk cannot shrink" in errors(owner)
    resize(owner, child, make.flavor(ram=128, disk=2))
    assert "The zone is full" in errors(owner)
    admin = log_in("admin")
    act(admin, child, "migrate", path="admin/instances/")
    assert "no other host" in errors(admin)
    admin.sees(
        "is a delegated host", open_tab(admin, parent, "overview", "admin/instances/{}/detail")
    )

    make.delete_server(child)
    act(owner, parent, "delete")
    assert errors(owner) == ""
    until(lambda: harness.is_gone(cloud.admin.compute.get_server, parent.id))


def test_the_launch_dialog_stays_open_and_names_a_mistake(cloud, make, log_in):
    zone, name, owner = make.zone(), harness.unique("server"), log_in("owner")
    make.host(zone, "host-1")
    owner.open(INSTANCES)
    with owner.page.expect_response(re.compile("/api/nova/limits")) as limits:
        owner.page.locator("#instances__action_launch-ng").click()
    limits.value.finished()
    wizard = owner.page.locator(".ng-wizard")
    wizard.locator("#name").fill(name)
    wizard.locator("#availability-zone").select_option(label=zone.availability_zone)
    for step, choice in (("Source", "busybox"), ("Flavor", "tiny"), ("Networks", "lab")):
        wizard.locator(".nav-item", has_text=step).first.click()
        if step == "Source" and settings.Settings.load(cloud.lab).volumes:
            wizard.locator("label.btn:visible", has_text="No").first.click()
        if step != "Networks" or wizard.locator(".nav-item.active .fa-asterisk").is_visible():
            wizard.locator("tr:visible", has_text=choice).locator(".btn:visible").last.click()
    wizard.locator(".nav-item", has_text="Configuration").click()

    wizard.locator("textarea:visible").fill("#container-config\nrestrat: always\n")
    wizard.locator("button.finish").click()

    owner.sees("#container-config, line 2", wizard.locator(".error-message"))
    owner.shoot("instance-launch")
    assert "Scheduled creation" not in owner.page.content()
    wizard.locator("textarea:visible").fill("#container-config\nrestart: always\n")
    with owner.page.expect_navigation():
        wizard.locator("button.finish").click()
    make.cleanup.callback(make.delete_server, server := cloud.owner.compute.find_server(name))
    cloud.settled(server, "ACTIVE")


def test_the_console_takes_keys_and_a_lost_host_is_named_at_once(cloud, make, log_in, announcement):
    zone, owner = make.zone(), log_in("owner")
    host = make.host(zone, "host-1")
    server = make.running(zone, script=SHELL)

    def type_into_console(word):
        frame = open_tab(owner, server, "console").frame_locator("#console_embed")
        owner.sees("Status: Open", frame.locator("body"))
        frame.locator(".terminal").click()
        owner.page.keyboard.type(f"echo {word}-$((6*7))\n")
        owner.sees(f"{word}-42", frame.locator(".terminal"))

    type_into_console("typed")
    owner.shoot("instance-console")
    url, console = re.findall(r"\w+://127\.0\.0\.1:\d+/", announcement)
    arguments = (url, settings.passwords(cloud.lab)["owner"], f"{INSTANCES}{server.id}/serial")
    outside = ["nsenter", f"--net={cloud.outer_network}", sys.executable, "-c", FROM_OUTSIDE]
    subprocess.run(
        [*outside, *arguments], env=cloud.lab.environment(), input=console, text=True, check=True
    )

    def tabs_say_why():
        for slug in ("log", "console"):
            began = time.monotonic()
            owner.sees("host is not connected", open_tab(owner, server, slug))
            assert time.monotonic() - began < AT_ONCE_SECONDS

    with cloud.agent_down("host-1"):
        until(lambda: cloud.host(host).status != "READY")
        tabs_say_why()
        until(lambda: "Its disk is kept" in cloud.errors(server), 180)
        tabs_say_why()
        owner.shoot("instance-no-console")
        full_log = owner.page.request.get(f"{browser.URL}/{INSTANCES}{server.id}/console")
        assert "host is not connected" in full_log.text()
        for command in ("console log show", "console url show --serial"):
            said = cloud.openstack("owner", *command.split(), server.id, ok=False)
            assert "host is not connected" in said
        owner.sees("host is not connected", open_tab(owner, server, "overview"))
        owner.sees("Its disk is kept", open_tab(owner, server, "audit"))
        owner.shoot("instance-actions")
        act(owner, server, "soft_reboot")
        assert "start the machine and its agent" in errors(owner)
        owner.open(INSTANCES)
        owner.row(server.name).locator("label").first.click()
        owner.page.locator(".table_actions .dropdown-toggle").last.click()
        owner.page.locator("#instances__action_stop").click()
        with owner.page.expect_navigation():
            owner.dialog.locator(".modal-footer .btn-danger").click()
        assert "start the machine and its agent" in errors(owner)

    cloud.host_with(host, "READY", seconds=120)
    type_into_console("again")


@contextlib.contextmanager
def without_endpoint(cloud, interface):
    keystone = cloud.admin.identity
    (service,) = keystone.services(type="nested-compute")
    (endpoint,) = keystone.endpoints(service_id=service.id, interface=interface)
    keystone.update_endpoint(endpoint, is_enabled=False)
    try:
        yield
    finally:
        keystone.update_endpoint(endpoint, is_enabled=True)


def test_a_public_endpoint_serves_those_who_ask_for_the_internal_one(cloud, make, log_in):
    """The lab's Horizon asks for internal endpoints."""
    zone, file = make.zone(), cloud.lab.etc / "internal.conf"
    file.write_text("[service_auth]\ninterface = internal\n")
    files = (f"--config-file={each}" for each in (cloud.lab.etc / "nova-nested.conf", file))

    with without_endpoint(cloud, "internal"):
        owner = log_in("owner")
        owner.open(ZONES)
        owner.sees(zone.name)
        cloud.run("exec", "--", "nova-nested-status", *files, "health", "check")
