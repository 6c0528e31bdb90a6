"""Hosts behind NAT, whose children's ports are on the operator's machines. It needs --nested.

test_attachments.py has what holds for every attachment.
"""

import contextlib
import re
import time

import pytest
import requests

from nova_nested.lab import layout, tunnels
from tests.functional import guests, harness, live, networks, proxies
from tests.functional.harness import until
from tests.functional.networks import address

pytestmark = pytest.mark.slow

SERVICES = {layout.FAKE_COMPUTE: "nested-tunnel-1", tunnels.SECOND_CHASSIS: "nested-tunnel-2"}
SERVE_IN_VM = f"busybox --install -s /usr/local/bin; {networks.SERVE}"


@pytest.fixture(scope="module")
def site(cloud):
    """A routed network with an ordinary server on host-4, and a group that opens port 80."""
    with contextlib.ExitStack() as cleanup:
        yield networks.Site(networks.Networks(harness.Maker(cloud, cleanup)))


@pytest.fixture
def zone(make):
    return make.zone()


def devices(cloud):
    listing = f"ip -br link; ovs-vsctl show; ip -n {tunnels.SECOND_CHASSIS} -br link"
    return re.findall(r"\bnt[tio]\w{12}", cloud.run("exec", "--", "sh", "-c", listing))


def relays_of(cloud, host):
    """The process IDs of the services' relays for a host, as the lab numbers them."""
    return cloud.run("exec", "--", "pgrep", "-f", f"[t]unnel.relay {host.id}", ok=None).split()


def relays_on(cloud, machine):
    return [each.split()[0] for each in cloud.host_contents(machine) if "tunnel_relay" in each]


@contextlib.contextmanager
def machine_lost(cloud, service, host, fault):
    """A service is killed or frozen together with its relay for the host."""
    own = [cloud.pid_of(service), *relays_of(cloud, host)]
    cloud.run("exec", "--", "kill", "-KILL" if fault == "killed" else "-STOP", *own)
    try:
        yield
    finally:
        if fault == "killed":
            cloud.run("start", service)
        else:
            cloud.run("exec", "--", "kill", "-CONT", *own)


@pytest.mark.in_ci
def test_a_host_behind_nat_gets_a_tunnel_to_a_network_that_it_is_not_wired_to(cloud, nets, zone):
    nets.remote_host(zone, "host-1")

    child = nets.web(zone, cloud.network, nets.group({"port": 80}))

    nets.reaches(None, child)
    assert nets.fetch(None, address(child), 81) == ""


@guests.both
def test_a_child_behind_nat_talks_tcp_and_has_a_floating_ip(cloud, make, nets, site, zone, kind):
    host = nets.remote_host(zone, "host-1")
    fetch = f"until wget -q -O - http://{address(site.ordinary)}/; do sleep 1; done"
    script = f"{SERVE_IN_VM if kind is guests.VM else networks.SERVE}; {fetch}"

    child = kind.start(make, zone, script, **site.fields)

    cloud.console_with(child, site.ordinary.name, 180)
    nets.reaches("host-4", child)
    assert nets.fetch("host-4", address(child), 81) == ""
    nets.reaches(None, child, nets.floating_ip(child))
    port, shown = nets.port_of(child), cloud.host(host)
    assert (port.binding_vif_type, port.status) == ("ovs", "ACTIVE")
    assert port.binding_host_id in SERVICES
    assert shown.networks is None
    assert "external machine, with no bridge" in shown.attachment_reason
    make.delete_server(child)
    assert devices(cloud) == []
    until(lambda: all("/images/" in each for each in cloud.host_contents("host-1")))


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_ports_move_to_another_service_when_theirs_is_lost(cloud, nets, site, zone, fault):
    host = nets.remote_host(zone, "host-1")
    children = [nets.web(zone, site.network, site.group) for _ in range(2)]
    (before,) = {nets.port_of(each).binding_host_id for each in children}

    with machine_lost(cloud, SERVICES[before], host, fault):
        for child in children:
            until(lambda c=child: nets.port_of(c).binding_host_id != before)
            nets.reaches("host-4", child)
        assert f"nova-nested-tunnel on {before} is down" in cloud.health()

    until(lambda: len(set(devices(cloud))) == 2 * len(children))
    nets.reaches("host-4", children[0])


