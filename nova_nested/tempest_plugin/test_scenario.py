"""A child in a zone that the operator has prepared."""

from typing import Any

from tempest.common import waiters
from tempest.lib import decorators
from tempest.lib.common.utils import data_utils

from nova_nested.tempest_plugin import base

CONF = base.CONF


class ChildrenTest(base.NestedTest):
    """Tests that boot a server in a zone."""

    credentials: Any = ["primary", "alt", "admin"]  # noqa: RUF012

    @classmethod
    def skip_checks(cls) -> None:
        super().skip_checks()
        if not CONF.nested_compute.availability_zone:
            raise cls.skipException("[nested_compute] availability_zone is not set")

    @decorators.idempotent_id("1259d11e-86ea-4d28-a52b-1594f205a310")
    def test_a_server_runs_on_a_delegated_host_of_the_zone_that_it_names(self) -> None:
        servers, admin = self.os_primary.servers_client, base.Client.of(self.os_admin)
        server_id = servers.create_server(
            name=data_utils.rand_name("child"),
            imageRef=CONF.nested_compute.image_ref or CONF.compute.image_ref,
            flavorRef=CONF.compute.flavor_ref,
            availability_zone=CONF.nested_compute.availability_zone,
        )["server"]["id"]
        self.addCleanup(waiters.wait_for_server_termination, servers, server_id)
        self.addCleanup(servers.delete_server, server_id)
        waiters.wait_for_server_status(servers, server_id, "ACTIVE")

        shown = self.os_admin.servers_client.show_server(server_id)["server"]
        host = f"hosts/{shown['OS-EXT-SRV-ATTR:host'].removeprefix('nested-')}"
        zone = admin.call("GET", f"zones/{admin.call('GET', host)['zone_id']}")
        self.assertEqual(CONF.nested_compute.availability_zone, zone["availability_zone"])
        self.assertIn(server_id, [s["id"] for s in admin.call("GET", f"{host}/servers")["servers"]])
        self.until("console output", lambda: servers.get_console_output(server_id)["output"])
        for action, status in ((servers.stop_server, "SHUTOFF"), (servers.start_server, "ACTIVE")):
            action(server_id)
            waiters.wait_for_server_status(servers, server_id, status)
