"""Networks for tests, and ways to send real packets over them."""

import contextlib
import dataclasses
import sqlite3

from nova_nested.lab import lan, layout, tunnels
from nova_nested.lab.settings import Settings
from tests.functional.harness import Cloud, Maker, unique, until

# Serves the container's name on two ports.
SERVE = "mkdir -p /w; hostname >/w/index.html; httpd -p 80 -h /w; httpd -p 81 -h /w; echo serving"
# Throws away what the config drive has given.
ASK_DHCP = """ip address flush dev eth0
    echo '#!/bin/sh' >/lease
    echo '[ $1 != bound ] || { ip address add $ip/$mask dev eth0; echo leased $ip; }' >>/lease
    chmod +x /lease; busybox udhcpc -i eth0 -s /lease -f -q"""


@dataclasses.dataclass
class Lan:
    """Test hosts that share a LAN, a router and its line to the cloud."""

    cloud: Cloud
    machines: tuple[str, ...]

    def address(self, machine):
        return lan.place_of(self.cloud.lab, machine).address

    def bytes_on_line(self):
        return int(self.cloud.run("nat", self.machines[0], "--bytes"))

    @contextlib.contextmanager
    def cut(self, what="line"):
        """Without the line, or with "lan" without any path from one host to another."""
        self.cloud.run("nat", self.machines[0], "--cut", what)
        try:
            yield
        finally:
            self.cloud.run("nat", self.machines[0], "--restore")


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
                **({} if ":" in cidr else subnet or {}),
            )
            if Settings.load(self.cloud.lab).ovs:
                # The DHCP agent stops updating a network that gains a subnet while it sets it up.
                query = {
                    "network_id": network.id,
                    "device_owner": "network:dhcp",
                    "status": "ACTIVE",
                }
                until(lambda q=query: list(self.cloud.admin.network.ports(**q)))
        return self.cloud.admin.network.get_network(network.id)

    def rack(self, *cidrs, **fields):
        flat = {"provider_network_type": "flat", "provider_physical_network": layout.RACK_NETWORK}
        return self.network(*cidrs, **flat, **fields)

    def router(self, *networks):
        public = {"network_id": self.cloud.owner.network.find_network("public").id}
        router = self.create("router", name=unique("router"), external_gateway_info=public)
        self.join(router, *networks)
        return router

    def join(self, router, *networks):
        neutron = self.cloud.owner.network
        for subnet in (each for network in networks for each in network.subnet_ids):
            neutron.add_interface_to_router(router, subnet)
            self.make.cleanup.callback(neutron.remove_interface_from_router, router, subnet)

    def add_routes(self, machine, own, far):
        """From a test host with a port on one network, by way of its router to another."""
        near, beyond = (list(self.cloud.admin.network.subnets(network_id=n.id)) for n in (own, far))
        gateways = {each.ip_version: each.gateway_ip for each in near}
        for each in beyond:
            self.cloud.on(
                machine, "ip", "route", "add", each.cidr, "via", gateways[each.ip_version]
            )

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
        server = self.make.running(**{"flavor": "small", **on(network, group), **fields})
        port = self.port_of(server)
        self.cloud.run("plug", machine, port.id, *options)
        self.make.cleanup.callback(self.cloud.run, "unplug", machine, port.id)
        self.port_with(server, "ACTIVE")
        return server

    def host(self, zone, machine, attachment, network=None, group=None, **of_parent):
        if attachment == "bridge":
            return self.make.host(zone, machine)
        if attachment == "tunnel":
            return self.remote_host(zone, machine)
        is_trunk = attachment == "trunk"
        parent = self.plugged(machine, network, group, *["--vlans"] * is_trunk, **of_parent)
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

    @contextlib.contextmanager
    def without_tunnel_service(self, number):
        host = (layout.FAKE_COMPUTE, tunnels.SECOND_CHASSIS)[number - 1]
        with self.cloud.stopped(f"nested-tunnel-{number}"):
            query = "SELECT expires_at < datetime('now') FROM tunnel_services WHERE host = ?"
            file = self.cloud.lab.data / "nova-nested.sqlite"
            with contextlib.closing(sqlite3.connect(file, timeout=30)) as database:
                until(lambda: database.execute(query, [host]).fetchone()[0])
            yield

    def remote_host(self, zone, machine, *line, **fields):
        """An external machine behind NAT, whose owner asks for no attachment."""
        self.lan(machine, line=line)
        return self.tunnelled_host(zone, machine, **fields)

    def lan(self, *machines, line=()):
        """Put test hosts on one LAN behind NAT. `line` has options such as --delay."""
        self.cloud.run("nat", *machines, *line)
        self.make.cleanup.callback(self.cloud.run, "nat", *machines, "--off")
        return Lan(self.cloud, machines)

    def tunnelled_host(self, zone, machine, **fields):
        """Delegate a test host that is behind NAT already."""
        self.tunnels()
        host = self.make.host(zone, machine, wanted_attachment="auto", **fields)
        assert self.cloud.host(host).attachment == "tunnel"
        return host

    def web(self, zone, network, group, **fields):
        server = self.make.running(zone, script=SERVE, **on(network, group), **fields)
        self.cloud.console_with(server, "serving")
        return server

    def floating_ip(self, server):
        public = self.cloud.owner.network.find_network("public")
        made = self.create("ip", floating_network_id=public.id, port_id=self.port_of(server).id)
        return made.floating_ip_address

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


class Site:
    """With tunnel services: a routed network, and on host-4 an ordinary server that serves."""

    def __init__(self, nets):
        nets.tunnels()
        self.network = nets.network("10.1.0.0/24", "fd00:1::/64")
        nets.router(self.network)
        self.anyone = nets.open_group()
        self.group = nets.group({"port": 80}, {"port": 80, "ether_type": "IPv6"})
        self.fields = on(self.network, self.group)
        self.ordinary = nets.plugged("host-4", self.network, self.anyone)
        serve = f"""
            mkdir -p /run/tmp/w; echo {self.ordinary.name} >/run/tmp/w/index.html
            busybox httpd -f -p 80 -h /run/tmp/w >/dev/null 2>&1 </dev/null & echo $!
        """
        pid = nets.cloud.on("host-4", "sh", "-ec", serve).strip()
        nets.make.cleanup.callback(nets.cloud.on, "host-4", "kill", pid)


def on(network, group):
    return {"networks": [{"uuid": network.id}], "security_groups": [{"name": group.id}]}


def address(server, version=4, on=None):
    found = [server.addresses[on.name]] if on else server.addresses.values()
    every = (each for network in found for each in network)
    return next(each["addr"] for each in every if each["version"] == version)
