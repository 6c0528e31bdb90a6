"""The paste filter. It belongs just before the application, in both of Nova's pipelines."""

from collections.abc import Callable
from typing import Any

import routes.middleware
import webob.dec
from nova.api import openstack
from nova.api.openstack import wsgi

from nova_nested.common import names
from nova_nested.middleware import (
    aggregates,
    cells,
    children,
    destinations,
    devices,
    events,
    host_hint,
    incidents,
    moves,
    notes,
    parents,
    ports,
    privacy,
    rebuilds,
    services,
    updates,
    user_data,
    volumes,
    zone_check,
)
from nova_nested.middleware.exchange import Exchange

Guard = Callable[[Exchange], Any]

# Each guard in turn may answer. If none does, Nova gets the request untouched.
_GUARDS: dict[tuple[str, str], tuple[Guard, ...]] = {
    ("GET", "/os-availability-zone"): (privacy.list_zones,),
    ("GET", "/os-availability-zone/detail"): (privacy.list_zones,),
    ("POST", "/servers"): (
        children.refuse_forcing_from_outside,
        user_data.check_create,
        host_hint.resolve,
        privacy.create_server,
    ),
    ("PUT", "/servers/{id}"): (children.refuse_unpinning,),
    ("DELETE", "/servers/{id}"): (parents.refuse_delete, volumes.delete_server),
    ("POST", "/servers/{id}/action"): (
        parents.refuse_action,
        children.refuse_live_migration,
        devices.refuse_keeping_memory,
        children.refuse_while_host_is_down,
        user_data.check_rebuild,
        rebuilds.refuse_image,
        ports.refuse_rebuild,
        privacy.unshelve_server,
        moves.refuse_resize,
        moves.refuse_migration,
        moves.refuse_unshelve,
        volumes.delete_server,
        updates.pass_on,
    ),
    ("GET", "/servers/{id}/os-instance-actions/{request_id}"): (events.show_our_details,),
    ("POST", "/servers/{id}/os-interface"): (
        children.require_host,
        children.refuse_unreachable_network,
    ),
    ("DELETE", "/servers/{id}/os-interface/{port_id}"): (
        parents.refuse_detach,
        children.require_host,
    ),
    ("POST", "/servers/{id}/remote-consoles"): (children.require_host,),
    ("GET", "/servers/{id}/diagnostics"): (children.require_host,),
    ("POST", "/servers/{id}/os-volume_attachments"): (children.require_host,),
    ("PUT", "/servers/{id}/os-volume_attachments/{volume_id}"): (children.refuse_swapping_volume,),
    ("POST", "/os-aggregates/{id}/action"): (cells.map_added_host,),
}
# Nova serves servers under a second name too.
_GUARDS |= {
    (method, path.replace("/servers", "/os-volumes_boot")): guards
    for (method, path), guards in _GUARDS.items()
    if path in ("/servers", "/servers/{id}", "/servers/{id}/action")
}

# Not Nova's. To anyone whom these do not answer, Nova says that there is no such route.
_OWN_ROUTES: dict[tuple[str, str], tuple[Guard, ...]] = {
    ("GET", names.SERVICES_PATH): (services.list_services,),
    ("PUT", names.HEARTBEATS_PATH): (services.record_heartbeats,),
    ("GET", names.AGGREGATE_PATH): (aggregates.show,),
    ("PUT", names.ENROLMENT_PATH): (aggregates.enrol_host,),
    ("GET", names.NOTES_PATH): (notes.show,),
    ("POST", names.DESTINATION_PATH): (destinations.find,),
    ("POST", names.INCIDENTS_PATH): (incidents.add,),
}


class NestedMiddleware:
    """Takes requests to their guards by Nova's own mapper, so that no spelling gets by."""

    def __init__(self, nova: Any) -> None:
        self._nova = nova
        zone_check.install(nova)
        guards = _GUARDS | _OWN_ROUTES
        self._mapper = openstack.ProjectMapper()
        for index, (method, path) in enumerate(guards):
            self._mapper.create_route(path, method, "guards", str(index))
        self._guards = list(guards.values())
        self._router = routes.middleware.RoutesMiddleware(
            self._guard, self._mapper, singleton=False
        )

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Any:
        return self._router(environ, start_response)

    @webob.dec.wsgify(RequestClass=wsgi.Request)
    def _guard(self, request: Any) -> Any:
        match = request.environ["wsgiorg.routing_args"][1]
        if match:
            exchange = Exchange(request, self._nova, match)
            for guard in self._guards[int(match["action"])]:
                if (answer := guard(exchange)) is not None:
                    return answer
        return self._nova


def filter_factory(global_config: object, **local_config: str) -> Callable[[Any], Any]:
    return NestedMiddleware
