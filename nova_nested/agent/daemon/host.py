"""Carrying out the operator's requests on this machine."""

import functools
import itertools
import logging
import os
import platform
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import assert_never

import msgspec

import nova_nested
from nova_nested.agent import migrate
from nova_nested.agent.config import Config
from nova_nested.agent.container import publishing
from nova_nested.agent.daemon.cloud_upgrades import CloudUpgrades
from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import addresses, identity, streams
from nova_nested.agent.moves.backups import Backups
from nova_nested.agent.moves.destination import Destination
from nova_nested.agent.moves.direct import DirectStreams
from nova_nested.agent.moves.exports import Exports
from nova_nested.agent.moves.imports import Imports
from nova_nested.agent.moves.resizes import Resizes
from nova_nested.agent.moves.source import Source
from nova_nested.agent.network import bridge, firewall, tunnel_relay, vlans
from nova_nested.agent.network.direct.paths import DirectPaths, Reason
from nova_nested.agent.network.ports import Ports
from nova_nested.agent.runtime import console
from nova_nested.agent.runtime.base import Runtime
from nova_nested.agent.servers import usage
from nova_nested.agent.servers.devices import ServerDevices
from nova_nested.agent.servers.disposable import DisposableRoots
from nova_nested.agent.servers.lifecycle import Servers
from nova_nested.agent.servers.names import Names
from nova_nested.agent.servers.published_ports import PublishedPorts
from nova_nested.agent.servers.quiescing import Quiescing
from nova_nested.agent.servers.supervisor import Supervisor
from nova_nested.agent.servers.updates import Updates
from nova_nested.agent.servers.user_streams import UserStreams
from nova_nested.agent.servers.volume_inventory import VolumeInventory
from nova_nested.agent.servers.volumes import VolumeAttachments
from nova_nested.agent.state import space, stored, upgrades
from nova_nested.agent.state.images import ImageCache
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import Places
from nova_nested.agent.system import background, plugins
from nova_nested.agent.vm import apparmor, hypervisor
from nova_nested.agent.volumes import sockets
from nova_nested.common import pump
from nova_nested.protocol import backups, frames, messages
from nova_nested.protocol.names import SetNames
from nova_nested.protocol.published_ports import CheckPorts, LimitPublishers
from nova_nested.protocol.report import MAX_EXITS, Report
from nova_nested.protocol.requests import Request
from nova_nested.protocol.updates import FollowUpdate, UpdateServer
from nova_nested.protocol.user_streams import CopyFiles, ReadLog
from nova_nested.tunnel import tap

LOG = logging.getLogger(__name__)

# An image this new is about to be used.
_JUST_SENT_SECONDS = 300
# How long the start of a file waits for its rest.
_RESUME_SECONDS = 3600


