"""What the lab's cloud starts with: projects, the catalog, flavors, a network, images, a node."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import openstack

from nova_nested.client import proxy
from nova_nested.common import threads
from nova_nested.lab import layout, programs, settings
from nova_nested.lab.layout import Lab, LabError

_SERVICE_NAMES = {
    "placement": "placement",
    "image": "glance",
    "network": "neutron",
    "compute": "nova",
    "baremetal": "ironic",
    "block-storage": "cinder",
    "nested-compute": "nova-nested",
}
_LIMITS = {
    "servers": 1000,
    "class:VCPU": 1000,
    "class:MEMORY_MB": 1_000_000,
    "class:DISK_GB": 100_000,
    "class:CUSTOM_METAL": 10,
    "server_groups": 100,
    "server_group_members": 100,
    "server_key_pairs": 100,
    "server_metadata_items": 128,
    "server_injected_files": 5,
    "server_injected_file_content_bytes": 10240,
    "server_injected_file_path_bytes": 255,
}
# vCPUs, MiB and GiB. "huge" fills the fake compute node.
_FLAVORS = {"tiny": (1, 128, 1), "small": (1, 768, 4), "huge": (1, 8192, 1), "metal": (1, 1, 1)}
_NODE_SIZE = {"cpus": 2, "memory_mb": 4096, "local_gb": 40, "cpu_arch": "x86_64"}
_WAIT_SECONDS = 300


def connect(lab: Lab, project: str) -> Any:
    cloud = json.loads((lab.etc / "clouds.yaml").read_text())["clouds"][project]
    connection = openstack.connect(load_yaml_config=False, load_envvars=False, **cloud)
    proxy.register(connection)
    return connection


def identities(lab: Lab, wanted: settings.Settings) -> None:
    keystone = connect(lab, "admin").identity
    roles = {role.name: role for role in keystone.roles()}
    for name, granted in (
        ("owner", ["member"]),
        ("other", ["member"]),
        ("service", ["admin", "service"]),
    ):
        project = keystone.create_project(name=name, domain_id="default")
        user = keystone.create_user(
            name=name, domain_id="default", password=settings.passwords(lab)[name]
        )
        for role in granted:
            keystone.assign_project_role_to_user(project, user, roles[role])
        if name == "service":
            keystone.assign_system_role_to_user(user, roles["reader"], "all")
    for service_type, name in _SERVICE_NAMES.items():
        optional = {"baremetal": wanted.nested, "block-storage": wanted.volumes}
        if not {**optional, "nested-compute": not wanted.bare}.get(service_type, True):
            continue
        service = keystone.create_service(name=name, type=service_type)
        version = {"compute": "/v2.1", "block-storage": "/v3"}.get(service_type, "")
        url = layout.url(service_type, wanted.hardened) + version
        for interface in ["public"] if wanted.hardened else ["public", "internal"]:
            keystone.create_endpoint(
                service_id=service.id, interface=interface, url=url, region_id=layout.REGION
            )
        for resource, limit in _LIMITS.items() if service_type == "compute" else ():
            keystone.create_registered_limit(
                service_id=service.id,
                region_id=layout.REGION,
                resource_name=resource,
                default_limit=limit,
            )


def resources(lab: Lab, images: dict[str, Path], nested: bool) -> None:
    cloud = connect(lab, "admin")
    for name, (vcpus, memory, disk) in _FLAVORS.items():
        if name != "metal" or nested:
            cloud.compute.create_flavor(name=name, vcpus=vcpus, ram=memory, disk=disk)
    # Neutron's migrations, which the lab does not run, would have added these.
    for ether_type in ("IPv4", "IPv6"):
        usual = functools.partial(
            cloud.network.create_default_security_group_rule,
            ether_type=ether_type,
            used_in_default_sg=True,
        )
        usual(direction="egress", used_in_non_default_sg=True)
        usual(direction="ingress", used_in_non_default_sg=False, remote_group_id="PARENT")
    # Only a network's owner may choose addresses on it.
    owner = cloud.identity.find_project("owner").id
    network = cloud.network.create_network(
        name="lab",
        project_id=owner,
        is_shared=True,
        provider_network_type="flat",
        provider_physical_network=layout.PHYSICAL_NETWORK,
    )
    cloud.network.create_subnet(
        name="lab",
        project_id=owner,
        network_id=network.id,
        ip_version=4,
        cidr=f"{layout.DATA_PREFIX}.0/24",
        is_dhcp_enabled=False,
    )
    public = cloud.network.create_network(
        name="public",
        is_router_external=True,
        provider_network_type="flat",
        provider_physical_network=layout.PUBLIC_NETWORK,
    )
    cloud.network.create_subnet(
        name="public",
        network_id=public.id,
        ip_version=4,
        cidr=f"{layout.PUBLIC_PREFIX}.0/24",
        is_dhcp_enabled=False,
    )
    # The owner's servers answer pings.
    (group,) = connect(lab, "owner").network.security_groups(name="default")
    cloud.network.create_security_group_rule(
        security_group_id=group.id, project_id=owner, direction="ingress", protocol="icmp"
    )
    # Horizon's Launch Instance fails to read Glance's definitions if there is none.
    kinds = ("OS::Nova::Flavor", "OS::Glance::Image", "OS::Cinder::Volumes")
    for target, names in (("metadata", kinds), ("scheduler_hints", ())):
        of = [{"name": "OS::Nova::Server", "properties_target": target}]
        of += [{"name": each} for each in names]
        body = {"namespace": target, "visibility": "public", "resource_type_associations": of}
        cloud.image.post("/metadefs/namespaces", json=body, raise_exc=True)
    for name in sorted(images.keys() & {"busybox", "debian"}):
        upload(cloud, name, images[name], "raw", hw_vm_mode="exe")
    if "disk" in images:
        upload(
            cloud,
            "debian-vm",
            images["disk"],
            "qcow2",
            kernel_id=upload(cloud, "debian-vm-kernel", images["kernel"], "aki"),
            ramdisk_id=upload(cloud, "debian-vm-ramdisk", images["ramdisk"], "ari"),
            hw_architecture="x86_64",
            os_command_line="rw quiet",
        )


def upload(cloud: Any, name: str, file: Path, disk_format: str, **properties: str) -> str:
    fields = {"name": name, "disk_format": disk_format, "container_format": "bare"}
    image = cloud.image.post(
        "/images", json={**fields, "visibility": "public", **properties}, raise_exc=True
    ).json()
    with file.open("rb") as data:
        cloud.image.put(
            f"/images/{image['id']}/file",
            data=data,
            headers={"Content-Type": "application/octet-stream"},
            raise_exc=True,
        )
    return str(image["id"])


def bare_metal_node(lab: Lab) -> None:
    """Ironic's fake hardware deploys nothing: a test host plays the machine."""
    cloud = connect(lab, "admin")
    node = cloud.baremetal.create_node(
        name="metal-1", driver="fake-hardware", resource_class="metal", properties=_NODE_SIZE
    )
    for verb, state in (("manage", "manageable"), ("provide", "available")):
        cloud.baremetal.set_node_provision_state(node, verb)
        _until(f"a {state} node", lambda s=state: _is_idle_in(cloud, node.id, s))  # type: ignore[misc]
    # A fake deployment leaves the power as it is, and Nova stops a server whose node is off.
    cloud.baremetal.set_node_power_state(node, "power on", wait=True)
    specs = {f"resources:{name}": "0" for name in ("VCPU", "MEMORY_MB", "DISK_GB")}
    cloud.compute.create_flavor_extra_specs(
        cloud.compute.find_flavor("metal"), {**specs, "resources:CUSTOM_METAL": "1"}
    )


