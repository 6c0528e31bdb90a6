"""A host: the real agent and its state files, with a fake runtime and a fake link."""

import contextlib
import dataclasses
import gzip
import json
import os
import shutil
import socket
import time
import types
from concurrent import futures
from unittest import mock

from msgspec.structs import replace

from nova_nested.agent import config, device_config
from nova_nested.agent.daemon import host
from nova_nested.agent.devices import kinds
from nova_nested.agent.devices.base import Kind
from nova_nested.agent.errors import AgentError, CannotShrink
from nova_nested.agent.link import identity, streams
from nova_nested.agent.network import listeners, vlans
from nova_nested.agent.network.base import Attachment
from nova_nested.agent.runtime import base
from nova_nested.agent.system import plugins
from nova_nested.common import pki
from nova_nested.common.process import Process
from nova_nested.compute.exceptions import ChannelClosed
from nova_nested.protocol import frames, messages, wire
from nova_nested.protocol.features import Feature
from nova_nested.sandbox.conversation import Conversation
from tests.inprocess import fakes

_FULL, _MACHINES = set(), {}


class Guest:
    """In place of a process."""

    pid, is_running, is_exiting, is_paused, exit_status = 0, True, False, False, None

    def remember(self, file):
        file.write_text("a run")

    def send(self, number):
        self.is_running = False

    def wait(self, timeout=None):
        return True


class FakeRuntime(base.Runtime):
    """A disk is a file of text, and an image is that file under gzip."""

    def __init__(self, settings, guests):
        super().__init__(settings)
        self._guests, self.lacks = guests, set()

    def problems(self):
        return []

    def features(self):
        return {each: ["It is missing."] * (each in self.lacks) for each in Feature}

    def import_image(self, request, sent, usable):
        if request.image.format == "blocks":
            usable.hardlink_to(sent)
        else:
            usable.write_bytes(gzip.decompress(sent.read_bytes()))

    def create(self, server, places):
        shutil.copyfile(places.image(server.spec.image), places.disk)
        places.image(server.spec.image).unlink()

    def resize(self, server, places):
        pass

    def revert_resize(self, former, first_id, disk_bytes):
        if "too much" in former.disk.read_text():
            raise CannotShrink("Its files do not fit its old disk. Delete some.")

    def prepare(self, server, places):
        places.disk.stat()
        self._guests[places.server_id] = guest = Guest()
        return base.Prepared(guest, os.open(os.devnull, os.O_RDONLY))

    def ask_to_shut_down(self, places, process):
        process.is_running = False

    def pause(self, places):
        self._guests[places.server_id].is_paused = True

    def unpause(self, places):
        self._guests[places.server_id].is_paused = False

    def export(self, server, places, disk, image):
        image.write_bytes(gzip.compress(disk.read_bytes()))

    def consumption(self, places, process):
        return 0, 0

    def _nothing(self, *arguments):
        pass

    def ending(self, places):
        status = self._guests[places.server_id].exit_status
        return None if status is None else base.Ending(exit=messages.Exit(status))

    run = add_port = remove_port = flush = let_die = clean_up = _nothing


class FakeAttachment(Attachment):
    def __init__(self, settings, plugged):
        self._plugged = plugged

    def plug(self, port):
        self._plugged[port.id] = port

    def unplug(self, port):
        self._plugged.pop(port.id, None)


class FakeDevices(Kind):
    """Every device is there, unless a file says that it is unplugged."""

    name, runtime = "node", "container"

    def discover(self):
        return []

    def parts(self, device):
        if (self.config.state_dir.parent / f"unplugged-{device.id}").exists():
            raise AgentError("It is unplugged.")
        return frozenset(device.names)


class Killed(BaseException):
    """Raised within the agent, it ends it there."""


class _StreamEnd(socket.socket):
    def __exit__(self, *error):
        """As a gateway does when a host hangs up."""
        self.shutdown(socket.SHUT_RDWR)
        self.close()


class FakeChannel:
    offence = None

    def __init__(self, machine, streams):
        self.streams, self._conversation = streams, Conversation()
        self.certificate = pki.HostCertificate(machine.id, machine.key, time.time() + 10**7)
        self.is_open, self._machine = True, machine

    def call(self, request):
        answer = futures.Future()
        call = wire.CALLS.read(wire.encode(self._conversation.call(request, None)))
        result = self._machine.answer(call.request) if self.is_open else None
        if self.is_open:
            answer.set_result(
                self._conversation.hear(wire.encode(frames.Answer(call.id, result)))[1]
            )
        else:
            answer.set_exception(ChannelClosed())
        return answer

    def close(self, code, reason):
        self.is_open = False

    def reject(self, offence):
        self.offence, self.is_open = offence, False

    def wait_for_response(self):
        return self.is_open


