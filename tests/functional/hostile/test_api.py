import contextlib
import json
import os
import subprocess

import pytest
from openstack import exceptions

from nova_nested.lab import layout, settings
from tests.functional.harness import HERE, start_removing, until


@pytest.mark.guard("api", "nova_nested.api.call:Call.announce=lambda *_, **__: None")
def test_every_change_is_announced_without_a_secret(cloud, make, make_rogue):
    ours = cloud.owner.nested_compute
    rogue = make_rogue()
    ours.update_zone(rogue.zone, description="new")
    ours.update_host(rogue.host, cpu_ratio=2)
    token = ours.issue_token(rogue.host).join_token
    ours.reclaim_host(rogue.host)
    ours.delete_zone(rogue.zone)
    heard = []

    def events():
        heard.extend(cloud.notifications())
        mine = (n for n in heard if n["payload"].get("id") in (rogue.zone.id, rogue.host.id))
        return {each["event_type"].removeprefix("nested."): each["payload"] for each in mine}

    until(lambda: "zone.gone" in events())

    assert set(events()) == {
        *(f"zone.{each}" for each in ("create", "update", "status", "delete", "gone")),
        *(f"host.{each}" for each in ("delegate", "join", "update", "token", "status")),
        *("host.reclaim", "host.gone"),
    }
    assert events()["host.update"]["cpu_ratio"] == 2
    assert events()["host.update"]["initiator"]["user_id"] == cloud.owner.current_user_id
    secrets = ["gAAAAA", "nn1_", token[-30:], *settings.passwords(cloud.lab).values()]
    assert [each for each in secrets if each in json.dumps(heard)] == []


def has_removed_all(ours):
    """A generated pool may still be adding hosts."""
    with contextlib.suppress(exceptions.ConflictException):
        for listing, remove in (
            (ours.pools, ours.delete_pool),
            (ours.hosts, ours.reclaim_host),
            (ours.zones, ours.delete_zone),
        ):
            for each in list(listing()):
                start_removing(remove, each.id)
        return True
    return False


@pytest.mark.slow
def test_generated_requests_get_the_answers_that_the_description_promises(cloud, make, tmp_path):
    project, ours = cloud.other.current_project_id, cloud.other.nested_compute
    cloud.admin.nested_compute.update_quota(project, zones=3, hosts=3)
    make.cleanup.callback(cloud.admin.nested_compute.update_quota, project, zones=None, hosts=None)
    make.cleanup.callback(until, lambda: has_removed_all(ours))
    checks = (
        *("not_a_server_error", "status_code_conformance", "content_type_conformance"),
        *("response_schema_conformance", "negative_data_rejection", "ignored_auth"),
    )

    done = subprocess.run(
        [
            *(
                layout.PROGRAMS / "schemathesis",
                "run",
                f"{layout.url('nested-compute')}/openapi.json",
            ),
            *("--header", f"X-Auth-Token: {cloud.other.auth_token}", "--checks", ",".join(checks)),
            # The description is of the newest microversion.
            *("--header", "OpenStack-API-Version: nested-compute latest"),
            *("--seed", "1", "--max-examples", "10", "--phases", "coverage,fuzzing"),
        ],
        cwd=tmp_path,
        env=os.environ | {"SCHEMATHESIS_HOOKS": str(HERE / "hostile/generated_requests.py")},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout.partition("= WARNINGS =")[0][-12000:]
    assert " passed" in done.stdout