def map_computes(lab: Lab, nested: bool) -> None:
    cloud = connect(lab, "admin")
    for wanted in ["VCPU:1", *(["CUSTOM_METAL:1"] if nested else [])]:
        _until(f"a compute node with {wanted}", lambda w=wanted: _is_offered(cloud, w))  # type: ignore[misc]
    programs.run(
        lab, "nova-manage", "--config-file", lab.etc / "nova.conf", "cell_v2", "discover_hosts"
    )


def wait_for_cinder(lab: Lab) -> None:
    cinder = connect(lab, "admin").block_storage
    _until("Cinder's pool", lambda: list(cinder.backend_pools()))


def _is_idle_in(cloud: Any, node_id: str, state: str) -> bool:
    node = cloud.baremetal.get_node(node_id)
    return bool(node.provision_state == state and not node.reservation)


def _is_offered(cloud: Any, resources: str) -> bool:
    answer = cloud.placement.get(f"/resource_providers?resources={resources}", microversion="1.4")
    return bool(answer.ok and answer.json()["resource_providers"])


def _until(what: str, check: Callable[[], object]) -> None:
    if not threads.poll(check, _WAIT_SECONDS, pause=0.25):
        raise LabError(f"Gave up waiting for {what}. See 'nova-nested-lab logs'.")
