"""Preparing Placement for a request that names devices."""

from nova import exception
from nova.scheduler.client import report

from nova_nested.common import devices
from nova_nested.common.devices import DeviceRequest

NEEDS_ZONE = (
    "The flavor asks for a device of a delegated host. Use it in an availability zone that has "
    "such a host."
)


def define_names(wanted: DeviceRequest, runtime: str) -> None:
    """Define a flavor's classes and traits, since Placement rejects a name that no host has.

    Only an administrator makes flavors, and the controller removes the names again.
    """
    placement = report.report_client_singleton()
    for name in sorted(each for each in wanted.counts if each.startswith(devices.PREFIX)):
        if not placement.put(f"/resource_classes/{name}", None, version="1.7"):
            raise exception.InvalidResourceClass(resource_class=name)
    for name in sorted(wanted.traits_for(runtime) | wanted.forbidden):
        if not (answer := placement.put(f"/traits/{name}", None, version="1.6")):
            raise exception.TraitCreationFailed(name=name, error=answer.text)
