"""A host that is a whole Debian 13 machine. The lab needs --machine, --volumes and --tunnels.

The tests share the machine, and run in their order. It joins twice: first with a trunk by the
command that a user is shown, and then with a tunnel and the agent of the last release.
"""

import contextlib
import re
import types

import pytest

import nova_nested
from nova_nested.client import bootstrap
from nova_nested.lab import agent_package, layout
from tests.functional import guests, harness, networks, volumes
from tests.functional.harness import until
from tests.functional.machine import HOME, ROOMY, SECONDS, Machine

pytestmark = pytest.mark.slow

# 128 MiB that are not zeros. The machine has that much room, and swap too.
GREEDY = """awk 'BEGIN { a = 1; for (i = 0; i < 27; i++) a = a a; print "fitted" }'"""
SPIN = "for each in 1 2 3; do while :; do :; done & done; echo spinning; wait"
FORK = """
    mkfifo /never
    sh -c 'while :; do read line </never & done' 2>&1 | head -n 1 &
    exec sleep 9999
"""
PANIC_ONCE = """
    [ ! -e /panicked ] || exec echo has come back
    touch /panicked; sync; ls -d /sys/bus/platform/drivers/pvpanic*/QEMU*; sleep 1
    echo 1 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger
"""
# A thread's namespace outlasts the thread by a moment. An open descriptor stretches that.
SLOW_TRIAL = """
from nova_nested.agent.container import probes
held, make = [], probes.ext4.make
probes.ext4.make = lambda *given: (held.append(open("/proc/thread-self/ns/mnt")), make(*given))
probes._mount_a_disk()
"""


def application(script):
    return "command:\n  - sh\n  - -c\n  - |\n" + re.sub(r"(?m)^", "    ", script.strip())


@pytest.fixture(scope="module")
def machine(cloud):
    return Machine(cloud)


@pytest.fixture(scope="module")
def pristine(machine):
    return machine.contents()


@pytest.fixture(scope="class")
def site(cloud, machine, pristine):
    """A zone, and a routed network. What is made with `make` lasts for the class."""
    with contextlib.ExitStack() as cleanup:
        nets = networks.Networks(make := harness.Maker(cloud, cleanup))
        nets.router(network := nets.network("10.1.0.0/24"))
        wired = networks.on(network, nets.group({"port": 80}))
        cleanup.callback(machine.leave)
        yield types.SimpleNamespace(make=make, nets=nets, zone=make.zone(), wired=wired)


def assert_nothing_is_left(cloud, machine, host, pristine):
    cloud.owner.nested_compute.reclaim_host(host)
    until(lambda: harness.is_gone(cloud.admin.nested_compute.get_host, host.id), SECONDS)
    until(lambda: "waiting to join" in machine.sh("nova-nested-agent status", ok=None), SECONDS)

    machine.sh("nova-nested-agent leave")

    with contextlib.suppress(AssertionError):
        until(lambda: machine.contents() == pristine)
    assert machine.contents() == pristine
    assert machine.sh("systemctl --failed --plain --no-legend") == ""