class Host:
    """Answers each request, by way of the agent's other parts."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._runtimes: Mapping[str, Runtime] = plugins.load("runtimes", config)
        migrate.drop_old_images(config)
        self._images = ImageCache(config.state_dir, config.image_cache_gb)
        self.registry = Registry(config)
        self.registry.load()
        self.ports = Ports(plugins.load("attachments", config))
        self.direct_paths = DirectPaths(config)
        self.names, self.published = Names(config, self.registry), PublishedPorts(self.registry)
        self._sockets, self._devices = sockets.of(config), ServerDevices(config, self.registry)
        self.servers = Servers(
            self.registry, self._runtimes, self.ports, self._images, self._sockets, self._devices
        )
        self._volumes = VolumeAttachments(self.registry, self.servers, self._sockets)
        self._inventory = VolumeInventory(self.registry, self._volumes)
        self.supervisor = Supervisor(self.registry, self._runtimes, self.servers)
        verdict = self.supervisor.health.await_verdict
        self.updates = Updates(self.registry, self.servers, self._images, verdict)
        self._exports = Exports(config, self.registry, self.servers)
        self._backups = Backups(config, self.registry, self.servers, self._exports)
        self._imports, self._direct = Imports(self._images, space.of(config)), DirectStreams()
        self._resizes = Resizes(self.registry, self._runtimes, self.servers, self._images)
        self._quiescing = Quiescing(self.registry, self._runtimes)
        self._user_streams = UserStreams(self.registry, self._runtimes)
        self._source = Source(self.registry, self.servers)
        self._source.recover()
        self._disposable = DisposableRoots(config, self.registry)
        self._destination = Destination(self.registry, self.servers, self.ports, self._images)
        self.upgrades = CloudUpgrades(config, lambda: self.registry.on_change())
        self._space = space.of(config)
        self._has_disk_pressure = self._space.is_short(was_short=False)
        self._reported: object = None
        self._addresses: tuple[str, ...] = ()

    def answer(self, request: Request, asked_as: identity.Identity) -> frames.Result:
        LOG.debug("Carrying out %s", type(request).__name__)
        try:
            return self._carry_out(request, asked_as) or messages.Done()
        except Exception as error:
            explained = isinstance(error, AgentError | OSError)
            LOG.error("%s failed: %s", type(request).__name__, error, exc_info=not explained)
            cause = error.cause if isinstance(error, AgentError) else messages.Cause.HOST
            words = str(error).encode(errors="replace").decode()
            return messages.Failure(cause, words[: messages.MAX_TEXT])

    def check_disk(self) -> None:
        was_short = self._has_disk_pressure
        self._imports.drop_parts(unused_for=_RESUME_SECONDS)
        if self._space.is_short(was_short):
            self._imports.drop_parts(unused_for=_JUST_SENT_SECONDS)
            self._images.evict(unused_for=_JUST_SENT_SECONDS)
        self._has_disk_pressure = self._space.is_short(was_short)
        if self._has_disk_pressure != was_short:
            if was_short:
                LOG.warning("The host's disk has enough free space again")
            else:
                LOG.warning("The host's disk is nearly full. Free some space on it.")
            self.registry.on_change()
        self.registry.save_pending()
        if was_short and not self._has_disk_pressure:
            self.servers.wake_frozen()

    def refresh_guests(self) -> None:
        for name, runtime in self._runtimes.items():
            with background.logged(f"refresh the guests of the runtime {name}"):
                runtime.refresh(dict(self.registry.processes))

    def check_features(self) -> None:
        """Tell the cloud if a package has come or gone since the last report."""
        if self._probe() != self._reported:
            self.registry.on_change()

    def check_devices(self) -> None:
        """Reserve the offered devices while the host is joined, and look for any that vanish."""
        self._devices.probe(identity.joined_file(self._config).exists)

    def check_addresses(self) -> None:
        """Tell the cloud if the addresses at which peers may reach this host have changed."""
        with background.logged("list the host's addresses"):
            if (found := addresses.own()) != self._addresses:
                self._addresses = found
                self.registry.on_change()

    def follow_network(self) -> None:
        self.check_addresses()
        self.servers.repair_ports()
        self.direct_paths.follow_ports()

    def discard(self, server_id: str) -> None:
        self.servers.destroy(server_id)
        self.servers.drop_aside(server_id)

    def wipe(self) -> None:
        """Leave the machine as it was before it joined."""
        for server_id in {*self.registry.records, *self.registry.aside}:
            self.discard(server_id)
        self._imports.drop_parts(unused_for=0)
        self._images.evict(unused_for=float("-inf"))
        firewall.remove_tables()
        self.direct_paths.forget()
        self.names.set_table(SetNames())
        publishing.limit(self._config, None)
        upgrades.forget(self._config)
        apparmor.remove_profile()
        identity.forget(self._config)
        self.check_devices()

    def _carry_out(self, request: Request, asked_as: identity.Identity) -> frames.Result | None:
        dial = functools.partial(streams.dial, asked_as)
        dial_transfer = functools.partial(self._direct.dial, asked_as)
        match request:
            case messages.Describe():
                return self._report()
            case messages.BeginImage(image):
                return None if self._images.has(image) else messages.ImageWanted()
            case messages.ResumeImage(image):
                arrived = self._imports.arrived(image)
                return None if arrived is None else messages.ImageWanted(arrived)
            case messages.ReceiveImage(ticket=ticket):
                runtime = self.servers.runtime(request.runtime)
                self._imports.receive(request, runtime, lambda: dial_transfer(ticket))
            case messages.AbortImage(image):
                self._imports.abort(image)
            case messages.CreateServer():
                self.servers.create(request)
            case UpdateServer():
                self.updates.begin(request)
            case FollowUpdate(server_id, update_id):
                return self.updates.follow(server_id, update_id)
            case messages.StartServer(server_id, ports, volumes):
                self.servers.start(server_id, ports, volumes)
            case messages.AttachVolume(server_id, volume):
                self._inventory.attach(server_id, volume)
            case messages.DetachVolume(server_id, volume_id):
                self._inventory.detach(server_id, volume_id)
            case messages.ExtendVolume(server_id, volume_id, size):
                self._volumes.extend(server_id, volume_id, size)
            case messages.DescribeVolumes(server_id):
                return messages.VolumesAttached(self._inventory.of(server_id))
            case messages.AwaitVolumes(with_stalls):
                return self._sockets.wanted(with_stalls)
            case messages.ConnectVolume(volume_id, ticket, for_server):
                self._sockets.give(volume_id, for_server, ticket)
            case messages.ConnectTunnel(ticket):
                tunnel_relay.start(self._config, asked_as, ticket)
            case messages.SetPorts(server_id, ports):
                self.servers.set_ports(server_id, ports)
            case messages.SetDirectPaths():
                self.direct_paths.set_table(request)
            case SetNames():
                self.names.set_table(request)
            case CheckPorts():
                self.published.check(request)
            case LimitPublishers(project_id):
                publishing.limit(self._config, project_id)
            case messages.DescribePeers():
                return messages.PeersConnected(self.direct_paths.connected_peers())
            case messages.StopServer(server_id, grace_seconds):
                self.servers.stop(server_id, grace_seconds)
            case messages.DestroyServer(server_id):
                self._exports.end(server_id)
                self.servers.destroy(server_id)
            case messages.PauseServer(server_id, suspend):
                self.servers.pause(server_id, suspend)
            case messages.RescueServer():
                self.servers.rescue(request)
            case messages.EndRescue(server_id):
                self.servers.end_rescue(server_id)
            case messages.SetAside(server_id):
                self._resizes.set_aside(server_id)
            case messages.ResizeServer():
                self._resizes.resize(request)
            case messages.UndoResize(server_id):
                self._resizes.undo(server_id)
            case messages.BringBack(server_id):
                self._exports.end(server_id)
                self._resizes.bring_back(server_id)
            case messages.DropAside(server_id):
                self._exports.end(server_id)
                self._resizes.drop_aside(server_id)
            case messages.BeginExport(server_id, as_blocks, slot):
                if slot == messages.FILES_SLOT:
                    return self._exports.begin_vm_files(server_id)
                if slot != messages.ROOT_SLOT:
                    return self._exports.begin_local_disk(server_id, slot)
                return self._exports.begin(server_id, as_blocks)
            case messages.SendExport(ticket=ticket):
                self._exports.send(request, lambda: dial_transfer(ticket))
            case messages.MeetPeer():
                return None if self._direct.meet(request, asked_as) else messages.PeerUnreachable()
            case messages.EndExport(server_id):
                self._exports.end(server_id)
            case messages.ReadConsole(server_id):
                return messages.ConsoleOutput(console.read(self._places(server_id).console_log))
            case messages.AttachConsole(server_id, ticket):
                places = functools.partial(self._places, server_id)
                console.attach(places, lambda: dial(ticket))
            case messages.Exec(server_id, ticket):
                self._user_streams.execute(server_id, lambda: dial(ticket))
            case ReadLog(server_id, ticket):
                self._user_streams.send_log(server_id, lambda: dial(ticket))
            case CopyFiles(server_id, ticket):
                self._user_streams.copy_files(server_id, lambda: dial(ticket))
            case messages.AttachDisplay(server_id, ticket):
                with pump.in_the_clear(dial(ticket)) as client:
                    self._runtime_of_running(server_id).show_display(
                        self._places(server_id), client
                    )
            case messages.Quiesce(server_id, frozen):
                self._quiescing.set(server_id, frozen)
            case messages.SetPassword(server_id, user, password):
                self._runtime_of_running(server_id).set_password(
                    self._places(server_id), user, password
                )
            case messages.DescribeVm(server_id):
                return self._source.describe(server_id)
            case messages.CheckPlatform():
                hypervisor.check(request.platform)
            case messages.ExpectVm(spec, source):
                self._destination.expect(spec, source)
            case messages.ReceiveVm(server_id, tickets):
                self._destination.receive(server_id, tickets, dial_transfer)
            case messages.SendVm(server_id, tickets):
                self.direct_paths.keep_on_relay(self._port_ids(server_id), Reason.MIGRATING)
                self._source.send(server_id, tickets, dial_transfer)
            case messages.FollowVm(server_id, force):
                return self._source.follow(server_id, force)
            case messages.RunVm(server_id, paused):
                self._destination.run(server_id, paused)
            case messages.KeepVm(server_id, restart):
                self._source.keep(server_id, restart)
                self.direct_paths.release(self._port_ids(server_id), [Reason.MIGRATING])
            case messages.Measure(server_id):
                record, process = self.registry.record(server_id), self.registry.running(server_id)
                own = self._runtimes[record.spec.runtime]
                return usage.measure(record, self._places(server_id), own, process)
            case messages.MeasureAll(with_root_volumes):
                return usage.measure_all(self.registry, self._runtimes, with_root_volumes)
            case messages.RestoreRecord(spec):
                self.servers.restore(spec)
            case messages.DescribePorts(server_id):
                ports = self.registry.record(server_id).spec.ports
                return messages.PortSlots({port.id: port.slot for port in ports})
            case messages.Credentials():
                self._renew(request, asked_as)
            case messages.Upgrade():
                self.upgrades.start(request)
            case messages.Release():
                LOG.info("This host has been reclaimed")
                if self.registry.records or self.registry.aside:
                    raise AgentError(
                        "The disks of servers are still here, and are kept. "
                        "Run 'nova-nested-agent leave --force' to destroy them."
                    )
                self.wipe()
            case _ if isinstance(request, backups.BackupRequest):
                return self._backups.answer(request)
            case _:
                assert_never(request)
        return None

    def _runtime_of_running(self, server_id: str) -> Runtime:
        record = self.registry.record(server_id)
        if not self.registry.running(server_id):
            raise AgentError("The server is not running. Start it first.")
        return self._runtimes[record.spec.runtime]

    def _port_ids(self, server_id: str) -> list[str]:
        """Of its tunnelled ports."""
        record = self.registry.records.get(server_id)
        return (
            [each.id for each in record.spec.ports if each.attachment == "tunnel"] if record else []
        )

    def _places(self, server_id: str) -> Places:
        return self.registry.places(self.registry.record(server_id).spec.id)

    def _renew(self, credentials: messages.Credentials, asked_as: identity.Identity) -> None:
        # A join may have replaced the key since this connection was made.
        current = identity.load(self._config)
        if current and current.key == asked_as.key:
            renewed = msgspec.structs.replace(current, credentials=credentials)
            stored.write(identity.joined_file(self._config), renewed)

    def _probe(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The runtimes that work, and their features that do."""
        usable = tuple(sorted(name for name, each in self._runtimes.items() if not each.problems()))
        features = (each for name in usable for each in self._runtimes[name].features().items())
        return usable, tuple(feature.value for feature, problems in features if not problems)

    def _report(self) -> Report:
        self._reported = usable, features = self._probe()
        lacking = [messages.Capability.TUNNEL] * (not Path(tap.DEVICE).exists())
        lacking += [messages.Capability.VLANS] * (not vlans.are_possible())
        lacking += [messages.Capability.UPGRADES_ALLOWED] * (not upgrades.are_allowed(self._config))
        able = (each.value for each in messages.Capability if each not in lacking)
        return Report(
            agent_version=nova_nested.__version__,
            architecture=platform.machine(),
            size=messages.Size(
                vcpus=len(os.sched_getaffinity(0)),
                memory_mb=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 1024**2,
                disk_gb=shutil.disk_usage(self._config.state_dir).total // 1024**3,
            ),
            runtimes=usable,
            kvm="vm" in usable and hypervisor.has_kvm(),
            hypervisor=hypervisor.describe() if "vm" in usable else None,
            servers=self.registry.states(),
            aside=tuple(self.registry.aside),
            physical_networks=bridge.physical_networks(self._config),
            capabilities=(*messages.BASE_CAPABILITIES, *able, *features),
            damaged=self.registry.damaged(),
            disk_pressure=self._has_disk_pressure,
            exits=dict(itertools.islice(self.registry.last_exits().items(), MAX_EXITS)),
            health=self.supervisor.health.states(),
            disposable=self._disposable.states(),
            last_upgrade=self.upgrades.outcome(),
            addresses=self._addresses,
            busy_ports=self.published.busy,
            publishers=self.published.publishers(),
            sole_publisher=publishing.sole_publisher(self._config),
            devices=self._devices.report(),
        )
