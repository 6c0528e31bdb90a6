"""Carrying out the operator's requests on this machine."""

import functools
import logging
import os
import platform
import shutil
from typing import assert_never

import msgspec

import nova_nested
from nova_nested.agent import identity, plugins, stored
from nova_nested.agent.attachments import bridge, firewall
from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.images import ImageCache
from nova_nested.agent.ports import Ports
from nova_nested.agent.runtimes import qemu
from nova_nested.agent.servers import Servers
from nova_nested.protocol import messages

LOG = logging.getLogger(__name__)


class Host:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._runtimes = plugins.load("runtimes", config)
        self._images = ImageCache(config.state_dir)
        self.servers = Servers(
            config, self._runtimes, Ports(plugins.load("attachments", config)), self._images
        )

    def answer(self, request: messages.Request, asked_as: identity.Identity) -> messages.Result:
        try:
            return self._carry_out(request, asked_as) or messages.Done()
        except Exception as error:
            explained = isinstance(error, AgentError | OSError)
            LOG.error("%s failed: %s", type(request).__name__, error, exc_info=not explained)
            cause = error.cause if isinstance(error, AgentError) else messages.Cause.HOST
            words = str(error).encode(errors="replace").decode()
            return messages.Failure(cause, words[: messages.MAX_TEXT])

    def wipe(self) -> None:
        """Leave the machine as it was before it joined."""
        for server_id in self.servers.states():
            self.servers.destroy(server_id)
        self._images.evict(unused_for=float("-inf"))
        firewall.remove_tables()
        identity.forget(self._config)

    def _carry_out(
        self, request: messages.Request, asked_as: identity.Identity
    ) -> messages.Result | None:
        match request:
            case messages.Describe():
                return self._report()
            case messages.BeginImage(image):
                return messages.ImageWanted() if self._images.begin(image) else None
            case messages.ImageChunk(image, offset, data):
                self._images.write(image, offset, data)
            case messages.CommitImage(image, sha256, runtime):
                convert = functools.partial(self.servers.runtime(runtime).import_image, request)
                self._images.commit(image, sha256, convert)
            case messages.AbortImage(image):
                self._images.abort(image)
            case messages.CreateServer():
                self.servers.create(request)
            case messages.StartServer(server_id, ports):
                self.servers.start(server_id, ports)
            case messages.SetPorts(server_id, ports):
                self.servers.set_ports(server_id, ports)
            case messages.StopServer(server_id, grace_seconds):
                self.servers.stop(server_id, grace_seconds)
            case messages.DestroyServer(server_id):
                self.servers.destroy(server_id)
            case messages.ReadConsole(server_id):
                return messages.ConsoleOutput(self.servers.console_output(server_id))
            case messages.Credentials():
                self._renew(request, asked_as)
            case messages.Release():
                LOG.info("This host has been reclaimed")
                self.wipe()
            case _:
                assert_never(request)
        return None

    def _renew(self, credentials: messages.Credentials, asked_as: identity.Identity) -> None:
        # A join may have replaced the key since this connection was made.
        current = identity.load(self._config)
        if current and current.key == asked_as.key:
            renewed = msgspec.structs.replace(current, credentials=credentials)
            stored.write(identity.joined_file(self._config), renewed)

    def _report(self) -> messages.Report:
        usable = tuple(sorted(name for name, each in self._runtimes.items() if not each.problems()))
        return messages.Report(
            agent_version=nova_nested.__version__,
            architecture=platform.machine(),
            size=messages.Size(
                vcpus=len(os.sched_getaffinity(0)),
                memory_mb=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 1024**2,
                disk_gb=shutil.disk_usage(self._config.state_dir).total // 1024**3,
            ),
            runtimes=usable,
            kvm="vm" in usable and qemu.has_kvm(),
            servers=self.servers.states(),
            physical_networks=bridge.physical_networks(self._config),
        )
