"""For servers on the cloud's own hosts, Nova answers with our hooks as it does without them."""

import itertools
import json

import oslo_messaging
import pytest
import webob
import webob.dec
from nova import context, objects
from nova.api import openstack
from nova.api.openstack.compute import routes
from nova.scheduler import request_filter
from nova.scheduler import utils as scheduler_utils

from nova_nested import scheduler
from nova_nested.middleware import router
from tests.inprocess import fakes
from tests.unit import samples

HOSTS = {"compute-1": 1024, "compute-2": 4096, "compute-3": 2048}


@pytest.fixture
def cloud(stage):
    """Three ordinary hosts, and `resident` on the first. No host is delegated."""
    world, admin = stage.empty_world(), context.get_admin_context()
    cell = objects.CellMapping.get_by_uuid(admin, samples.an_id(1))
    for number, (name, memory) in enumerate(HOSTS.items(), 800):
        uuid = samples.an_id(number)
        objects.Service(admin, host=name, binary="nova-compute", topic="compute").create()
        objects.HostMapping(admin, host=name, cell_mapping=cell).create()
        sizes = {"vcpus": 8, "memory_mb": memory, "local_gb": 50}
        sizes |= {f"{each}_used": 0 for each in sizes}
        sizes |= {f"{each}_allocation_ratio": 1.0 for each in ("cpu", "ram", "disk")}
        sizes |= {"free_ram_mb": memory, "free_disk_gb": 50, "hypervisor_version": 1}
        kinds = [
            objects.HVSpec.from_list(["x86_64", *each]) for each in (("kvm", "hvm"), ("lxc", "exe"))
        ]
        names = {"uuid": uuid, "host": name, "hypervisor_hostname": name, "hypervisor_type": "kvm"}
        objects.ComputeNode(admin, cpu_info="", supported_hv_specs=kinds, **names, **sizes).create()
        totals = {"VCPU": {"total": 8}, "MEMORY_MB": {"total": memory}, "DISK_GB": {"total": 50}}
        inventory = {"inventories": totals, "resource_provider_generation": 0}
        world.cloud.placement.send("POST", "/resource_providers", {"uuid": uuid, "name": name})
        world.cloud.placement.send("PUT", f"/resource_providers/{uuid}/inventories", inventory)
        traits = {"traits": ["OWNER_NOVA"], "resource_provider_generation": 1}
        world.cloud.placement.send("PUT", f"/resource_providers/{uuid}/traits", traits)
    server = {"name": "ordinary", "flavorRef": "small", "networks": "none", "host": "compute-1"}
    server["imageRef"] = world.services.glance.container
    made = world.owner.post("/servers", json={"server": server})
    world.servers.append(made.json()["server"]["id"])
    world.broker.deliver()
    placed = objects.Instance.get_by_uuid(admin, world.resident)
    placed.update({"host": "compute-1", "node": "compute-1", "vm_state": "active"})
    placed.update({"task_state": None, "compute_id": 1})
    placed.save()
    return world


def group(policy):
    fields = {"uuid": samples.an_id(810), "hosts": ["compute-2"], "members": [], "rules": {}}
    fields["policies"] = [policy] if policy else []
    return {"instance_group": objects.InstanceGroup(policy=policy, **fields)}


def image(**properties):
    return {"image": objects.ImageMeta.from_dict({"properties": properties})}


def kinds_of_request(cell):
    flavor = objects.Flavor.get_by_flavor_id(context.get_admin_context(), "small")
    flavor.extra_specs, flavor.swap = {"hw:cpu_policy": "shared", "hw:pmem": ""}, 64
    new, moving = {"instance_uuid": samples.an_id(811)}, objects.Destination(cell=cell)
    rebuild = {"scheduler_hints": {"_nova_check_type": ["rebuild"]}, "force_hosts": ["compute-1"]}
    policies = ("affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity", None)
    return {
        "container": new,
        "VM": new | image(hw_firmware_type="uefi", hw_disk_bus="xen", hw_tpm_model="tpm-tis"),
        "volume": new | image() | {"is_bfv": True},
        "foreign architecture": new | image(hw_architecture="s390x"),
        "flavor": new | {"flavor": flavor},
        "zone": new | {"availability_zone": "nova"},
        "forced": new | {"force_hosts": ["compute-3"]},
        "named host": new | {"requested_destination": objects.Destination(host="compute-3")},
        "move": {"requested_destination": moving, "ignore_hosts": ["compute-1"]},
        "rebuild": rebuild | {"force_nodes": ["compute-1"]},
        **{f"group of {each}": new | group(each) for each in policies},
    }


