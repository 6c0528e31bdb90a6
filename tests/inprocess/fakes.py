"""Fakes of Neutron, Glance and Keystone: as much of each as Nova and nova-nested use."""

import collections
import copy
import datetime
import gzip
import io
import itertools
import uuid

import webob
import webob.dec
from nova import exception

from tests.unit import samples

NETWORK, SUBNET, GROUP = (samples.an_id(number) for number in (901, 902, 903))
PHYSICAL_NETWORK = "provider"
SSH_RULE = {"direction": "ingress", "ethertype": "IPv4", "protocol": "tcp", "port_range_min": 22}


class Neutron:
    def __init__(self):
        self._last_address = 1
        network = {"id": NETWORK, "name": "net", "subnets": [SUBNET], "shared": True, "mtu": 1500}
        network |= {"provider:network_type": "flat", "provider:physical_network": PHYSICAL_NETWORK}
        subnet = {"id": SUBNET, "network_id": NETWORK, "cidr": "10.0.0.0/16", "enable_dhcp": False}
        subnet |= {"gateway_ip": "10.0.0.1", "ip_version": 4}
        group = {"id": GROUP, "name": "default", "security_group_rules": [SSH_RULE]}
        owned = {"project_id": samples.OWNER, "tenant_id": samples.OWNER}
        self.tables = {
            "networks": {NETWORK: network | owned},
            "subnets": {SUBNET: subnet | owned},
            "security-groups": {GROUP: group | owned},
            **{
                name: {}
                for name in ("ports", "trunks", "floatingips", "extensions", "address-groups")
            },
        }
        self.tables["policies"] = {}
        self.ports = self.tables["ports"]
        # False for a Neutron that has not been restarted since an upgrade of ours.
        self.lists_members = True
        # As when a policy hides them.
        self.lists_ports = True
        # By name of a machine with Open vSwitch on the network: the ports that are plugged there.
        self.switches = {}
        self.listed, self._asked = collections.Counter(), {}

    @webob.dec.wsgify
    def __call__(self, request):
        path = request.path_info.replace("/qos/", "/")
        name, item_id, action = (*path.split("/")[2:], None, None)[:3]
        if name == "nested-group-members":
            return self._members(request.GET.getall("id"))
        for port in self.ports.values():
            network = self.tables["networks"].get(port["network_id"], {})
            port["qos_network_policy_id"] = network.get("qos_policy_id")
            if (plugged := self.switches.get(port.get("binding:host_id"))) is not None:
                port["status"] = "ACTIVE" if port["id"] in plugged else "DOWN"
        if name == "quotas":
            return webob.Response(json={"quota": {"port": -1}})
        table, key = self.tables[name], name.replace("-", "_")
        if request.method == "POST":
            item_id = str(uuid.uuid4())
            usual = (
                self._new_port() if name == "ports" else {"sub_ports": [], "project_id": "service"}
            )
            table[item_id] = made = {"id": item_id, **usual, **request.json[key[:-1]]}
            made.setdefault("project_id", made.get("tenant_id"))
        elif item_id is None:
            is_hidden = name == "ports" and not self.lists_ports
            found = [each for each in table.values() if _matches(each, request.GET)]
            if "changed_since" in request.GET:
                found = self._changed_since_last_asked(name)
            self.listed[name] += len(found)
            return webob.Response(json={key: [] if is_hidden else found})
        elif item_id not in table:
            kind = f"{key[:-1].title()}NotFound"
            error = {"type": kind, "message": f"{item_id} could not be found.", "detail": ""}
            return webob.Response(status=404, json={"NeutronError": error})
        elif request.method == "DELETE":
            del table[item_id]
            return webob.Response(status=204)
        elif action:
            return self._change_trunk(table[item_id], action, request.json["sub_ports"][0])
        elif request.method == "PUT":
            table[item_id] |= request.json[key[:-1]]
            if name == "ports":
                is_up = "nested_up_on" in (table[item_id]["binding:profile"] or {})
                table[item_id]["status"] = "ACTIVE" if is_up else "DOWN"
                is_on_switch = table[item_id].get("binding:host_id") in self.switches
                table[item_id]["binding:vif_type"] = "ovs" if is_on_switch else "other"
        return webob.Response(json={key[:-1]: table[item_id]})

    def _members(self, group_ids):
        """As with OVN."""
        found = [{"id": each, "addresses": []} for each in group_ids]
        for group, port in itertools.product(found, self.ports.values()):
            if group["id"] in port["security_groups"]:
                group["addresses"] += [each["ip_address"] for each in port["fixed_ips"]]
        status = 200 if self.lists_members else 404
        return webob.Response(status=status, json={"nested_group_members": found})

    def _changed_since_last_asked(self, name):
        """A change of its network's policy is no change of a port."""
        table = self.tables[name]
        now = {key: copy.deepcopy(e) | {"qos_network_policy_id": None} for key, e in table.items()}
        before, self._asked[name] = self._asked.get(name, {}), now
        return [each for key, each in table.items() if before.get(key) != now[key]]

    def _change_trunk(self, trunk, action, subport):
        others = [each for each in trunk["sub_ports"] if each["port_id"] != subport["port_id"]]
        if subport.get("segmentation_id") in [each["segmentation_id"] for each in others]:
            return webob.Response(status=409, json={"NeutronError": {"message": "VLAN in use"}})
        trunk["sub_ports"] = others + [subport] * (action == "add_subports")
        return webob.Response(json=trunk)

    def _new_port(self):
        self._last_address += 1
        high, low = divmod(self._last_address, 256)
        return {
            "mac_address": f"fa:16:3e:00:{high:02x}:{low:02x}",
            "fixed_ips": [{"ip_address": f"10.0.{high}.{low}", "subnet_id": SUBNET}],
            "security_groups": [GROUP],
            "status": "DOWN",
            "admin_state_up": True,
            "device_id": "",
            "created_at": f"{2000 + self._last_address}-01-01T00:00:00Z",
            "binding:profile": {},
            "binding:vif_type": "other",
            "binding:vnic_type": "normal",
        }