class TestJoinedByTheShownCommand:
    @pytest.fixture(scope="class")
    def host(self, cloud, machine, site):
        below = site.nets.network("10.2.0.0/24")
        parent = site.nets.plugged(layout.MACHINE, below, site.nets.open_group(), "--vlans")
        made = site.make.host(site.zone, parent_id=parent.id, wanted_attachment="auto", **ROOMY)
        site.shown = machine.sh(f"exec 2>&1; {bootstrap.command(made)}")
        cloud.host_with(made, "READY", seconds=SECONDS)
        return made

    @pytest.fixture
    def start(self, machine, make, site, host):
        return lambda **fields: machine.start(make, site.zone, **{"networks": "none", **fields})

    def test_it_can_do_everything_with_no_other_package(self, cloud, machine, site, host):
        assert re.search("Downloading.*Setting up squashfs-tools.*Joining", site.shown, re.DOTALL)
        assert machine.sh("find /usr/bin /usr/local/bin -name 'python*'") == ""
        assert machine.sh("stat -f -c %T /sys/fs/cgroup") == "cgroup2fs\n"
        assert machine.sh("cat /sys/module/apparmor/parameters/enabled") == "Y\n"
        checked = machine.sh("nova-nested-agent check").splitlines()
        assert {"container: ready", "vm: ready"} <= set(checked)
        assert [each for each in checked if not each.endswith(": ready")] == []
        assert cloud.host(host).agent_version == nova_nested.__version__

    def test_the_trial_of_a_disk_leaves_no_loop_device(self, machine, host):
        machine.sh(f"{HOME}/current/bin/python3 -", feed=SLOW_TRIAL)

        until(lambda: machine.sh("losetup --list") == "")

    def test_an_application_serves_over_a_vlan_from_a_volume(
        self, cloud, machine, vols, nets, site, host, start
    ):
        serve = "hostname >/w/index.html; sync /w/index.html; exec httpd -f -h /w"
        disks = [volumes.mapping(vols.new(mount="/w"))]

        server = start(config=application(serve), block_device_mapping=disks, **site.wired)

        machine.serves(server, nets.floating_ip(server))
        assert cloud.host(host).attachment == "trunk"
        assert "vlan protocol 802.1Q" in machine.sh("ip -details link show type vlan")
        assert re.search(r"/dev/loop\d+ /w ext4", cloud.exec(server, "cat /proc/mounts"))

    def test_a_container_gets_no_more_cpu_than_its_flavor_has(self, machine, start):
        server = start(config=application(SPIN))
        machine.says(server, "spinning")

        assert_throttled(machine, server, 100_000)

    def test_a_container_gets_no_more_tasks_than_its_flavor_has(self, machine, make, start):
        server = start(config=application(FORK), flavor=make.flavor(ram=768))

        machine.says(server, "can't fork")

        assert machine.cgroup(server, "pids.peak") == "2048"

    def test_an_application_that_outgrows_its_memory_is_killed_and_that_is_reported(
        self, cloud, make, site, host
    ):
        server = make.request_server(
            site.zone, networks="none", config=application(f"exec {GREEDY}")
        )

        cloud.settled(server, "SHUTOFF", SECONDS)

        assert cloud.console(server).endswith("status 137, out of memory.\n")
        assert "status 137, out of memory." in cloud.errors(server)

    def test_a_systemd_container_boots_and_its_root_cannot_lift_its_limits(
        self, cloud, machine, make, start
    ):
        server = start(image="debian", flavor=make.flavor(ram=96))
        state = "systemctl is-system-running"
        until(lambda: cloud.exec(server, state, ok=None) == "running\n", SECONDS)

        lift = "for each in memory.max memory.swap.max cpu.max pids.max; do echo max >$each; done"
        cloud.exec(server, f"cd /sys/fs/cgroup; set +e; {lift}", ok=None)

        assert cloud.exec(server, f"{GREEDY} || echo status $?").endswith("status 137\n")
        assert machine.cgroup(server, "memory.events")["oom_kill"] > 0
        assert machine.cgroup(server, "pids.max") == "2048"
        assert cloud.exec(server, "nproc; free -m").split()[:9:8] == ["1", "96"]
        cloud.exec(server, "systemd-run sh -c 'yes >/dev/null & yes >/dev/null & yes >/dev/null'")
        assert_throttled(machine, server, 100_000)

    def test_a_vm_runs_under_kvm_within_its_flavor_and_is_suspended_with_its_volume(
        self, cloud, machine, make, vols, nets, site, start
    ):
        script = f"""
            grep MemTotal /proc/meminfo; dmesg | grep -o 'Hypervisor detected.*'
            busybox --install -s /usr/local/bin; {networks.SERVE}
            mkfs.ext4 -q /dev/vdc; mkdir /data; mount /dev/vdc /data
            {volumes.WRITER.format(folder="/data")}
        """
        server = start(
            image="debian-vm",
            flavor=make.flavor({"quota:cpu_quota": "80000"}, ram=256, disk=2),
            script=script,
            block_device_mapping=[volumes.mapping(vols.new())],
            **site.wired,
        )

        log = machine.says(server, "wrote 1")
        assert "Hypervisor detected: KVM" in log
        assert 128 * 1024 < int(re.search(r"MemTotal: +(\d+)", log)[1]) <= 256 * 1024
        assert_throttled(machine, server, 80_000)
        machine.serves(server, nets.floating_ip(server))

        cloud.owner.compute.suspend_server(server)
        cloud.settled(server, "SUSPENDED", SECONDS)
        cloud.owner.compute.resume_server(server)
        cloud.settled(server, "ACTIVE", SECONDS)
        volumes.goes_on(cloud, server, SECONDS)
        assert cloud.console(server).count("is up on Linux") == 1

    def test_a_vm_with_a_tpm_starts(self, machine, make, start, tmp_path):
        flavor = make.flavor({"hw:tpm_version": "2.0", "hw:tpm_secret_security": "host"})

        server = start(image=make.image(guests.tiny_disk(tmp_path / "disk")), flavor=flavor)

        machine.says(server, "booted from the disk")
        assert machine.sh("pgrep -c swtpm") == "1\n"

    def test_a_vm_whose_kernel_panics_reboots_as_it_asks(self, machine, make, start):
        server = start(image="debian-vm", flavor=make.flavor(ram=256, disk=2), script=PANIC_ONCE)

        log = machine.says(server, "has come back")

        assert re.search("pvpanic-mmio/QEMU0001.*Kernel panic.*has come back", log, re.DOTALL)

    def test_nothing_is_left_once_it_is_reclaimed_and_has_left(
        self, cloud, machine, host, pristine
    ):
        assert_nothing_is_left(cloud, machine, host, pristine)


