"""To an outsider, a private zone is one that does not exist."""

import json
import secrets
from typing import Any

from nova_nested.common import aggregate_metadata, names
from nova_nested.middleware import cluster_api
from nova_nested.middleware.exchange import Exchange
from nova_nested.scheduler import details, lookup


def list_zones(exchange: Exchange) -> Any:
    response = exchange.forward()
    if response.status_int == 200:
        zones = lookup.all_zones(exchange.context)
        hidden = _hidden(zones, exchange.context) | cluster_api.unchosen(exchange, zones)
        document = json.loads(response.body)
        listed = document["availabilityZoneInfo"]
        document["availabilityZoneInfo"] = [
            each for each in listed if each["zoneName"] not in hidden
        ]
        response.body = json.dumps(document).encode()
    if exchange.context.is_admin:
        response.headers[names.MIDDLEWARE_HEADER] = "1"
    return response


def create_server(exchange: Exchange) -> Any:
    return _ask_for_no_such_zone(exchange, exchange.section("server"))


def unshelve_server(exchange: Exchange) -> Any:
    return _ask_for_no_such_zone(exchange, exchange.section("unshelve"))


def _ask_for_no_such_zone(exchange: Exchange, section: dict[str, Any]) -> Any:
    """Let Nova refuse a made-up name, so that its checks, their order and their words hold."""
    requested = section.get("availability_zone")
    if not isinstance(requested, str):
        return None
    name, colon, forced_host = requested.partition(":")
    # Our zones' names are ASCII, and a database may choke on the rest.
    zone = lookup.zone_named(exchange.context, name) if name and name.isascii() else None
    if not zone or not _hidden([zone], exchange.context):
        return None
    decoy = secrets.token_hex(16)
    section["availability_zone"] = decoy + colon + forced_host
    exchange.request.body = json.dumps(exchange.document).encode()
    response = exchange.forward()
    # Some of Nova's errors quote the request.
    response.body = response.body.replace(decoy.encode(), name.encode())
    return response


def _hidden(zones: list[aggregate_metadata.ZoneMetadata], context: Any) -> set[str]:
    """The availability zones among these that the caller is not to know of."""
    shown = zones if context.is_admin else details.admitting(zones, context.project_id)
    return {each.availability_zone for each in {*zones}.difference(shown)}
