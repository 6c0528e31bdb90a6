"""How full zones and hosts are. It comes from Placement, and never from a host's own word."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import astuple
from oslo_log import log

from nova_nested.cloud import flavors, placement, rest
from nova_nested.common import names
from nova_nested.common.devices import DeviceRequest
from nova_nested.db import records
from nova_nested.protocol.messages import Size
from nova_nested.sandbox import claims, devices

LOG = log.getLogger(__name__)

SINCE = (1, 5)
UNKNOWN = "Placement does not give its figures just now, so what is used and free is unknown."


def used_if_known(
    cloud: rest.Cloud, zones: Sequence[records.Zone], hosts: Sequence[records.Host]
) -> Mapping[str, Size]:
    """What is in use, or nothing while Placement is down: an owner needs the hosts most then."""
    try:
        return placement.usages(cloud, zones, hosts)
    except rest.CloudError as error:
        LOG.warning("Cannot read what is used: %s", error)
        return {}


def takes_servers(host: records.Host) -> bool:
    """The status follows the other two only at the controller's next pass."""
    return host.status is records.Status.READY and host.connected and not host.disabled


def free(host: records.Host, used: Size) -> Size:
    """What new servers can take of the host now."""
    if not takes_servers(host):
        return Size(0, 0, 0)
    pairs = zip(astuple(claims.capacity(host)), astuple(used), strict=True)
    return Size(*(max(capacity - taken, 0) for capacity, taken in pairs))


def free_devices(host: records.Host, held: Mapping[str, int]) -> dict[str, int]:
    """How many of each class of the host's devices new servers can take now."""
    return {
        name: max(count - held.get(name, 0), 0) if takes_servers(host) else 0
        for name, count in devices.capacities(host).items()
    }


def total(sizes: Iterable[Size]) -> Size:
    return Size(*map(sum, zip((0, 0, 0), *map(astuple, sizes), strict=True)))


def room_for(
    flavor: flavors.Flavor, zone: records.Zone, host: records.Host, held: Mapping[str, int]
) -> int:
    """How many more servers of the flavor Placement would let onto the host."""
    classes = names.PREPAID_CLASSES.values() if zone.prepaid else names.PREPAID_CLASSES
    counts = DeviceRequest.of(flavor.extra_specs).counts
    wanted = {name: amount for name, amount in flavor.resources.items() if name not in counts}
    if not host.facts or not wanted or not wanted.keys() <= {*classes}:
        return 0
    if not flavor.required_traits <= claims.traits(host.facts) | devices.traits(host):
        return 0
    unused, unused_devices = free(host, placement.size_of(held)), free_devices(host, held)
    each = zip(classes, claims.offers(host).values(), astuple(unused), strict=True)
    by_size = [
        left // wanted[name] if wanted[name] <= offer.largest else 0
        for name, offer, left in each
        if name in wanted
    ]
    return min(by_size + [unused_devices.get(name, 0) // n for name, n in counts.items()])