def assert_throttled(machine, server, quota):
    """The machine has two CPUs, so a busy server would take more than this share of one."""
    assert machine.cgroup(server, "cpu.max") == f"{quota} 100000"
    until(lambda: machine.cgroup(server, "cpu.stat")["nr_throttled"] > 20, SECONDS)


def break_agent(tree):
    """The agent can be asked its version, but ends whenever it is run."""
    command, crash = tree / "bin/nova-nested-agent", "echo This agent is broken; exit 1"
    command.write_text(command.read_text().replace("\n", f"\ncase $* in *run*) {crash}; esac\n", 1))


class TestUpgradedFromTheLastRelease:
    @pytest.fixture(scope="class")
    def host(self, cloud, machine, site, tmp_path_factory):
        site.nets.tunnels()
        machine.install_released_agent(tmp_path_factory.mktemp("release"))
        made = site.make.host(site.zone, wanted_attachment="tunnel", **ROOMY)
        machine.sh("nova-nested-agent join -", feed=made.join_token)
        assert cloud.host_with(made, "READY", seconds=SECONDS).agent_version == "0.1.0"
        site.make.cleanup.callback(agent_package.publish, cloud.lab)
        return made

    @pytest.fixture(scope="class")
    def writer(self, machine, site, host):
        """A container that writes to a volume and serves through a tunnel, until it is removed."""
        with contextlib.ExitStack() as cleanup:
            make = harness.Maker(machine.cloud, cleanup)
            disks = [volumes.mapping(volumes.Volumes(make).new(mount="/data"))]
            script = f"{networks.SERVE}\n{volumes.WRITER.format(folder='/data')}"
            server = machine.start(
                make, site.zone, script=script, block_device_mapping=disks, **site.wired
            )
            address = networks.Networks(make).floating_ip(server)

            def works():
                until(lambda: volumes.answers(machine.cloud, server), SECONDS)
                volumes.goes_on(machine.cloud, server, SECONDS)
                machine.serves(server, address)

            works()
            process = machine.process_of(server)
            yield types.SimpleNamespace(
                server=server, works=works, process=process, remove=cleanup.close
            )

    def assert_runs_on(self, machine, host, writer, version):
        def shown():
            seen = machine.cloud.host(host)
            return seen.status, seen.agent_version

        until(lambda: shown() == ("READY", version), SECONDS)
        writer.works()
        assert machine.sh(f"readlink -f {HOME}/current") == f"{HOME}/{version}\n"
        assert machine.process_of(writer.server) == writer.process

    def test_the_command_that_the_cloud_shows_upgrades_it_under_a_writer(
        self, cloud, machine, host, writer
    ):
        refusal = cloud.openstack("owner", "nested", "host", "upgrade", host.id, ok=False)

        machine.sh(re.search("this on the machine: (sh -c .*/agent)", refusal)[1])

        self.assert_runs_on(machine, host, writer, nova_nested.__version__)

    def test_an_upgrade_that_does_not_connect_is_rolled_back(self, cloud, machine, host, writer):
        agent_package.publish(cloud.lab, "99.0.0", break_agent)

        assert "99.0.0" in machine.sh("nova-nested-agent upgrade", ok=False)

        assert "This agent is broken" in machine.sh("journalctl -b -u nova-nested-agent")
        self.assert_runs_on(machine, host, writer, nova_nested.__version__)

    def test_the_cloud_upgrades_it_once_its_owner_allows_that(self, cloud, machine, host, writer):
        upgrade = ("owner", "nested", "host", "upgrade", host.id, "--wait")
        agent_package.publish(cloud.lab, "99.0.1")
        assert "does not let the cloud upgrade" in cloud.openstack(*upgrade, ok=False)
        machine.sh("nova-nested-agent upgrade --allow-cloud yes")
        until(lambda: cloud.host(host).allows_upgrades, SECONDS)

        cloud.openstack(*upgrade)

        self.assert_runs_on(machine, host, writer, "99.0.1")

    def test_a_reboot_costs_the_writer_no_error_and_no_record(self, cloud, machine, host, writer):
        server, confirmed = writer.server, volumes.written(cloud, writer.server)

        machine.reboot()

        until(lambda: (volumes.answers(cloud, server) or "").count("is up as PID") == 2, SECONDS)
        writer.works()
        assert "init: shutting down" in cloud.console(server)
        confirmed = max(confirmed, volumes.written(cloud, server))
        volumes.check_lines(cloud.exec(server, "cat /data/records"), confirmed)
        actions = {each.action for each in cloud.owner.compute.server_actions(server)}
        # On a busy machine the server is away for long enough that its streams show as stalled.
        assert actions - {"host-disconnected", "network-stalled", "volume-stalled"} == {"create"}

    def test_nothing_is_left_once_it_is_reclaimed_and_has_left(
        self, cloud, machine, host, writer, pristine
    ):
        writer.remove()

        assert_nothing_is_left(cloud, machine, host, pristine)
