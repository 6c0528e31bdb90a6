"""Networks for tests, and ways to send real packets over them."""

import dataclasses

from nova_nested.lab import layout
from nova_nested.lab.settings import Settings
from tests.functional.harness import Maker, unique, until

# Serves the container's name on two ports.
SERVE = "mkdir -p /w; hostname >/w/index.html; httpd -p 80 -h /w; httpd -p 81 -h /w; echo serving"


@dataclasses.dataclass
class Networks:
    make: Maker

    @property
    def cloud(self):
        return self.make.cloud

    def create(self, kind, who="owner", /, **fields):
        neutron = getattr(self.cloud, who).network
        made = getattr(neutron, f"create_{kind}")(**fields)
        self.make.cleanup.callback(getattr(neutron, f"delete_{kind}"), made.id)
        return made

    def network(self, *cidrs, who="owner", subnet=None, **fields):
        project = getattr(self.cloud, who).current_project_id
        network = self.create("network", "admin", name=unique("net"), project_id=project, **fields)
        for cidr in cidrs:
            getattr(self.cloud, who).network.create_subnet(
                network_id=network.id,
                cidr=cidr,
                ip_version=6 if ":" in cidr else 4,
                **({"gateway_ip": cidr.replace("/64", "1")} if ":" in cidr else subnet or {}),
            )
        return self.cloud.admin.network.get_network(network.id)

    def rack(self, *cidrs, **fields):
        flat = {"provider_network_type": "flat", "provider_physical_network": layout.RACK_NETWORK}
        return self.network(*cidrs, **flat, **fields)

    def router(self, *networks):
        neutron = self.cloud.owner.network
        public = {"network_id": neutron.find_network("public").id}
        router = self.create("router", name=unique("router"), external_gateway_info=public)
        for subnet in (each for network in networks for each in network.subnet_ids):
            neutron.add_interface_to_router(router, subnet)
            self.make.cleanup.callback(neutron.remove_interface_from_router, router, subnet)

    def group(self, *rules, who="owner"):
        group = self.create("security_group", who, name=unique("group"))
        for rule in rules:
            self.allow(group, who=who, **rule)
        return group

    def open_group(self, who="owner"):
        return self.group({}, {"ether_type": "IPv6"}, who=who)

    def allow(self, group, port=None, who="owner", **fields):
        if port:
            fields |= {"protocol": "tcp", "port_range_min": port, "port_range_max": port}
        return getattr(self.cloud, who).network.create_security_group_rule(
            security_group_id=group.id, direction="ingress", **fields
        )

    def plugged(self, machine, network, group, *options, **fields):
        """A server of the fake compute node, whose port a test host has."""
        server = self.make.running(flavor="small", **on(network, group), **fields)
        port = self.port_of(server)
        self.cloud.run("plug", machine, port.id, *options)
        self.make.cleanup.callback(self.cloud.run, "unplug", machine, port.id)
        self.port_with(server, "ACTIVE")
        return server

    def host(self, zone, machine, attachment, network=None, group=None):
        if attachment == "bridge":
            return self.make.host(zone, machine)
        if attachment == "tunnel":
            return self.remote_host(zone, machine)
        is_trunk = attachment == "trunk"
        parent = self.plugged(machine, network, group, *["--vlans"] * is_trunk)
        roomy = {"reserved_memory_mb": 0, "reserved_disk_gb": 0, "disk_ratio": 9, "cpu_ratio": 30}
        wanted = "auto" if is_trunk else attachment
        host = self.make.host(
            zone, machine, parent_id=parent.id, wanted_attachment=wanted, memory_ratio=9, **roomy
        )
        assert self.cloud.host(host).attachment == attachment
        return host

    def tunnels(self):
        """Run the tunnel services, unless they run already."""
        if not Settings.load(self.cloud.lab).tunnels:
            self.make.cleanup.callback(self.cloud.run, "tunnels", "--off")
            self.cloud.run("tunnels")

    def remote_host(self, zone, machine, *line, **fields):
        """An external machine behind NAT, whose owner asks for no attachment."""
        self.tunnels()
        self.cloud.run("nat", machine, *line)
        self.make.cleanup.callback(self.cloud.run, "nat", machine, "--off")
        host = self.make.host(zone, machine, wanted_attachment="auto", **fields)
        assert self.cloud.host(host).attachment == "tunnel"
        return host

    def web(self, zone, network, group, **fields):
        server = self.make.running(zone, script=SERVE, **on(network, group), **fields)
        self.cloud.console_with(server, "serving")
        return server

    def port_of(self, server):
        (port,) = self.cloud.admin.network.ports(device_id=server.id)
        return port

    def port_with(self, server, status):
        until(lambda: self.port_of(server).status == status, 30)

    def fetch(self, source, target, port=80):
        """The name that answers. `source` is a container, a test host, or None for the lab."""
        target = f"[{target}]" if ":" in target else target
        script = (
            f"timeout 2 busybox wget -Y off -q -O - http://{target}:{port}/ 2>/dev/null || true"
        )
        if source is None:
            return self.cloud.run("exec", "--", "sh", "-c", script).strip()
        if isinstance(source, str):
            return self.cloud.on(source, "sh", "-c", script).strip()
        return self.cloud.inside(source, script).strip()

    def pings(self, server, target):
        ping = f"busybox ping -c 1 -W 1 {target}"
        until(lambda: "1 packets received" in self.cloud.inside(server, ping, ok=None), 30)

    def reaches(self, source, server, target=None, port=80):
        until(lambda: self.fetch(source, target or address(server), port) == server.name, 30)


def on(network, group):
    return {"networks": [{"uuid": network.id}], "security_groups": [{"name": group.id}]}


def address(server, version=4):
    every = (each for network in server.addresses.values() for each in network)
    return next(each["addr"] for each in every if each["version"] == version)
