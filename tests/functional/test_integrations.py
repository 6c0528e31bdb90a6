"""What Kubernetes' integrations for OpenStack ask of a cloud, replayed against servers in a zone.

The requests follow cloud-provider-openstack 1.36, its Cinder CSI driver, and Cluster API's
OpenStack provider 0.14: the same routes, microversions and fields. The programs do not run here.
"""

import base64
import re

import pytest

from tests.functional.harness import is_gone, unique, until

pytestmark = pytest.mark.slow

BOOT_SECONDS = 240
# The node plugin's steps. The lab's image has no udev, which makes /dev/disk/by-id from a serial.
NODE_PLUGIN = r"""#!/bin/sh
mkdir -p /run/found /run/staged
mount -t iso9660 -o ro "$(blkid -l -t LABEL=config-2 -o device)" /run/found
grep -oE '"(uuid|availability_zone)": "[^"]*"' /run/found/openstack/latest/meta_data.json
echo identified
until serial=$(grep -l '^[0-9a-f]\{8\}-' /sys/block/vd*/serial); do sleep 1; done
device=/dev/$(echo $serial | cut -d / -f 4)
until [ -b $device ]; do sleep 1; done
blkid -p $device || mkfs.ext4 -q -F -m0 $device
mount -t ext4 $device /run/staged && echo "staged virtio-$(cat $serial)"
until [ $(blockdev --getsize64 $device) -gt 1073741824 ]; do sleep 1; done
resize2fs $device && echo "grown to $(df -BG --output=size /run/staged | tail -n 1 | tr -d ' ')"
umount /run/staged && echo unstaged
"""


class Caller:
    """Sends requests as the owner, in one program's name and at its microversion of Nova."""

    agent, nova_version = "", "2.1"

    def __init__(self, cloud):
        self.cloud = cloud

    def send(self, service, line, body=None, version=None, **query):
        method, path = line.split()
        kind = {"compute": "compute", "block_storage": "volume"}.get(service)
        version = version or {"compute": self.nova_version, "block_storage": "3.0"}.get(service)
        proxy = getattr(self.cloud.owner, service)
        headers = {"User-Agent": self.agent}
        headers |= {"OpenStack-API-Version": f"{kind} {version}"} if kind else {}
        url = proxy.get_endpoint().rstrip("/") + path
        answer = proxy.session.request(
            url, method, json=body, params=query, headers=headers, raise_exc=False
        )
        assert answer.ok or answer.status_code == 404, answer.text
        return None if answer.status_code == 404 else answer.json() if answer.content else {}

    def server(self, server_id):
        return (self.send("compute", f"GET /servers/{server_id}") or {}).get("server")

    def named(self, name):
        (found,) = self.send("compute", "GET /servers/detail", name=f"^{name}$")["servers"]
        return found

    def ports(self, **query):
        return self.send("network", "GET /ports", **query)["ports"]


class ClusterApi(Caller):
    agent, nova_version = "cluster-api-provider-openstack/v0.14.7 gophercloud/v2", "2.38"

    def failure_domains(self):
        listed = self.send("compute", "GET /os-availability-zone")["availabilityZoneInfo"]
        return [each["zoneName"] for each in listed if each["zoneState"]["available"]]

    def create_machine(self, make, zone, network, image, flavor, user_data, **hints):
        """It makes the port itself, maps the image as a block device, and wants no config drive."""
        name, image_id = unique("node"), self.cloud.owner.image.find_image(image).id
        flavors = self.send("compute", "GET /flavors/detail")["flavors"]
        port = {"name": f"{name}-0", "network_id": network.id}
        port_id = self.send("network", "POST /ports", {"port": port})["port"]["id"]
        make.cleanup.callback(self.send, "network", f"DELETE /ports/{port_id}")
        self.send("network", f"PUT /ports/{port_id}/tags", {"tags": ["cluster"]})
        root = {"source_type": "image", "destination_type": "local", "uuid": image_id}
        server = {
            "name": name,
            "imageRef": image_id,
            "flavorRef": next(each["id"] for each in flavors if each["name"] == flavor),
            "availability_zone": zone.availability_zone,
            "networks": [{"port": port_id}],
            "user_data": base64.b64encode(user_data.encode()).decode(),
            "tags": ["cluster"],
            "config_drive": False,
            "block_device_mapping_v2": [root | {"boot_index": 0, "delete_on_termination": True}],
        }
        body = {"server": server, "os:scheduler_hints": hints}
        made_id = self.send("compute", "POST /servers", body, "2.53")["server"]["id"]
        make.cleanup.callback(make.delete_server, self.cloud.owner.compute.get_server(made_id))
        until(lambda: self.server(made_id)["status"] != "BUILD", BOOT_SECONDS)
        made = self.named(name)
        assert made["status"] == "ACTIVE", made.get("fault")
        return made, port_id

    def delete_machine(self, server_id, port_id):
        self.send("compute", f"DELETE /servers/{server_id}")
        until(lambda: self.server(server_id) is None, 120)
        assert self.send("network", f"DELETE /ports/{port_id}") == {}


