"""Moving VMs while they run. The lab needs --nested and --volumes."""

import contextlib
import types

import pytest
from openstack import exceptions

from nova_nested.lab import settings
from tests.functional import guests, harness, live, networks, stepping, volumes
from tests.functional.harness import until

pytestmark = pytest.mark.slow

MACHINES = ("host-1", "host-2")
# For a guest that does not hear the request to shut down.
AT_ONCE = {"os_shutdown_timeout": "0"}


@pytest.fixture
def pair(make):
    zone = make.zone()
    return zone, [make.host(zone, each) for each in MACHINES]


def act(cloud, server, method, suffix="", body=None):
    path = f"/servers/{server.id}/migrations/{live.moves(cloud, server)[-1]['id']}{suffix}"
    return cloud.admin.compute.request(path, method, json=body, microversion="2.65", raise_exc=True)


def slow_down(cloud, make, rate):
    for machine in MACHINES:
        htb = "root handle 1: htb default 1; tc class add dev eth0 parent 1: classid 1:1 htb rate"
        cloud.on(machine, "sh", "-ec", f"tc qdisc add dev eth0 {htb} {rate}")
        make.cleanup.callback(cloud.on, machine, "tc", "qdisc", "del", "dev", "eth0", "root")


def assert_tidy(cloud, server, hosts):
    server = cloud.server(server)
    for host in hosts:
        path, is_its = (
            f"/resource_providers/{host.id}/allocations",
            host.compute_host == server.compute_host,
        )
        until(lambda p=path, i=is_its: list(cloud.placement(p)["allocations"]) == [server.id] * i)
    (port,) = cloud.admin.network.ports(device_id=server.id)
    bound = cloud.admin.network.get(f"/ports/{port.id}/bindings").json()["bindings"]
    assert {each["host"] for each in bound} - {""} <= {server.compute_host}
    until(lambda: cloud.admin.network.get_port(port.id).status == "ACTIVE")


@pytest.mark.in_ci("there")
@pytest.mark.parametrize("moves", [1, 2], ids=["there", "there and back"])
def test_a_vm_moves_with_its_disks_its_volume_and_its_connection(cloud, make, vols, pair, moves):
    (zone, hosts), volume = pair, vols.new()
    disks = {"size": {"ephemeral": 1}, "block_device_mapping": [volumes.mapping(volume)]}
    vm = live.Witness(make, zone, "/dev/vdc /dev/vdd", **disks)

    for _ in range(moves):
        live.migrate(cloud, vm.server)
        vm.check()

    assert_tidy(cloud, vm.server, hosts)
    assert len(vols.wait(volume, "in-use").attachments) == len(vols.exports(volume)) == 1
    if moves > 1:
        cloud.owner.compute.reboot_server(vm.server, "HARD")
        cloud.console_with(vm.server, "is up on Linux", 180)


def test_a_vm_that_boots_from_a_volume_moves_while_paused(cloud, make, vols, pair):
    root = volumes.mapping(vols.new(image="debian-vm", size=2), boot=True)
    flavor = make.flavor(ram=256, disk=2)
    server = make.running(
        pair[0], image=None, flavor=flavor, script=guests.TICK, block_device_mapping=[root]
    )
    cloud.console_with(server, "tick 2", 180)
    cloud.owner.compute.pause_server(server)
    cloud.settled(server, "PAUSED")

    live.migrate(cloud, server)

    assert (cloud.server(server).status, cloud.console(server)) == ("PAUSED", "")
    cloud.owner.compute.unpause_server(server)
    assert "is up" not in cloud.console_with(server, "tick")


def test_a_routed_vm_moves_and_only_its_new_parent_keeps_its_address(cloud, make, nets):
    network, anyone, zone = nets.network("10.1.0.0/24"), nets.open_group(), make.zone()
    hosts = [nets.host(zone, each, "address-pair", network, anyone) for each in MACHINES]
    nets.plugged("host-4", network, anyone)
    vm = live.Witness(make, zone, peer="host-4", **networks.on(network, anyone))

    # Often, since OVN wipes the port's bindings at moments of its own.
    for _ in range(5):
        live.migrate(cloud, vm.server)
        print("silent for", vm.check())
        for host in hosts:
            (port,) = cloud.admin.network.ports(device_id=host.parent_id)
            is_its = host.compute_host == cloud.server(vm.server).compute_host
            assert len(port.allowed_address_pairs) == is_its

    assert_tidy(cloud, vm.server, hosts)


