"""Zones, members and hosts, without a machine."""

from typing import Any

from tempest.lib import decorators, exceptions

from nova_nested.tempest_plugin import base


class ZonesTest(base.NestedTest):
    """Tests of the API alone."""

    def _status(self, path: str) -> Any:
        try:
            return self.owner.call("GET", path)["status"]
        except exceptions.NotFound:
            return None

    @decorators.idempotent_id("2534b2c7-0477-4842-859d-a1160a24c457")
    def test_a_zone_is_registered_changed_and_deleted(self) -> None:
        path = f"zones/{self.create('zones')['id']}"
        self.until("the zone is EMPTY", lambda: self._status(path) == "EMPTY")

        self.assertEqual("pack", self.owner.call("PATCH", path, packing="pack")["packing"])
        self.owner.call("DELETE", path)

        self.until("the zone is gone", lambda: self._status(path) is None)

    @decorators.idempotent_id("3a56584b-f669-4230-8add-19eca8bee045")
    def test_another_project_sees_a_zone_only_as_a_member(self) -> None:
        zone, project = self.create("zones"), self.os_alt.credentials.project_id
        path = f"zones/{zone['id']}"

        def listed() -> list[str]:
            return [each["id"] for each in self.other.call("GET", "zones")["zones"]]

        self.assertRaises(exceptions.NotFound, self.other.call, "GET", path)
        self.owner.call("POST", f"{path}/members", project_id=project)
        self.assertNotIn(zone["id"], listed())
        self.other.call("PATCH", f"{path}/members/{project}", status="accepted")

        self.assertIn(zone["id"], listed())
        self.assertRaises(exceptions.Forbidden, self.other.call, "DELETE", path)

    @decorators.idempotent_id("636d4338-c052-4e4c-a048-1c9edbe4aa8b")
    def test_only_an_administrator_opens_a_zone_to_the_cloud(self) -> None:
        path = f"zones/{self.create('zones')['id']}"

        self.assertRaises(exceptions.Forbidden, self.owner.call, "PATCH", path, public=True)
        self.assertRaises(exceptions.Forbidden, self.owner.call, "PATCH", path, trusted=True)

    @decorators.idempotent_id("19249038-858e-44af-9b13-e2429c4a783b")
    def test_a_host_shows_its_token_once_and_holds_its_zone_until_reclaimed(self) -> None:
        zone = self.create("zones")
        host = self.create("hosts", zone_id=zone["id"])
        path = f"hosts/{host['id']}"

        self.assertNotIn("join_token", self.owner.call("GET", path))
        self.assertNotEqual(
            host["join_token"], self.owner.call("POST", f"{path}/token")["join_token"]
        )
        self.assertRaises(exceptions.NotFound, self.other.call, "GET", path)
        self.assertRaises(exceptions.Conflict, self.owner.call, "DELETE", f"zones/{zone['id']}")
        self.owner.call("DELETE", path)

        self.until("the host is gone", lambda: self._status(path) is None)