class CloudController(Caller):
    agent = "openstack-cloud-controller-manager/v1.36.0 gophercloud/v2"

    def node(self, name):
        """What it writes on a Kubernetes node."""
        server = self.named(name)
        flavor = self.send("compute", f"GET /flavors/{server['flavor']['id']}")["flavor"]
        active = [each for each in self.ports(device_id=server["id"]) if each["status"] == "ACTIVE"]
        listed = [each for network in server["addresses"].values() for each in network]
        return {
            "id": server["id"],
            "type": flavor["name"],
            "zone": server["OS-EXT-AZ:availability_zone"],
            "internal": [each["ip_address"] for port in active for each in port["fixed_ips"]],
            "external": [each["addr"] for each in listed if each["OS-EXT-IPS:type"] == "floating"],
        }

    def route(self, router, pods, address, is_wanted=True):
        """Add or remove the route to a node's pods, and the address pair that lets them in."""
        action = "add_extraroutes" if is_wanted else "remove_extraroutes"
        routes = {"router": {"routes": [{"destination": pods, "nexthop": address}]}}
        assert self.send("network", f"PUT /routers/{router.id}/{action}", routes)
        networks = {each["network_id"] for each in self.ports(device_id=router.id)}
        found = (self.ports(network_id=n, fixed_ips=f"ip_address={address}") for n in networks)
        (port,) = (each for ports in found for each in ports)
        pairs = {"allowed_address_pairs": [{"ip_address": pods}] * is_wanted}
        return self.send("network", f"PUT /ports/{port['id']}", {"port": pairs})["port"]


class CinderCsi(Caller):
    agent = "cinder-csi-plugin/v1.36.0 gophercloud/v2"

    def volume(self, volume_id):
        return self.send("block_storage", f"GET /volumes/{volume_id}")["volume"]

    def create(self, vols, availability_zone):
        name = unique("pvc")
        assert not self.send("block_storage", "GET /volumes/detail", None, "3.34", name=name)[
            "volumes"
        ]
        asked = {"name": name, "size": 1, "availability_zone": availability_zone}
        made = self.send("block_storage", "POST /volumes", {"volume": asked})["volume"]
        vols.adopt(volume := self.cloud.owner.block_storage.get_volume(made["id"]))
        return vols.wait(volume, "available")

    def publish(self, server_id, volume_id):
        """Return the device's name, which it passes on and the node plugin ignores."""
        body = {"volumeAttachment": {"volumeId": volume_id}}
        assert self.send("compute", f"POST /servers/{server_id}/os-volume_attachments", body)
        (attachment,) = until(lambda: self.volume(volume_id)["attachments"], 120)
        until(lambda: self.volume(volume_id)["status"] == "in-use")
        assert attachment["server_id"] == server_id
        return attachment["device"]

    def unpublish(self, server_id, volume_id):
        self.send("compute", f"DELETE /servers/{server_id}/os-volume_attachments/{volume_id}")
        until(lambda: not self.volume(volume_id)["attachments"], 120)