def test_a_trunk_rules_it_out_and_a_drain_says_so_and_moves_the_vm_cold(
    cloud, make, nets, tmp_path
):
    below, anyone, zone = nets.network("10.2.0.0/24"), nets.open_group(), make.zone()
    hosts = [nets.host(zone, each, "trunk", below, anyone) for each in MACHINES]
    image, network = (
        make.image(guests.tiny_disk(tmp_path / "disk"), **AT_ONCE),
        nets.network("10.1.0.0/24"),
    )
    server = make.running(zone, image=image, **networks.on(network, anyone))
    source, other = sorted(hosts, key=lambda each: each.compute_host != server.compute_host)

    # What Nova's conductor does before every live migration.
    second = {"binding": {"host": other.compute_host}}
    path = f"/ports/{nets.port_of(server).id}/bindings"
    password = settings.passwords(cloud.lab)["service"]
    nova = cloud.admin.connect_as(username="service", project_name="service", password=password)
    assert "only valid on compute" in nova.network.post(path, json=second).text
    assert live.outcome(cloud, server, live.start(cloud, server)) == "error"
    assert "cannot bind a trunk's subport to two hosts" in cloud.errors(server)

    assert "trunk" in cloud.openstack("owner", "nested", "host", "drain", "--dry-run", source.id)
    cloud.owner.nested_compute.drain_host(source)
    until(lambda: cloud.moves(server)[0] == "confirmed", 300)


def test_a_drain_moves_a_vm_live_and_names_the_container_that_it_stops(cloud, make):
    zone = make.zone()
    source = make.host(zone, "host-1")
    vm, container = live.Witness(make, zone), make.running(zone)
    make.host(zone, "host-2")
    for each in (vm.server, container):
        make.cleanup.callback(make.delete_server, each)
    with pytest.raises(exceptions.ConflictException, match="A container cannot"):
        cloud.admin.compute.live_migrate_server(container)

    said = cloud.openstack("owner", "nested", "host", "drain", "--wait", source.id, ok=None)

    assert container.id in said
    assert vm.server.id not in said
    assert (cloud.moves(vm.server), cloud.moves(container)) == (["completed"], ["confirmed"])
    vm.check()


def test_a_slow_one_shows_progress_and_can_be_aborted_or_forced(cloud, make, pair):
    zone, hosts = pair
    vm = live.Witness(make, zone)
    server = vm.server
    slow_down(cloud, make, "60mbit")

    def start_and_wait_for(field):
        before = live.start(cloud, server)
        until(lambda: [m["status"] for m in live.moves(cloud, server)[before:]] == ["running"], 180)
        until(lambda: act(cloud, server, "GET").json()["migration"][field], 180)
        return before

    before = start_and_wait_for("disk_processed_bytes")
    act(cloud, server, "DELETE")
    assert live.outcome(cloud, server, before) == "cancelled"
    vm.check()
    assert_tidy(cloud, server, hosts)

    before = start_and_wait_for("memory_processed_bytes")
    assert 0 < cloud.server(server).progress < 100
    act(cloud, server, "POST", "/action", {"force_complete": None})
    assert live.outcome(cloud, server, before) == "completed"
    assert vm.check() > 2, "the guest was never paused"


def test_what_a_guest_writes_while_its_memory_is_sent_arrives(cloud, make, pair, tmp_path):
    image = make.image(guests.tiny_disk(tmp_path / "disk", program=guests.COUNTING))
    server = make.running(pair[0], image=image)
    cloud.console_with(server, "..")
    # So that the guest's pages take several rounds, and no buffer swallows them at once.
    slow_down(cloud, make, "10mbit")
    for machine in MACHINES:
        setting = "net.ipv4.tcp_wmem"
        usual = cloud.on(machine, "sysctl", "-n", setting).strip()
        cloud.on(machine, "sysctl", f"{setting}=4096 16384 32768")
        make.cleanup.callback(cloud.on, machine, "sysctl", f"{setting}={usual}")
    before = live.start(cloud, server)

    def is_over():
        path = f"/servers/{server.id}/migrations"
        for each in cloud.admin.compute.get(path, microversion="2.65").json()["migrations"]:
            if (each["memory_processed_bytes"] or 0) > 20e6:
                # The guest writes faster than the link carries. A refusal means that it is over.
                action, force = f"{path}/{each['id']}/action", {"force_complete": None}
                cloud.admin.compute.post(action, json=force, microversion="2.65")
        return any(each["status"] in live.OVER for each in live.moves(cloud, server))

    until(is_over, 300)

    assert live.outcome(cloud, server, before) == "completed"
    until(lambda: "x" in (said := cloud.console(server)) or "..." in said)
    assert "x" not in cloud.console(server)