def test_ports_leave_a_switch_that_has_died_and_go_back_to_it(cloud, nets, site, zone):
    switch = f"{tunnels.SECOND_CHASSIS}-switch"
    nets.remote_host(zone, "host-1")
    with nets.without_tunnel_service(1):
        child = nets.web(zone, site.network, site.group)
    nets.reaches("host-4", child)

    with cloud.stopped(switch):
        until(lambda: nets.port_of(child).binding_host_id == layout.FAKE_COMPUTE)
        nets.reaches("host-4", child)
        assert re.search(f"{switch} +stopped", cloud.run("status", ok=None))
        assert "has given up its ports. Open vSwitch passes no frames" in cloud.health()

    until(lambda: nets.port_of(child).binding_host_id == tunnels.SECOND_CHASSIS, 120)
    nets.reaches("host-4", child)


def test_traffic_goes_on_without_the_control_plane(cloud, nets, site, zone):
    host = nets.remote_host(zone, "host-1")
    child = nets.web(zone, site.network, site.group)
    nets.reaches("host-4", child)
    bound, on_host = nets.port_of(child).binding_host_id, relays_on(cloud, "host-1")

    with contextlib.ExitStack() as away:
        for each in ("nested-compute", "nested-controller", "nested-api", SERVICES[bound]):
            away.enter_context(cloud.stopped(each))
        away.enter_context(cloud.agent_down("host-1"))
        nets.reaches("host-4", child)
        cloud.run("restart", "--kill", "nested-gateway")
        nets.reaches("host-4", child)

    cloud.host_with(host, "READY", seconds=120)
    nets.reaches("host-4", child)
    assert (nets.port_of(child).binding_host_id, relays_on(cloud, "host-1")) == (bound, on_host)


def test_a_cut_off_host_shows_its_stall_and_loses_the_address_to_an_evacuation(
    cloud, make, nets, site, zone
):
    lan = nets.lan("host-1")
    host = nets.tunnelled_host(zone, "host-1")
    child = nets.web(zone, site.network, site.group)
    cloud.in_guest(child, "echo old >/w/index.html")
    make.host(zone, "host-2", wanted_attachment="tunnel")
    # Before the host that it ends up on is reclaimed.
    make.cleanup.callback(make.delete_server, child)
    old = f"nsenter --net --target $(cut -d ' ' -f 1 {harness.process_file(child)})"
    fetch = f"{old} timeout 2 busybox wget -Y off -q -O - http://{address(site.ordinary)}/"
    assert site.ordinary.name in cloud.on("host-1", "sh", "-c", fetch)

    with contextlib.ExitStack() as until_the_end:
        with lan.cut():
            cloud.host_with(host, reason="NetworkStalled")
            until(lambda: "network is stalled" in cloud.errors(child))
            # Or it would hear of the evacuation, and remove the old copy.
            until_the_end.enter_context(cloud.agent_down("host-1"))
            cloud.openstack("owner", "nested", "host", "evacuate", "--wait", host.name)
            nets.reaches("host-4", cloud.settled(child, "ACTIVE"))

        for _ in range(5):
            assert cloud.on("host-1", "sh", "-c", f"{fetch} 2>/dev/null; true") == ""
            assert nets.fetch("host-4", address(child)) == child.name

    until(lambda: not (cloud.state("host-1") / "servers" / child.id).exists())


@pytest.mark.parametrize("lost", ["line", "agent", "relay", "nested-gateway", "nested-compute"])
def test_traffic_comes_back_by_itself(cloud, nets, site, zone, lost):
    host = nets.remote_host(zone, "host-1")
    child = nets.web(zone, site.network, site.group)
    nets.reaches("host-4", child)

    if lost == "line":
        router = cloud.pid_of("nat-host-1")
        cloud.run("exec", "--", "kill", "-STOP", router)
        assert nets.fetch("host-4", address(child)) == ""
        cloud.host_with(host, "UNAVAILABLE", "NetworkStalled")
        cloud.run("exec", "--", "kill", "-CONT", router)
    elif lost == "agent":
        with cloud.agent_down("host-1"):
            assert nets.fetch("host-4", address(child)) == child.name
    elif lost == "relay":
        cloud.on("host-1", "kill", "-KILL", *relays_on(cloud, "host-1"))
    else:
        cloud.run("restart", "--kill", lost)

    cloud.host_with(host, "READY", seconds=120)
    nets.reaches("host-4", child)
    until(lambda: "NetworkStalled" not in str(cloud.host(host).conditions))


