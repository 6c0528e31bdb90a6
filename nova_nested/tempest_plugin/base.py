"""A client, and what the tests share."""

import json
from collections.abc import Callable
from typing import Any

from tempest import config, test
from tempest.lib.common import rest_client
from tempest.lib.common.utils import data_utils, test_utils

CONF = config.CONF


class Client(rest_client.RestClient):
    """Tempest's client for our API."""

    @classmethod
    def of(cls, manager: Any) -> "Client":
        return cls(
            manager.auth_provider,
            CONF.nested_compute.catalog_type,
            CONF.identity.region,
            endpoint_type=CONF.nested_compute.endpoint_type,
            disable_ssl_certificate_validation=CONF.identity.disable_ssl_certificate_validation,
            ca_certs=CONF.identity.ca_certificates_file,
        )

    def call(self, method: str, path: str, **body: Any) -> Any:
        content = json.dumps(body) if body else None
        _, answer = self.request(method, f"v1/{path}", headers=self.get_headers(), body=content)
        return json.loads(answer) if answer else None


class NestedTest(test.BaseTestCase):
    """The base of our Tempest tests."""

    credentials: Any = ["primary", "alt"]  # noqa: RUF012

    @classmethod
    def skip_checks(cls) -> None:
        super().skip_checks()
        if not CONF.service_available.nested_compute:
            raise cls.skipException("nova-nested is not available")

    @classmethod
    def setup_credentials(cls) -> None:
        cls.set_network_resources()
        super().setup_credentials()

    def setUp(self) -> None:
        super().setUp()
        self.owner, self.other = Client.of(self.os_primary), Client.of(self.os_alt)

    def until(self, what: str, check: Callable[[], object]) -> None:
        self.assertTrue(test_utils.call_until_true(check, CONF.compute.build_timeout, 1), what)

    def create(self, kind: str, **fields: Any) -> Any:
        made = self.owner.call("POST", kind, name=data_utils.rand_name("tempest"), **fields)
        path = f"{kind}/{made['id']}"
        self.addCleanup(test_utils.call_and_ignore_notfound_exc, self.owner.call, "DELETE", path)
        return made