class Machine:
    def __init__(self, folder, host_id, key, guests, plugged):
        self.id, self.name, self.key = host_id, f"nested-{host_id}", key
        self.config = config.Config(folder / host_id / "state", folder / host_id / "run")
        self.config.state_dir.mkdir(parents=True, exist_ok=True)
        self.guests, self.plugged, self.requests = guests, plugged, []
        _FULL.discard(self.config.state_dir)
        # By type of request: a function of it, whose result, if any, is the answer.
        self.tricks = {}
        self.agent = self.channel = None
        self.has_vlans, _MACHINES[host_id] = True, self
        self.start_agent()

    def start_agent(self):
        self.config.run_dir.mkdir(exist_ok=True)
        if (offer := self.config.state_dir.parent / "devices").exists():
            offered = device_config.parse(json.loads(offer.read_text()))
            self.config = dataclasses.replace(self.config, devices=offered)
        attachment = FakeAttachment(self.config, self.plugged)
        self.runtime = FakeRuntime(self.config, self.guests)
        loaded = {
            "runtimes": {"container": self.runtime},
            "attachments": dict.fromkeys(("bridge", "trunk", "address-pair", "tunnel"), attachment),
        }
        with (
            mock.patch.object(plugins, "load", lambda kind, _: loaded[kind]),
            mock.patch.object(Process, "recall", lambda file: self.guest(file.parent.name)),
        ):
            self.agent = host.Host(self.config)
            self.agent.servers.start_after_boot()

    def kill_agent(self):
        self.agent = None
        self.disconnect()

    def power_off(self):
        self.kill_agent()
        self.guests.clear()
        self.plugged.clear()
        shutil.rmtree(self.config.run_dir, ignore_errors=True)

    def disconnect(self):
        if self.channel:
            self.channel.is_open = False

    def answer(self, request):
        self.requests.append(request)
        trick = self.tricks.get(type(request))
        who = identity.Identity(host_id=self.id, gateway_url="", token_digest="", key="")
        vlans.are_possible = lambda: self.has_vlans
        with contextlib.suppress(Killed):
            return (trick and trick(request)) or self.agent.answer(request, who)
        return self.kill_agent()

    def dial(self, ticket):
        """Straight to the worker's end, with no gateway between."""
        given = self.channel.streams.redeem(ticket.secret, self.channel.certificate)
        if given is None:
            raise AgentError("The ticket was refused.")
        return _StreamEnd(fileno=given[1].detach())

    def fail(self, kind, server_id=None, words="it broke"):
        """Until the trick is removed, for one server or for all."""

        def failure(request):
            is_meant = server_id is None or request.server_id == server_id
            return is_meant and messages.Failure(messages.Cause.HOST, words)

        self.tricks[kind] = failure

    def describe_as(self, **changes):
        """Have the machine say this of itself, until its trick is removed."""

        def altered(request):
            del self.tricks[messages.Describe]
            told = self.answer(request)
            self.tricks[messages.Describe] = altered
            return replace(told, **changes)

        self.tricks[messages.Describe] = altered
        self.disconnect()

    def lack(self, *features):
        """Have the machine lack just these, and the agent notice."""
        self.runtime.lacks = set(features)
        self.agent.registry.on_change = self.disconnect
        self.agent.check_features()

    def offer(self, **devices):
        """Offer just these, each as TYPE[:MODEL] by its ID, and restart the agent."""
        sections = {
            f"device.{name}": dict(zip(("type", "model"), kind.split(":"), strict=False))
            | {"node": f"/dev/{name}"}
            for name, kind in devices.items()
        }
        (self.config.state_dir.parent / "devices").write_text(json.dumps(sections))
        self.kill_agent()
        self.start_agent()

    def unplug(self, device_id, is_unplugged=True):
        mark = self.config.state_dir.parent / f"unplugged-{device_id}"
        mark.touch() if is_unplugged else mark.unlink()
        self.agent.check_devices()

    def before(self, kind, event):
        """Have something happen once, as the next such request comes in."""

        def once(request):
            del self.tricks[kind]
            event()

        self.tricks[kind] = once

    def exit(self, server_id, status):
        """A container's first process ends by itself."""
        self.guests[server_id].is_running, self.guests[server_id].exit_status = False, status
        self.agent.registry.on_end(server_id)

    def fill_disk(self, is_full=True):
        _FULL.discard(self.config.state_dir)
        _FULL.update([self.config.state_dir] * is_full)
        if self.agent:
            self.agent.check_disk()

    def asked(self, kind):
        return [each for each in self.requests if isinstance(each, kind)]

    def guest(self, server_id):
        guest = self.guests.get(server_id)
        return guest if guest and guest.is_running else None

    def folder(self, server_id, kind="servers"):
        return self.config.state_dir / kind / server_id

    def disks(self, server_id):
        """Their contents, by the name of the folder that holds each."""
        found = self.config.state_dir.glob(f"[sa]*/{server_id}/disk")
        return {each.parts[-3]: each.read_text() for each in found}


def patch_agent(patch):
    def watch(registry, server_id, process):
        registry.processes[server_id] = process

    def disk_usage(path):
        return types.SimpleNamespace(total=2**40, free=0 if path in _FULL else 2**39)

    patch.setattr("nova_nested.agent.system.ext4.wait_until_unmounted", lambda file: None)
    patch.setattr(streams, "dial", lambda who, ticket, *_: _MACHINES[who.host_id].dial(ticket))
    # The machine that is answering sets its own.
    patch.setattr(vlans, "are_possible", None)
    patch.setattr(shutil, "disk_usage", disk_usage)
    patch.setattr(kinds, "ALL", (FakeDevices,))
    patch.setattr("nova_nested.agent.state.registry.Registry.watch", watch)
    patch.setattr("nova_nested.agent.runtime.console.start_keeping", lambda *_: None)
    patch.setattr("nova_nested.agent.network.firewall.remove_tables", lambda: None)
    patch.setattr(listeners, "opened", lambda ports: contextlib.nullcontext([]))
    patch.setattr(
        "nova_nested.agent.network.devices.present", lambda: {f"br-{fakes.PHYSICAL_NETWORK}"}
    )
