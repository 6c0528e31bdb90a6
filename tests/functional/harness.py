"""A running lab, and things made in it that clean up after themselves."""

import base64
import contextlib
import dataclasses
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import time
import uuid
from pathlib import Path

import amqp
import openstack.exceptions
import requests

from nova_nested.lab import cgroups, layout, machines, namespaces, seed, settings
from nova_nested.protocol import exec_frames
from nova_nested.protocol.exec_frames import Kind

HERE = Path(__file__).parent
IS_NOVA_33 = importlib.metadata.version("nova").startswith("33.")


def until(check, seconds=60):
    """Return the first true result. The limit only keeps a broken run from hanging."""
    started = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - started
        assert waited < seconds, f"still {result!r} after {seconds} s"
        # Polling competes with the cloud for the machine.
        time.sleep(min(0.3 + waited / 10, 1))
    return result


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:6]}"


def lab_command(folder, *words):
    environment = {**os.environ, layout.FOLDER_VARIABLE: str(folder)}
    return {"args": [layout.PROGRAMS / "nova-nested-lab", *map(str, words)], "env": environment}


def footprint(folder):
    """What the lab in this folder must not leave on the machine. Another may run beside it."""
    ours = cgroups.Cgroup.of(layout.Lab(Path(folder).resolve())).folders[0].name
    found, has_company = set(), False
    for parent, names, _ in os.walk("/sys/fs/cgroup"):
        theirs = {each for each in names if each.startswith("nova-nested-lab-") and each != ours}
        has_company |= bool(theirs)
        names[:] = set(names) - theirs
        found |= {f"{parent}/{each}" for each in names if each.startswith("nova-nested")}
    # Nothing says whose a loop device is.
    loops = () if has_company else Path("/sys/block").glob("loop*/loop")
    found |= set(map(str, (*loops, *Path("/sys/class/net").iterdir())))
    return found | set(Path("/proc/self/mountinfo").read_text().splitlines())


def processes_of(folder):
    """By what every process of a lab inherits, not by the cgroup that `down` itself goes by."""
    found = []
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if f"XDG_CACHE_HOME={folder}/".encode() in environ.read_bytes():
                found.append(environ.parent.name)
    return found


def process_file(server):
    return f"/run/nova-nested-agent/servers/{server.id}/process"