def _matches(item, query):
    for name in set(query) - {"fields"}:
        values = item.get(name) if isinstance(item.get(name), list) else [item.get(name)]
        if set(map(str, values)).isdisjoint(query.getall(name)):
            return False
    return True


class Glance:
    """Nova's image service, and Glance's own routes."""

    def __init__(self):
        self.images, self.data = {}, {}
        made = self.create(None, {"name": "container", "properties": {"hw_vm_mode": "exe"}})
        self.container = made["id"]
        formats = {"disk_format": "raw", "container_format": "bare"}
        self.update(None, self.container, formats, io.BytesIO(gzip.compress(b"image")))

    def create(self, context, metadata, data=None):
        now = datetime.datetime.now(datetime.UTC)
        image = {"id": str(uuid.uuid4()), "status": "queued", "is_public": True, "checksum": "0"}
        image |= {"created_at": now, "updated_at": now, "properties": {}, **metadata}
        image |= {name: int(image.get(name, 0)) for name in ("min_ram", "min_disk")}
        self.images[image["id"]] = image
        return copy.deepcopy(image)

    def show(self, context, image_id, **options):
        if image_id not in self.images:
            raise exception.ImageNotFound(image_id=image_id)
        return copy.deepcopy(self.images[image_id])

    def update(self, context, image_id, metadata, data=None, **options):
        self.data[image_id] = data.read()
        self.images[image_id] |= {**metadata, "status": "active", "size": len(self.data[image_id])}

    def download(self, context, image_id, data=None, **options):
        data.write(self.data[image_id])

    def delete(self, context, image_id):
        self.images.pop(image_id, None)

    @webob.dec.wsgify
    def __call__(self, request):
        image_id = (*request.path_info.split("/")[3:], None)[0]
        if request.method == "POST":
            return webob.Response(json={"id": self.create(None, request.json)["id"]})
        if image_id is None:
            named = (
                i for i, each in self.images.items() if each["name"] == request.GET.get("name")
            )
            return webob.Response(json={"images": [{"id": each} for each in named]})
        if image_id not in self.images:
            return webob.Response(status=404)
        if request.method == "PUT":
            self.update(None, image_id, {}, request.body_file)
        elif request.method == "DELETE":
            self.delete(None, image_id)
        elif not request.path_info.endswith("/file"):
            return webob.Response(json={"id": image_id, **self.images[image_id]["properties"]})
        return webob.Response(body=self.data[image_id] if request.method == "GET" else b"")


class Keystone:
    def __init__(self):
        self.projects = {samples.OWNER: "owner", "b" * 32: "other", "c" * 32: "third"}
        # The user who gave each trust. Here a user has the ID of its token.
        self.trusts = {}
        self.calls, self.is_down = [], False

    @webob.dec.wsgify
    def __call__(self, request):
        self.calls.append(request.path)
        last = request.path.rpartition("/")[2]
        if self.is_down:
            return webob.Response(status=503)
        if last == "trusts":
            self.trusts[made := uuid.uuid4().hex] = request.headers["X-Auth-Token"]
            return webob.Response(json={"trust": {"id": made}})
        if request.method == "DELETE":
            return webob.Response(status=204 if self.trusts.pop(last, None) else 404)
        listed = {each: {"id": each, "name": name} for each, name in self.projects.items()}
        if last == "projects":
            return webob.Response(json={"projects": list(listed.values())})
        if last in listed:
            return webob.Response(json={"project": listed[last]})
        error = {"message": f"Could not find project: {last}."}
        return webob.Response(status=404, json={"error": error})