@pytest.mark.parametrize("attachment", ["trunk", "address-pair", "tunnel", "bridge"])
def test_cluster_api_makes_a_machine_that_the_cloud_controller_knows_as_a_node(
    cloud, make, nets, attachment
):
    capi, controller = ClusterApi(cloud), CloudController(cloud)
    network = (nets.rack if attachment == "bridge" else nets.network)("10.1.0.0/24", mtu=1400)
    router, zone = nets.router(network), make.zone()
    if attachment == "bridge":
        cloud.admin.nested_compute.update_zone(zone, networks=[network.id])
    below = nets.network("10.2.0.0/24") if attachment == "trunk" else network
    nets.host(zone, "host-2", attachment, below, nets.open_group())

    assert "nova" in capi.failure_domains()
    assert zone.availability_zone not in capi.failure_domains()
    name = f"control-planes-{zone.availability_zone}"
    group = cloud.owner.compute.create_server_group(name=name, policy="soft-anti-affinity")
    make.cleanup.callback(cloud.owner.compute.delete_server_group, group)
    until(lambda: zone.availability_zone in capi.failure_domains())

    bootstrap = "## template: jinja\n#cloud-config\nruncmd: ['true']\n"
    image = "debian" if attachment == "trunk" else "busybox"
    user_data = bootstrap if image == "debian" else "#!/bin/sh\n"
    flavor = make.flavor(ram=128, disk=2)
    machine, port_id = capi.create_machine(
        make, zone, network, image, flavor, user_data, group=group.id
    )

    ((fixed,),) = machine["addresses"].values()
    (port,) = capi.ports(device_id=machine["id"], fixed_ips=f"ip_address={fixed['addr']}")
    public = cloud.owner.network.find_network("public")
    floating = nets.create("ip", floating_network_id=public.id, port_id=port["id"])
    expected = {"id": machine["id"], "type": flavor, "zone": zone.availability_zone}
    expected |= {"internal": [fixed["addr"]], "external": [floating.floating_ip_address]}
    until(lambda: controller.node(machine["name"]) == expected, 120)

    make.cleanup.callback(cloud.owner.network.update_router, router, routes=[])
    routed = controller.route(router, "10.244.1.0/24", fixed["addr"])
    assert [each["ip_address"] for each in routed["allowed_address_pairs"]] == ["10.244.1.0/24"]
    controller.route(router, "10.244.1.0/24", fixed["addr"], is_wanted=False)

    cloud.owner.compute.stop_server(machine["id"])
    until(lambda: controller.server(machine["id"])["status"] == "SHUTOFF", 120)
    capi.delete_machine(machine["id"], port_id)
    assert is_gone(cloud.admin.network.get_port, port_id)


def test_the_csi_driver_finds_stages_grows_and_frees_a_volume_in_a_vm(cloud, vols, make):
    zone, csi = make.zone(), CinderCsi(cloud)
    make.host(zone, "host-2")
    flavor = make.flavor(ram=256, disk=2)
    machine, _ = ClusterApi(cloud).create_machine(
        make, zone, cloud.network, "debian-vm", flavor, NODE_PLUGIN
    )
    node = cloud.admin.compute.get_server(machine["id"])

    log = cloud.console_with(node, "identified", BOOT_SECONDS)
    assert dict(re.findall(r'"(\w+)": "(.*)"', log)) == {
        "uuid": node.id,
        "availability_zone": zone.availability_zone,
    }
    # The lab's Cinder falls back on its own zone. By default, Cinder refuses the node's.
    assert csi.create(vols, zone.availability_zone).availability_zone == "nova"
    volume = csi.create(vols, "nova")

    assert csi.publish(node.id, volume.id).startswith("/dev/")
    cloud.console_with(node, f"staged virtio-{volume.id[:20]}", 120)
    extend = {"os-extend": {"new_size": 2}}
    csi.send("block_storage", f"POST /volumes/{volume.id}/action", extend, "3.42")
    assert "grown to 2G" in cloud.console_with(node, "unstaged", 120)
    vols.wait(volume, "in-use")
    csi.unpublish(node.id, volume.id)
    vols.wait(volume, "available")