def choices(cloud):
    """For each kind of request: the host that is chosen, and its alternates."""
    admin, found = context.get_admin_context(), {}
    cell = objects.CellMapping.get_by_uuid(admin, samples.an_id(1))
    for kind, fields in kinds_of_request(cell).items():
        spec = objects.RequestSpec.get_by_instance_uuid(admin, cloud.resident)
        spec.requested_destination, spec.requested_resources = None, []
        for name, value in fields.items():
            setattr(spec, name, value)
        try:
            (chosen,) = cloud.services._scheduler.select_destinations(
                admin,
                spec_obj=spec,
                instance_uuids=[spec.instance_uuid],
                return_objects=True,
                return_alternates=True,
            )
            found[kind] = [each.service_host for each in chosen]
        except oslo_messaging.ExpectedException:
            found[kind] = []
    return found


def test_the_scheduler_chooses_the_same_hosts_in_the_same_order(cloud, monkeypatch):
    monkeypatch.setattr(scheduler_utils, "claim_resources", lambda *_, **__: True)
    ours, manager = choices(cloud), cloud.services._scheduler.host_manager

    for owner, name in (
        (manager, "enabled_filters"),
        (manager, "weighers"),
        (request_filter, "ALL_REQUEST_FILTERS"),
    ):
        novas = [e for e in getattr(owner, name) if not e.__module__.startswith(scheduler.__name__)]
        assert novas != getattr(owner, name)
        monkeypatch.setattr(owner, name, novas)

    assert ours == choices(cloud)
    assert ours["container"] == ["compute-2", "compute-3", "compute-1"]
    assert [kind for kind, hosts in ours.items() if not hosts] == ["foreign architecture"]


BODIES = [
    b"",
    b"\xff{",
    b"[]",
    *(
        json.dumps({name: content}).encode()
        for name, content in (
            *(("server", {"availability_zone": each}) for each in ("nova", "nova:compute-1", 7)),
            ("server", {"pinned_availability_zone": None, "user_data": "IyEvYmluL3No"}),
            ("server", "text"),
            ("rebuild", {"user_data": "not base64"}),
            ("unshelve", {"availability_zone": "é\0"}),
            ("os-migrateLive", {}),
            ("revertResize", None),
            ("interfaceAttachment", {"net_id": fakes.SUBNET}),
            ("volumeAttachment", {"volumeId": []}),
            ("add_host", {"host": "compute-1"}),
        )
    ),
]


@pytest.mark.parametrize("role", ["member", "admin"])
def test_the_middleware_hands_on_each_request_and_each_answer_unchanged(cloud, role):
    nova, passed = openstack.FaultWrapper(routes.APIRouterV21()), []

    @webob.dec.wsgify
    def recording(request):
        asked = request.method, request.url, request.body
        # Only reads are carried out, so that the server stays as it is.
        answer = request.get_response(nova) if request.method == "GET" else webob.Response("done")
        passed.append((asked, (answer.status, answer.body)))
        return answer

    middleware = router.NestedMiddleware(recording)
    actions = cloud.owner.get(f"/servers/{cloud.resident}/os-instance-actions").json()
    rest = {"request_id": actions["instanceActions"][0]["request_id"]}
    rest |= {"port_id": samples.an_id(812), "volume_id": samples.an_id(813)}
    targets = itertools.product(router._GUARDS, (cloud.resident, samples.an_id(814), "1"))
    for method, path in {(m, p.format(id=each, **rest)) for (m, p), each in targets}:
        for body in BODIES if method in ("POST", "PUT") else [b""]:
            request = webob.Request.blank(path, method=method, body=body, base_url="/v2.1")
            request.headers["OpenStack-API-Version"] = "compute 2.88"
            who = context.RequestContext("user", samples.OWNER, roles=["reader", "member", role])
            request.environ["nova.context"] = who
            asked = method, request.url, body

            answer = request.get_response(middleware)

            assert passed == [(asked, (answer.status, answer.body))]
            passed.clear()