class Cloud:
    def __init__(self, lab, outer_network=None):
        self.lab = lab
        # The namespace that the tests started in, for fetching packages.
        self.outer_network = outer_network
        self.connect()
        # By machine, where another release's agent runs.
        self.agent_commands = {}
        self._on_own_disks = set()
        self.network = self.admin.network.find_network("lab")

    def connect(self):
        """A connection remembers which microversions each API had when it first asked."""
        self.owner, self.other, self.admin = (seed.connect(self.lab, w) for w in layout.PROJECTS)

    def run(self, *words, ok=True, feed=""):
        """`ok` is whether the command must succeed or must fail. None allows either."""
        done = subprocess.run(
            **lab_command(self.lab.folder, *words), input=feed, capture_output=True, text=True
        )
        output = done.stdout + done.stderr
        assert ok is None or (done.returncode == 0) == ok, output
        return done.stdout if ok else output

    def openstack(self, who, *words, ok=True):
        return self.run("exec", "--as", who, "--", "openstack", *words, ok=ok)

    def on(self, machine, *words, **options):
        return self.run("on", machine, "--", *words, **options)

    def inside(self, server, script, **options):
        """Run a script in a container's network, with the programs of its host."""
        machine = self.machine_of(server)
        enter = f'nsenter --net --target $(cut -d " " -f 1 {process_file(server)}) sh -ec "$0"'
        return self.on(machine, "sh", "-c", enter, script, **options)

    def pid_of(self, service):
        """As the lab numbers its processes."""
        return (self.lab.pids / service).read_text().split()[0]

    def machine_of(self, server):
        machines = (each.name for each in (self.lab.run / "hosts").iterdir())
        (found,) = (m for m in machines if (self.state(m) / "servers" / server.id).exists())
        return found

    def state(self, machine):
        """The agent's folder."""
        if machine not in self._on_own_disks:
            return self.lab.machine(machine) / "state"
        lab = f"/proc/{namespaces.holder(self.lab).pid}/root"
        return Path(f"{lab}/proc/{self.pid_of(machine)}/root/run/host/state")

    @contextlib.contextmanager
    def own_disk(self, machine, size):
        """Give a test host that has not joined a filesystem that a test may fill."""
        make = f"truncate -s {size} disk; mkfs.ext4 -q -m 0 disk; mount -o loop,discard disk state"
        with self.agent_down(machine):
            self.on(machine, "sh", "-ec", f"cd /run/host; {make}; rm disk")
        self._on_own_disks.add(machine)
        try:
            yield
        finally:
            self._on_own_disks.remove(machine)
            with self.agent_down(machine):
                self.on(machine, "umount", "--lazy", "/run/host/state")

    @contextlib.contextmanager
    def filled(self, machine, leaving_mb):
        assert machine in self._on_own_disks
        file = self.state(machine) / "filler"
        with file.open("wb") as filler:
            # It takes a few rounds, as the filesystem gives up what it held back.
            while (spare := shutil.disk_usage(file).free - leaving_mb * 2**20) >= 4096:
                with contextlib.suppress(OSError):
                    os.posix_fallocate(filler.fileno(), file.stat().st_size, max(spare // 2, 4096))
        try:
            yield
        finally:
            file.unlink()

    def in_guest(self, server, script, **options):
        """Run a script as the root of a container."""
        enter = f'nsenter --all --target $(cut -d " " -f 1 {process_file(server)}) sh -ec "$0"'
        return self.on(self.machine_of(server), "sh", "-c", enter, script, **options)

    def exec(self, server, script, ok=True, who="owner", **start):
        """Run a script in a container as its user would. Return all that it printed."""
        printed, status = b"", None
        with getattr(self, who).nested_compute.open_exec(server) as stream:
            channel, command = exec_frames.Channel(stream), ["sh", "-ec", script]
            channel.send(Kind.START, json.dumps({"command": command, **start}).encode())
            channel.send(Kind.STDIN)
            for kind, data in channel:
                printed += b"" if kind == Kind.EXIT else data
                if kind in (Kind.EXIT, Kind.FAILURE):
                    status = data
                    break
        assert ok is None or (status == b"\0") == ok, printed.decode()
        return printed.decode()

    def calls_to_hosts(self, kind):
        port = layout.MONITOR_PORTS["compute"]
        metrics = requests.get(f"http://127.0.0.1:{port}/metrics", timeout=30).text
        counts = re.findall(rf'nested_compute_calls_total{{request="{kind}"}} (\d+)', metrics)
        return sum(map(int, counts))

    def health(self):
        status = ("nova-nested-status", "--config-file", self.lab.etc / "nova-nested.conf")
        return self.run("exec", "--", *status, "health", "check", "--json", ok=None)

    def errors(self, server, who="owner"):
        """What its owner reads in its failed events."""
        compute = getattr(self, who).compute
        path = f"/servers/{server.id}/os-instance-actions"
        actions = (f"{path}/{each.request_id}" for each in compute.server_actions(server))
        shown = (
            compute.get(each, microversion="2.84").json()["instanceAction"] for each in actions
        )
        return "\n".join(e.get("details", "") for each in shown for e in each["events"])

    def agent(self, machine, *words, **options):
        command = self.agent_commands.get(machine, ["nova-nested-agent"])
        return self.on(machine, *command, *words, **options)

    def agent_status(self, machine):
        lines = self.agent(machine, "status", ok=None).splitlines()
        return dict(line.split(": ", 1) for line in lines)

    def kill_agent(self, machine):
        if (pid := self.agent_status(machine)["pid"]) != "none":
            self.on(machine, "kill", "-KILL", pid)

    @contextlib.contextmanager
    def agent_down(self, machine):
        flag = self.lab.machine(machine) / "no-agent"
        flag.touch()
        try:
            self.kill_agent(machine)
            yield
        finally:
            flag.unlink()

    @contextlib.contextmanager
    def agent_paused(self, machine):
        pid = self.agent_status(machine)["pid"]
        self.on(machine, "kill", "-STOP", pid)
        try:
            yield
        finally:
            self.on(machine, "kill", "-CONT", pid)

    @contextlib.contextmanager
    def stopped(self, name):
        self.run("stop", name, "--kill")
        try:
            yield
        finally:
            self.run("start", name)

    @contextlib.contextmanager
    def hanging(self, name):
        """The service takes connections, and answers none."""
        group = f"-{self.pid_of(name)}"
        self.run("exec", "--", "kill", "-STOP", "--", group)
        try:
            yield
        finally:
            self.run("exec", "--", "kill", "-CONT", "--", group)

    @contextlib.contextmanager
    def replaced(self, name, command, ready):
        """Run another command in place of one of the lab's services."""
        with self.stopped(name), self.running(name, command, ready) as log:
            yield log

    @contextlib.contextmanager
    def running(self, name, command, ready):
        log = self.lab.log(unique(name))
        with log.open("w") as output:
            process = subprocess.Popen(
                **lab_command(self.lab.folder, "exec", "--", *command), stdout=output, stderr=output
            )
            try:
                until(lambda: ready in log.read_text() or process.poll() is not None)
                assert process.poll() is None, log.read_text()
                yield log
            finally:
                process.terminate()
                process.wait()

    @contextlib.contextmanager
    def broker(self):
        password = settings.passwords(self.lab)["broker"]
        with amqp.Connection(f"127.0.0.1:{layout.BROKER_PORT}", "lab", password) as connection:
            yield connection.channel()

    def notifications(self):
        """All that were sent since this was last called."""
        with self.broker() as channel:
            waiting = iter(lambda: channel.basic_get("nested.info", no_ack=True), None)
            return [json.loads(json.loads(each.body)["oslo.message"]) for each in waiting]

    def listeners(self, host):
        """How many workers take a host's messages. None if it has no queue."""
        with self.broker() as channel, contextlib.suppress(amqp.NotFound):
            return channel.queue_declare(f"compute.nested-{host.id}", passive=True).consumer_count

    def host_contents(self, machine):
        """What servers could leave on a test host."""
        script = (
            "find /run/host/state -type f ! -name identity.json; ls /run/host/state/servers; "
            "ls /sys/class/net | grep '^n[dnv]'; nft list ruleset | grep 'chain nn'; "
            "for v in -4 -6; do ip $v rule | grep ^1000; ip $v neighbour show proxy; done; "
            "find /sys/fs/cgroup -name 'nova-nested-*'; "
            "grep nova-nested-agent/stage /proc/mounts; "
            "pgrep -a -f 'console_[k]eeper|exit_[m]onitor|sync_[s]erver|"
            "qemu-[s]|nbd[f]use|peering_[m]ain|[._][r]elay$'"
        )
        return self.on(machine, "sh", "-c", f"{script}; true").splitlines()

    def contents(self):
        """What zones and hosts could leave in Nova and Placement."""
        compute, ours = self.admin.compute, self.admin.nested_compute
        until(lambda: not list(ours.hosts(all_projects=True, status="RECLAIMING")))
        until(lambda: not list(ours.zones(all_projects=True, status="DELETING")))
        return {
            "aggregates": sorted(each.name for each in compute.aggregates()),
            "services": sorted(each.host for each in compute.services()),
            "hypervisors": sorted(each.name for each in compute.hypervisors()),
            "zones": sorted(each.name for each in compute.availability_zones()),
            "providers": sorted(each.name for each in self.admin.placement.resource_providers()),
        }

    def zone_metadata(self, zone):
        """The items of both of its aggregates."""
        found = until(lambda: [e for e in self.admin.compute.aggregates() if zone.id in e.name])
        return {key: value for each in found for key, value in each.metadata.items()}

    def placement(self, path):
        return self.admin.placement.get(path, microversion="1.39", raise_exc=True).json()

    def server(self, server):
        """As an admin sees it."""
        return self.admin.compute.get_server(server.id)

    def settled(self, server, status=None, seconds=120):
        def look():
            seen = self.server(server)
            at_rest = seen.status != "BUILD" and not seen.task_state
            return seen if at_rest and status in (None, seen.status) else None

        return until(look, seconds)

    def moves(self, server):
        return [each.status for each in self.admin.compute.migrations(server_id=server.id)]

    def console(self, server):
        return self.admin.compute.get_server_console_output(server.id)["output"].replace("\r", "")

    def console_on_host(self, machine, server):
        """Without asking the agent."""
        return (self.state(machine) / "servers" / server.id / "console.log").read_text()

    def console_with(self, server, text, seconds=60):
        with contextlib.suppress(AssertionError):
            until(lambda: text in self.console(server), seconds)
        log = self.console(server)
        assert text in log, log
        return log

    def host(self, host):
        return self.admin.nested_compute.get_host(host.id)

    def host_with(self, host, status=None, reason=None, seconds=60):
        def look():
            seen = self.host(host)
            reasons = [None, *(each["reason"] for each in seen.conditions)]
            return seen if status in (None, seen.status) and reason in reasons else None

        return until(look, seconds)


@dataclasses.dataclass
class Maker:
    cloud: Cloud
    cleanup: contextlib.ExitStack
    # A port is the dearest part of a server.
    with_ports: bool = True

    def zone(self, who="owner", **fields):
        client = getattr(self.cloud, who).nested_compute
        zone = client.create_zone(**{"name": unique("zone")} | fields)
        self.cleanup.callback(start_removing, client.delete_zone, zone.id)
        return zone

    def host(self, zone, machine=None, who="owner", **fields):
        """Delegate a host. With a machine, also join it and wait until it is READY."""
        client = getattr(self.cloud, who).nested_compute
        # A test host that plays a parent lacks that parent's port, unless it is plugged in.
        usual = {"name": unique("host"), "wanted_attachment": "bridge"}
        host = client.delegate_host(zone_id=zone.id, **usual | fields)
        self.adopt_host(host, machine)
        if machine:
            self.cloud.agent(machine, "join", host.join_token)
            self.cloud.host_with(host, "READY")
        return host

    def member(self, zone, who="other", **share):
        project = getattr(self.cloud, who).current_project_id
        self.cloud.admin.nested_compute.invite_member(zone, project, **share)
        getattr(self.cloud, who).nested_compute.update_member(zone, project, status="accepted")
        until(lambda: f"nested:member:{project}" in self.cloud.zone_metadata(zone))

    def adopt_host(self, host, machine=None):
        client = self.cloud.admin.nested_compute
        if machine:
            self.cleanup.callback(self._reset, machine)
        self.cleanup.callback(start_removing, client.reclaim_host, host.id)

    def server(self, *arguments, **fields):
        """Return it once it is built, or has failed to be."""
        return self.cloud.settled(self.request_server(*arguments, **fields))

    def request_server(
        self,
        zone=None,
        who="owner",
        image="busybox",
        flavor="tiny",
        script=None,
        config=None,
        **fields,
    ):
        connection = getattr(self.cloud, who)
        if zone:
            fields["availability_zone"] = getattr(zone, "availability_zone", zone)
        if script or config:
            text = f"#!/bin/sh\n{script}\n" if script else f"#container-config\n{config}\n"
            fields["user_data"] = base64.b64encode(text.encode()).decode()
        networks = [{"uuid": self.cloud.network.id}] if self.with_ports else "none"
        image_id = connection.image.find_image(image).id if image else ""
        if image and "block_device_mapping" in fields:
            root = {"source_type": "image", "destination_type": "local", "uuid": image_id}
            fields["block_device_mapping"].insert(0, {**root, "boot_index": 0})
        server = connection.compute.create_server(
            image_id=image_id,
            flavor_id=connection.compute.find_flavor(flavor).id,
            **{"name": unique("server"), "networks": networks, **fields},
        )
        self.cleanup.callback(self.delete_server, server)
        return server

    def running(self, *arguments, **fields):
        server = self.server(*arguments, **fields)
        assert server.status == "ACTIVE", server.fault
        return server

    def delete_server(self, server):
        compute = self.cloud.admin.compute
        start_removing(compute.delete_server, server.id)
        until(lambda: is_gone(compute.get_server, server.id), 120)

    def image(self, file, disk_format="raw", **properties):
        name = unique("image")
        image_id = seed.upload(self.cloud.admin, name, file, disk_format, **properties)
        self.cleanup.callback(self.cloud.admin.image.delete_image, image_id)
        return name

    def flavor(self, extra_specs=None, **size):
        compute = self.cloud.admin.compute
        flavor = compute.create_flavor(
            name=unique("flavor"), **{"vcpus": 1, "ram": 64, "disk": 1, **size}
        )
        self.cleanup.callback(compute.delete_flavor, flavor)
        if extra_specs:
            compute.create_flavor_extra_specs(flavor, extra_specs)
        return flavor.name

    def group(self, policy):
        compute = self.cloud.owner.compute
        group = compute.create_server_group(name=unique("group"), policy=policy)
        self.cleanup.callback(compute.delete_server_group, group)
        return {"scheduler_hints": {"group": group.id}}

    def sshd(self, machine):
        """Let root log in to a test host. Return the file of the key."""
        cloud, folder = self.cloud, self.cloud.lab.machine(machine)
        for name in ("user_key", "host_key"):
            (folder / name).unlink(missing_ok=True)
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True
            )
        settings = {
            "ListenAddress": machines.address(machine),
            "HostKey": "/run/host/host_key",
            "AuthorizedKeysFile": "/run/host/user_key.pub",
            "StrictModes": "no",
            "UsePAM": "yes",
            "SetEnv": f"PATH={cloud.lab.environment()['PATH']} XDG_CACHE_HOME=/run/tmp "
            "NOVA_NESTED_AGENT_CONFIG=/run/host/agent.conf",
        }
        (folder / "sshd_config").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))
        cloud.on(
            machine, "sh", "-c", "mkdir -p /run/sshd && /usr/sbin/sshd -f /run/host/sshd_config"
        )
        self.cleanup.callback(cloud.on, machine, "sh", "-c", "kill $(cat /run/sshd.pid)")
        return folder / "user_key"

    def unlimited_gpus(self):
        """With no limit for the class, Nova 33 refuses every server that asks for it."""
        keystone = self.cloud.admin.identity
        limit = keystone.create_registered_limit(
            service_id=next(keystone.services(type="compute")).id,
            region_id=layout.REGION,
            resource_name="class:PGPU",
            default_limit=-1,
        )
        self.cleanup.callback(keystone.delete_registered_limit, limit)

    def _reset(self, machine):
        if (self.cloud.state(machine) / "identity.json").exists():
            self.cloud.agent(machine, "leave", "--force")


def is_gone(fetch, item_id):
    try:
        fetch(item_id)
    except openstack.exceptions.NotFoundException:
        return True
    return False


def start_removing(delete, item_id):
    with contextlib.suppress(openstack.exceptions.NotFoundException):
        delete(item_id)
