"""The openstack command loads this on every run, so it imports nothing until it is used."""

import argparse
from typing import Any

API_NAME = "nested_compute"
API_VERSION_OPTION = "os_nested_compute_api_version"
DEFAULT_API_VERSION = "1"
API_VERSIONS = ("1",)


def make_client(instance: Any) -> Any:
    from nova_nested.client import proxy

    proxy.register(instance.sdk_connection)
    return instance.sdk_connection.nested_compute


def build_option_parser(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    return parser