def test_a_service_that_restarts_alone_keeps_its_ports_and_says_how_it_is(cloud, nets, site, zone):
    def metric(name):
        text = requests.get(f"{monitor}/metrics", timeout=30).text
        return float(re.search(rf"(?m)^nested_tunnel_{name}\S* (\S+)$", text)[1])

    monitor = f"http://127.0.0.1:{layout.TUNNEL_MONITOR_PORT}"
    nets.remote_host(zone, "host-1")
    with nets.without_tunnel_service(2):
        child = nets.web(zone, site.network, site.group)

        with nets.without_tunnel_service(1):
            fault = nets.make.server(zone, **site.fields).fault["message"]
            # As a reboot does, which leaves the switch's own record of the port.
            cloud.run("exec", "--", "ip", "link", "delete", min(devices(cloud)))

        assert "No tunnel service is running" in fault
        nets.reaches("host-4", child)
        assert requests.get(f"{monitor}/healthcheck", timeout=30).ok
        until(lambda: (metric("ports"), metric("streams")) == (1, 1))
        until(lambda: "nested_tunnel_bytes_total{" in requests.get(f"{monitor}/metrics").text)
        until(lambda: metric("bytes_total") > 0)


def test_a_port_goes_to_a_service_that_is_on_its_network(cloud, make, nets, site, zone):
    """The second has no provider network."""
    nets.remote_host(zone, "host-1")
    with nets.without_tunnel_service(1):
        first = nets.web(zone, site.network, site.group)
        assert f"is on network {cloud.network.id}" in make.server(zone).fault["message"]

    second = nets.web(zone, cloud.network, site.group)

    assert [nets.port_of(each).binding_host_id for each in (second, first)] == list(SERVICES)
    nets.reaches(None, second)
    nets.reaches("host-4", first)


def test_a_wired_host_bridges_and_has_a_tunnel_for_other_networks(cloud, make, nets, site, zone):
    host = make.host(zone, "host-1", wanted_attachment="auto")
    both = {**site.fields, "networks": [{"uuid": cloud.network.id}, {"uuid": site.network.id}]}

    child = make.running(zone, script=networks.SERVE, **both)

    shown = cloud.host(host)
    assert shown.attachment == "bridge"
    assert "go through a tunnel" in shown.attachment_reason
    bound = {p.network_id: p.binding_host_id for p in cloud.admin.network.ports(device_id=child.id)}
    assert bound[cloud.network.id] == host.compute_host
    assert bound[site.network.id] in SERVICES
    nets.reaches(None, child, child.addresses["lab"][0]["addr"])
    nets.reaches("host-4", child, child.addresses[site.network.name][0]["addr"])


@pytest.mark.parametrize("attachment", ["tunnel", "trunk"])
def test_a_vm_that_reads_no_config_drive_gets_its_address_by_dhcp(
    cloud, make, nets, site, zone, attachment
):
    nets.host(zone, "host-1", attachment, site.network, site.anyone)

    vm = guests.VM.start(make, zone, f"{networks.ASK_DHCP}; {SERVE_IN_VM}", **site.fields)

    cloud.console_with(vm, f"leased {address(vm)}", 180)
    nets.reaches("host-4", vm)


def test_a_vms_outbound_quota_holds_in_a_tunnel(cloud, make, nets, zone):
    nets.remote_host(zone, "host-1")
    flavor = make.flavor({"quota:vif_outbound_average": "200"}, ram=256, disk=2)
    script = "head -c 2000000 /dev/zero | busybox nc -l -p 81"
    vm = guests.VM.start(make, zone, script, flavor=flavor, **live.reachable(make))

    with live.connect(vm, 81) as sender, sender.makefile("rb") as sent:
        began = time.monotonic()
        assert len(sent.read(2_000_000)) == 2_000_000

    # A slow machine can only make it take longer.
    assert time.monotonic() - began > 6


def test_a_tunnel_passes_an_http_proxy_on_a_slow_line(cloud, make, nets, site, zone):
    proxy, host = proxies.start(make), make.host(zone, wanted_attachment="tunnel")
    cloud.run("nat", "host-1", "--delay", 20, "--loss", 0.5)
    make.cleanup.callback(cloud.run, "nat", "host-1", "--off")
    make.adopt_host(host, "host-1")
    join = ("nova-nested-agent", "join", host.join_token)
    cloud.on("host-1", "env", f"https_proxy=http://{proxy.address}", *join)
    cloud.host_with(host, "READY")

    child = nets.web(zone, site.network, site.group)

    nets.reaches("host-4", child, address(child, 6))
    peers = cloud.on("host-1", "ss", "--no-header", "--tcp", "--numeric", "state", "established")
    assert [line.split()[-1] for line in peers.splitlines()] == [proxy.address] * 2


