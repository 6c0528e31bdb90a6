"""What Tempest loads."""

from pathlib import Path
from typing import Any

from oslo_config import cfg
from tempest.test_discover import plugins

_AVAILABLE = [
    cfg.BoolOpt("nested_compute", default=False, help="Whether the cloud has nova-nested.")
]
_OPTIONS = [
    cfg.StrOpt(
        "catalog_type",
        default="nested-compute",
        help="The service type of nova-nested in the catalog.",
    ),
    cfg.StrOpt(
        "endpoint_type", default="publicURL", help="The endpoint type to use for nova-nested."
    ),
    cfg.StrOpt(
        "availability_zone",
        help="A public nested zone with a READY host. If it is not set, the tests boot no server.",
    ),
    cfg.StrOpt(
        "image_ref", help="An image that the zone can run. The default is [compute] image_ref."
    ),
]


class NestedPlugin(plugins.TempestPlugin):
    """Gives Tempest our tests and options."""

    def load_tests(self) -> tuple[str, str]:
        return str(Path(__file__).parent), str(Path(__file__).parents[2])

    def register_opts(self, conf: cfg.ConfigOpts) -> None:
        for group, options in self.get_opt_lists():
            conf.register_opts(options, group)

    def get_opt_lists(self) -> list[tuple[str, Any]]:
        return [("service_available", _AVAILABLE), ("nested_compute", _OPTIONS)]
