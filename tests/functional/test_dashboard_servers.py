"""In the dashboard, a service is watched, updated, moved, backed up and restored."""

import json
import re

import pytest

from tests.functional import backups, browser
from tests.functional.browser import BACKUPS, HOSTILE, HOSTS, SERVERS, SHOWN, ZONES

pytestmark = pytest.mark.slow

# Horizon's own escaping would rewrite the braces.
SECRET = "s3cret</textarea>{$ 6*7 $}é"
CONFIG = f"""
env: {{PASSWORD: {json.dumps(SECRET)}, OLD: x, SAY: {json.dumps(HOSTILE)}}}
command: [sh, -c, 'trap exit TERM; echo "$SAY Grüße"; sleep 9999 & wait']
healthcheck: {{test: 'test -z "$BROKEN"', interval: 1s, retries: 2}}
ports: ["18080:80"]
"""


def test_a_service_is_watched_and_updated_by_its_own_project_alone(cloud, make, log_in):
    ours, zone, make.with_ports = cloud.other.nested_compute, make.zone(), False
    host, owner = make.host(zone, "host-3"), log_in("owner")
    make.member(zone)
    owner.open(HOSTS)
    owner.press("Edit Host", owner.row(host.name))
    owner.submit(members_may_publish=True)
    owner.sees("Also for the zone's members")
    cloud.host_with(host, "READY")
    server, member = make.running(zone, "other", name=HOSTILE, config=CONFIG), log_in("other")

    member.open(SERVERS)
    member.sees("Healthy", member.row(SHOWN))
    member.shoot("filled-servers")
    assert member.buttons() == {"Update Instance", "Edit Settings", "Create Backup"}
    member.open(f"project/instances/{server.id}/")
    member.page.locator(".nav-tabs a", has_text="Nested Compute").click()
    member.sees("18080/tcp of the host, to 80")
    member.shoot("filled-instance-tab")
    assert "s3cret" not in member.page.content()
    member.page.get_by_text("Show all settings").click()
    member.sees(json.dumps(SECRET))
    member.shoot("filled-server-values")
    member.open(f"{SERVERS}{server.id}/?tab=server__log")
    member.sees(re.compile(rf"\d\d:\d\d:\d\d\.\d+ UTC {re.escape(HOSTILE)} Grüße"))
    member.shoot("filled-log")

    member.press("Edit Settings")
    member.shoot("dialog-settings")
    text = member.dialog.locator("#id_config").input_value()
    member.submit(stays=True, config=f"{text}restart: sometimes\n")
    member.sees("restart must be never", member.dialog)
    text = member.dialog.locator("#id_config").input_value()
    member.submit(config=text.replace("sometimes", "always"))
    member.sees("Succeeded", member.page.locator("#last-update"))
    settings = ours.get_server(server).settings
    assert (settings["restart"], settings["env"]["PASSWORD"]) == ("always", SECRET)

    member.press("Update Instance")
    member.dialog.locator("#id_removed").select_option(label="OLD")
    member.fill(variables="BROKEN=yes")
    member.shoot("dialog-update")
    assert "s3cret" not in member.page.content()
    member.submit()
    member.sees(re.compile("Failed.*health check", re.S), member.page.locator("#last-update"))
    member.shoot("failing-update")

    owner.open(f"{SERVERS}{server.id}/?values=shown")
    owner.sees("Only members of the instance's project see its settings")
    assert "PASSWORD" not in owner.page.content()
    assert owner.page.locator(".nav-tabs a").all_inner_texts() == ["Overview"]
    owner.sees("Active")
    assert owner.buttons() == {"Move Instance"}
    owner.open(HOSTS)
    owner.press("Drain Host", owner.row(host.name))
    owner.sees(f"Cannot move {SHOWN}: ", owner.dialog)
    owner.shoot("dialog-drain-obstacles")


def test_a_server_is_moved_backed_up_and_restored(cloud, make, log_in):
    ours, zone, owner = cloud.owner.nested_compute, make.zone(), log_in("owner")
    first, second = make.host(zone, "host-3"), make.host(zone, "host-4")
    hint = {"nested_host": first.name}
    server = make.running(zone, name="kept", networks="none", scheduler_hints=hint)
    make.cleanup.callback(backups.remove_all, make, server)
    cloud.exec(server, "echo row >/data")

    owner.open(ZONES)
    owner.press("Edit Zone", owner.row(zone.name))
    owner.submit(heal=True)
    assert ours.get_zone(zone).heal

    owner.open(SERVERS)
    owner.press("Move Instance", owner.row("kept"))
    owner.shoot("dialog-move")
    owner.submit(host_id=second.name)
    owner.sees("Done", owner.page.locator("#last-move"))
    assert ours.get_server(server).host_id == second.id

    owner.tab("Backups")
    owner.press("Create Backup", owner.page.locator("#backups"))
    owner.submit(name=HOSTILE)
    owner.open(BACKUPS)
    owner.press("Create Schedule")
    owner.shoot("dialog-schedule")
    owner.submit(name="nightly", covered=f"Zone {zone.name}", at="3:15")
    owner.sees("Each day at 03:15 UTC", owner.row("nightly"))
    owner.sees("Available", owner.row(SHOWN))
    owner.shoot("filled-backups")

    owner.press("Restore Backup", owner.row(SHOWN))
    owner.shoot("dialog-restore")
    owner.submit(name="restored", key_name="None")
    owner.sees(re.compile(r"Done\s+restored"), owner.page.locator("#restores"))
    owner.shoot("filled-backup")
    assert cloud.exec(ours.find_server("restored"), "cat /data").strip() == "row"

    owner.press("Delete Backup")
    owner.submit()
    owner.row(SHOWN).wait_for(state="detached")
    owner.page.get_by_role("link", name="nightly").click()
    owner.sees("No backup is late")
    owner.shoot("filled-schedule")
    owner.press("Delete Schedule")
    owner.submit()
    owner.sees("There is no schedule")


def test_the_launch_dialog_takes_the_hint_that_names_a_host(cloud, make, vols, log_in):
    zone, owner = make.zone(), log_in("owner")
    named = make.host(zone, "host-3")
    # By itself the scheduler would choose this one, which has more room.
    make.host(zone, "host-4", memory_ratio=2)
    wizard = browser.fill_launch_dialog(owner, "placed", zone.availability_zone)
    wizard.locator(".nav-item", has_text="Scheduler Hints").click()
    wizard.locator("input[name=customItem]:visible").fill("nested_host")
    wizard.locator("[ng-form=customItemForm] button:visible").click()
    value = wizard.locator("metadata-tree-item input:visible").last

    value.fill("mistyped")
    wizard.locator("button.finish").click()
    owner.sees("names no host of this project", wizard.locator(".error-message"))
    value.fill(named.name)
    browser.finish_launch(owner, "placed", wizard)

    server = cloud.owner.nested_compute.find_server("placed")
    for each in cloud.server(server).attached_volumes:
        vols.adopt(each)
    make.cleanup.callback(make.delete_server, server)
    assert server.host_id == named.id
