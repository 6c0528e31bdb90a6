"""Our middleware against all that Nova serves. A new route or action fails until it is judged."""

import pytest
from nova.api.openstack.compute import routes

from nova_nested.middleware import children, parents, router
from tests.inprocess import scenes

# Each is "METHOD path", or a path for all its methods. None of these can take a parent or its port
# away, show or name a private zone, or ask of a child what it cannot do.
HARMLESS = {
    "are about the API, flavors, images, keys, quotas or usage": """
        / /versions/{id} /extensions /extensions/{id} /limits
        /flavors /flavors/detail /flavors/{id} /flavors/{id}/action
        /flavors/{flavor_id}/os-extra_specs /flavors/{flavor_id}/os-extra_specs/{id}
        /flavors/{flavor_id}/os-flavor-access
        /images /images/detail /images/{id} /images/{image_id}/metadata
        /images/{image_id}/metadata/{id} /os-keypairs /os-keypairs/{id}
        /os-quota-class-sets/{id} /os-quota-sets/{id} /os-quota-sets/{id}/detail
        /os-quota-sets/{id}/defaults /os-simple-tenant-usage /os-simple-tenant-usage/{id}
        /os-server-groups /os-server-groups/{id}
    """,
    "are for administrators and services": """
        /os-aggregates /os-aggregates/{id} /os-aggregates/{id}/images
        /os-assisted-volume-snapshots /os-assisted-volume-snapshots/{id}
        /os-baremetal-nodes /os-baremetal-nodes/{id} /os-baremetal-nodes/{id}/action
        /os-console-auth-tokens/{id} /os-hosts /os-hosts/{id} /os-hosts/{id}/reboot
        /os-hosts/{id}/shutdown /os-hosts/{id}/startup /os-hypervisors /os-hypervisors/detail
        /os-hypervisors/statistics /os-hypervisors/{id} /os-hypervisors/{id}/search
        /os-hypervisors/{id}/servers /os-hypervisors/{id}/uptime /os-instance_usage_audit_log
        /os-instance_usage_audit_log/{id} /os-migrations /os-server-external-events
        /os-services /os-services/{id} /servers/{server_id}/migrations
        /servers/{server_id}/migrations/{id} /servers/{server_id}/migrations/{id}/action
    """,
    "are gone, and answer 410": """
        /os-agents /os-agents/{id} /os-cells /os-cells/capacities /os-cells/detail /os-cells/info
        /os-cells/sync_instances /os-cells/{id} /os-cells/{id}/capacities /os-certificates
        /os-certificates/{id} /os-cloudpipe /os-cloudpipe/{id} /os-fixed-ips/{id}
        /os-fixed-ips/{id}/action /os-floating-ip-dns /os-floating-ip-dns/{id}
        /os-floating-ip-dns/{domain_id}/entries/{id} /os-floating-ips-bulk
        /os-floating-ips-bulk/{id} /os-fping /os-fping/{id} /os-networks/add
        /os-networks/{id}/action /os-security-group-default-rules
        /os-security-group-default-rules/{id} /servers/{server_id}/consoles
        /servers/{server_id}/consoles/{id} /servers/{server_id}/os-virtual-interfaces
    """,
    "pass to Neutron or Cinder with the user's own token": """
        /os-floating-ip-pools /os-floating-ips /os-floating-ips/{id} /os-networks /os-networks/{id}
        /os-security-group-rules /os-security-group-rules/{id} /os-security-groups
        /os-security-groups/{id} /os-snapshots /os-snapshots/detail /os-snapshots/{id}
        /os-tenant-networks /os-tenant-networks/{id} /os-volumes /os-volumes/detail /os-volumes/{id}
    """,
    "only read, or label, the caller's own servers": """
        GET:/servers /servers/detail GET:/servers/{id} GET:/os-volumes_boot /os-volumes_boot/detail
        GET:/os-volumes_boot/{id} /servers/{server_id}/ips
        /servers/{server_id}/ips/{id} /servers/{server_id}/metadata
        /servers/{server_id}/metadata/{id} /servers/{server_id}/os-instance-actions
        GET:/servers/{server_id}/os-interface GET:/servers/{server_id}/os-interface/{id}
        /servers/{server_id}/os-server-password
        /servers/{server_id}/os-security-groups /servers/{server_id}/tags
        /servers/{server_id}/tags/{id} /servers/{server_id}/topology
    """,
    "read or detach a volume, which the driver does": """
        GET:/servers/{server_id}/os-volume_attachments
        GET:/servers/{server_id}/os-volume_attachments/{id}
        DELETE:/servers/{server_id}/os-volume_attachments/{id}
    """,
    "need a share, which no child has and a parent's children do not stand on": """
        /servers/{server_id}/shares /servers/{server_id}/shares/{id}
    """,
}
# These keep a parent's disk and ports, and need nothing of a child's host or fail at once.
HARMLESS_ACTIONS = """
    addFixedIp addFloatingIp addSecurityGroup confirmResize injectNetworkInfo lock
    os-getRDPConsole os-resetState removeFixedIp removeFloatingIp removeSecurityGroup resetNetwork
    restore unlock
"""
ALIASES = ("/servers", "/os-volumes_boot")