def test_a_container_keeps_its_port_through_moves(cloud, make, nets, site, zone):
    for machine in ("host-1", "host-2"):
        nets.remote_host(zone, machine)
    child = nets.web(zone, site.network, site.group)

    for end in (
        cloud.admin.compute.revert_server_resize,
        cloud.admin.compute.confirm_server_resize,
    ):
        cloud.admin.compute.migrate_server(child)
        cloud.settled(child, "VERIFY_RESIZE")
        nets.reaches("host-4", child)
        end(child)
        cloud.settled(child, "ACTIVE")
        nets.reaches("host-4", child)

    assert len(set(devices(cloud))) == 2


@pytest.mark.parametrize("ports", ["tunnel", "bridge and tunnel"])
def test_a_vm_moves_live_and_its_tap_stays(cloud, make, nets, site, zone, ports):
    fields, is_mixed = networks.on(site.network, site.anyone), ports != "tunnel"
    fields["networks"] += [{"uuid": cloud.network.id}] * is_mixed
    for machine in ("host-1", "host-2"):
        make.host(zone, machine) if is_mixed else nets.remote_host(zone, machine)
    vm = live.Witness(make, zone, peer="host-4", on=site.network, **fields)

    def bindings():
        ports = cloud.admin.network.ports(device_id=vm.server.id)
        lists = (cloud.admin.network.get(f"/ports/{p.id}/bindings").json() for p in ports)
        return {each["host"] for found in lists for each in found["bindings"]}

    (service,) = bindings() & SERVICES.keys()
    live.pretend_platform(cloud, vm.server, qemu=[99, 0, 0])
    assert live.outcome(cloud, vm.server, live.start(cloud, vm.server)) == "error"
    live.pretend_platform(cloud, vm.server, qemu=[4, 0, 0])
    before = live.start(cloud, vm.server)
    until(lambda: live.moves(cloud, vm.server)[-1]["status"] in ("preparing", "running"))
    # The move would wait for an agent that came straight back.
    with cloud.agent_down(next(m for m in ("host-1", "host-2") if m != vm.first_machine)):
        assert live.outcome(cloud, vm.server, before) == "failed"
    vm.check()

    for _ in range(2):
        until(
            lambda: all(
                h.status == "READY" for h in cloud.owner.nested_compute.hosts(zone_id=zone.id)
            )
        )
        live.migrate(cloud, vm.server)
        print("silent for", vm.check())
        own = [cloud.server(vm.server).compute_host] * is_mixed
        until(lambda o=own: bindings() == {service, *o})


@contextlib.contextmanager
def reconfigured(cloud, setting, *services):
    file = cloud.lab.etc / (
        "tunnel-1.conf" if "nested-tunnel-1" in services else "nova-nested.conf"
    )
    usual = file.read_text()
    try:
        file.write_text(f"{usual}[tunnel]\n{setting}\n")
        for each in services:
            cloud.run("restart", "--kill", each)
        yield
    finally:
        file.write_text(usual)
        for each in services:
            cloud.run("restart", "--kill", each)


def test_the_operator_limits_a_hosts_bandwidth(cloud, nets, site, zone):
    """A slow machine can only make these take longer."""
    nets.remote_host(zone, "host-1")
    with reconfigured(cloud, "host_mbps = 8", "nested-tunnel-1"):
        child = nets.web(zone, cloud.network, nets.open_group())
        cloud.in_guest(child, "head -c 4000000 /dev/zero >/w/big; nc -l -p 82 >/got 2>&1 &")

        began = time.monotonic()
        assert len(requests.get(f"http://{address(child)}/big", timeout=120).content) == 4_000_000
        assert time.monotonic() - began > 3
        with live.connect(child, 82) as sender:
            began = time.monotonic()
            sender.sendall(bytes(4_000_000))
            until(lambda: cloud.in_guest(child, "stat -c %s /got") == "4000000\n")
        assert time.monotonic() - began > 3


def test_the_operator_switches_tunnels_off(cloud, make, nets, site, zone):
    host = nets.remote_host(zone, "host-1")
    child = nets.web(zone, site.network, site.group)

    with reconfigured(cloud, "enabled = false", "nested-controller", "nested-compute"):
        until(lambda: "switched tunnels off" in cloud.host(host).attachment_reason)
        until(lambda: nets.fetch("host-4", address(child)) == "")
        cloud.host_with(host, "READY")
        assert cloud.host(host).attachment == "tunnel"
        until(lambda: cloud.zone_metadata(zone)[f"nested:reach:{host.id}"] == "")
        assert "reaches network" in make.server(zone, **site.fields).fault["message"]

    cloud.host_with(host, "READY")
    nets.reaches("host-4", child)