@pytest.mark.parametrize(
    ("field", "value", "says"),
    [
        ("qemu", [99, 0, 0], "older than the VM's 99.0"),
        ("machine", "pc-i440fx-99.0", "lacks the machine type"),
        ("cpu", "Icelake-Server", "cannot run the VM's CPU"),
        ("kvm", True, "one has KVM"),
    ],
    ids=["qemu", "machine", "cpu", "kvm"],
)
def test_an_incompatible_destination_is_refused_beforehand(
    cloud, make, pair, tmp_path, field, value, says
):
    server = make.running(pair[0], image=make.image(guests.tiny_disk(tmp_path / "disk")))
    live.pretend_platform(cloud, server, **{field: value})
    exports = cloud.calls_to_hosts("BeginExport")

    assert live.outcome(cloud, server, live.start(cloud, server)) == "error"

    assert says in cloud.errors(server)
    assert cloud.calls_to_hosts("BeginExport") == exports
    assert cloud.server(server).status == "ACTIVE"


def test_a_drain_stops_a_vm_that_no_host_takes_live(cloud, make, pair, tmp_path):
    zone, hosts = pair
    server = make.running(zone, image=make.image(guests.tiny_disk(tmp_path / "disk"), **AT_ONCE))
    live.pretend_platform(cloud, server, cpu="Icelake-Server")
    (source,) = (each for each in hosts if each.compute_host == server.compute_host)

    cloud.owner.nested_compute.drain_host(source)

    until(lambda: cloud.moves(server) == ["confirmed", "error", "error"], 400)


@pytest.fixture(scope="module")
def site(cloud, tmp_path_factory):
    """One VM goes through every fault. It takes the hosts, so its tests come last."""
    worker = stepping.Worker(cloud, tmp_path_factory.mktemp("steps"))
    with cloud.stopped("nested-compute"), contextlib.ExitStack() as cleanup:
        worker.start()
        cleanup.callback(worker.stop)
        make = harness.Maker(cloud, cleanup)
        vols, zone = volumes.Volumes(make), make.zone()
        hosts, volume = [make.host(zone, each) for each in MACHINES], vols.new()
        vm = live.Witness(make, zone, "/dev/vdc", block_device_mapping=[volumes.mapping(volume)])
        yield types.SimpleNamespace(**locals())


@pytest.mark.parametrize("step", stepping.STEPS)
@pytest.mark.parametrize("victim", ["source", "destination", "gateway", "worker"])
def test_one_copy_runs_on_with_its_data_whatever_dies_at_any_step(cloud, site, victim, step):
    server, source = site.vm.server, cloud.machine_of(site.vm.server)

    with site.worker.before(step, lambda: live.start(cloud, server)) as before:
        if victim == "worker":
            site.worker.kill()
            site.worker.start()
        elif victim == "gateway":
            # That cuts every stream, and both links.
            cloud.run("restart", "--kill", "nested-gateway")
        else:
            (other,) = set(MACHINES) - {source}
            cloud.kill_agent(source if victim == "source" else other)

    status = live.outcome(cloud, server, before, 400)
    for machine, host in zip(MACHINES, site.hosts, strict=True):
        until(lambda m=machine: cloud.agent_status(m)["agent"] == "connected", 180)
        cloud.host_with(host, "READY", seconds=180)
    print(victim, step, status, site.vm.check())
    assert status in ("completed", "failed")
    assert (cloud.machine_of(server) != source) == (status == "completed")
    if stepping.STEPS.index(step) >= stepping.STEPS.index("RunVm"):
        assert status == "completed"
    assert cloud.server(server).status == "ACTIVE"
    assert_tidy(cloud, server, site.hosts)
    until(lambda: len(site.vols.wait(site.volume, "in-use").attachments) == 1)
    until(lambda: len(site.vols.exports(site.volume)) == 1)