def shape(method, path):
    return method, tuple("*" if part.startswith("{") else part for part in path.split("/"))


def test_every_route_is_guarded_or_judged_harmless():
    guarded = {shape(*each) for each in router._GUARDS}
    harmless = {word for words in HARMLESS.values() for word in words.split()}
    served = [(m, path) for path, ways in routes.ROUTE_LIST if isinstance(ways, dict) for m in ways]

    unjudged = [
        (method, path)
        for method, path in served
        if (shape(method, path) in guarded) == bool({path, f"{method}:{path}"} & harmless)
    ]

    assert unjudged == []
    assert guarded <= {shape(*each) for each in served}


def test_every_action_on_a_server_is_guarded_or_judged_harmless(stage):
    served = {
        action
        for path, ways in routes.ROUTE_LIST
        if path in [f"{each}/{{id}}/action" for each in ALIASES]
        for action in ways["POST"][0]().wsgi_actions
    }
    guarded = {*parents._DESTRUCTIVE, *children._NEED_THE_HOST}

    assert served == guarded | set(HARMLESS_ACTIONS.split())


@pytest.fixture
def stacked(stage):
    """`resident` is the parent of a host, which has a child."""
    return stage.world(scenes.parent_with_child)


@pytest.mark.parametrize("alias", ALIASES)
def test_a_parent_with_children_is_not_deleted_or_rebuilt_by_any_name(stacked, alias):
    path, image = f"{alias}/{stacked.resident}", stacked.services.glance.container

    answers = [
        stacked.owner.delete(path, raise_exc=False),
        stacked.owner.post(
            f"{path}/action", json={"rebuild": {"imageRef": image}}, raise_exc=False
        ),
        stacked.admin.post(f"{path}/action", json={"evacuate": {}}, raise_exc=False),
    ]

    assert [each.status_code for each in answers] == [409] * 3
    assert all("stand on it" in each.text for each in answers)


def test_a_parent_is_not_deleted_while_its_host_keeps_the_disk_of_an_unconfirmed_move(stacked):
    stacked.act(stacked.neighbour, "migrate", {"host": stacked.second.name})
    assert stacked.status(stacked.neighbour) == "VERIFY_RESIZE"

    assert stacked.owner.delete(f"/servers/{stacked.resident}", raise_exc=False).status_code == 409


@pytest.mark.parametrize("alias", ALIASES)
def test_to_an_outsider_a_private_zone_does_not_exist_by_any_name(world, alias):
    outsider = world.services.client("nova", "compute", "2.88", "b" * 32)
    server = {"name": "x", "imageRef": world.services.glance.container, "flavorRef": "small"}

    answers = [
        outsider.post(
            alias,
            json={"server": {**server, "networks": "none", "availability_zone": zone}},
            raise_exc=False,
        )
        for zone in (world.zone["availability_zone"], "no-such-zone")
    ]

    assert answers[0].status_code >= 400
    assert answers[0].text == answers[1].text
    assert world.broker.deliver() == 0
