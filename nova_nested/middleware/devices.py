"""Refuses what a server with a device cannot do. Nova would accept it, and fail afterwards."""

from typing import Any

from nova_nested.common import devices
from nova_nested.middleware.exchange import Exchange, conflict

_REFUSALS = {
    "os-migrateLive": f"{devices.NOT_LIVE} Migrate it cold, which stops it for the move.",
    "suspend": devices.NOT_SUSPENDED,
}


def refuse_keeping_memory(exchange: Exchange) -> Any:
    """Refuse a live migration and a suspend, since a device's own state cannot be saved."""
    action = next((each for each in _REFUSALS if each in exchange.document), None)
    if action and exchange.is_child and has_devices(exchange.server):
        return conflict(_REFUSALS[action])
    return None


def has_devices(server: Any) -> bool:
    return bool(devices.DeviceRequest.of(server.flavor.extra_specs))
