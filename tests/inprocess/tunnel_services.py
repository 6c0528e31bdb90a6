"""Copies of the tunnel service: the real `Ports`, with fakes of its switch and its relays."""

import contextlib
import os
import socket
import types

from nova_nested.agent.errors import AgentError
from nova_nested.common.broker import endpoint as endpoint_of
from nova_nested.common.exceptions import CannotWire
from nova_nested.compute.ports.tunnels import HostTunnels
from nova_nested.db import tunnels
from nova_nested.protocol import messages
from nova_nested.tunnel import ports, switch
from nova_nested.wiring import tunnel_rpc
from tests.inprocess import scenes


class Service:
    """One copy, which is its own switch. `taps` has the IDs of the ports that are plugged."""

    def __init__(self, world, name):
        self._world, self.name = world, name
        self.taps, self.relays, self.can_plug, self.is_up = set(), {}, True, True
        self.ports = ports.Ports(world.database, self, types.SimpleNamespace(host=name))
        world.neutron.switches[name] = self.taps
        self.renew_lease(3600)

    def renew_lease(self, seconds):
        self._world.database.run(tunnels.keep_alive, self.name, seconds)

    def crash(self):
        self.is_up = False
        self.taps.clear()
        self.renew_lease(-1)
        for each in self.relays.values():
            each.end()

    def ports_of(self, machine):
        """The ports whose frames this copy gives to that host."""
        relay = self.relays.get(machine.id)
        return relay.ports if relay and relay.is_running else set()

    def noted(self):
        return {}

    def plug(self, vif):
        if not self.can_plug:
            raise OSError("Open vSwitch is down")
        self.taps.add(vif.port_id)
        return os.open(os.devnull, os.O_RDONLY)

    def unplug(self, vif):
        self.taps.discard(vif.port_id)


class Relay:
    def __init__(self, order, stream):
        self.session, self.stream = (order.key_fingerprint, order.epoch), stream
        self.ports, self.is_running = set(), True

    def add(self, port_id, descriptor):
        self.ports.add(port_id)

    def remove(self, port_id):
        self.ports.discard(port_id)

    def confirm(self):
        pass

    def end(self):
        self.is_running = False
        with self.stream, contextlib.suppress(OSError):
            self.stream.shutdown(socket.SHUT_RDWR)


class Site:
    """A zone with two hosts that have tunnels, and the services `north` and `south`."""

    def __init__(self, stage, patch):
        patch.setattr("nova_nested.tunnel.tap.DEVICE", os.devnull)
        patch.setattr(switch, "exists", lambda device: True)
        patch.setattr(ports, "Relay", self._start_relay)
        patch.setattr(tunnel_rpc.Client, "_call", self._call)
        # In place of each host's thread.
        patch.setattr(HostTunnels, "_wake", HostTunnels._tend)
        self.world = world = stage.world(scenes.tunnel_hosts)
        self.north, self.south = Service(world, "north"), Service(world, "south")
        # The host's end of its latest stream, by host ID.
        self.host_ends = {}
        for each in world.machines:
            each.tricks[messages.ConnectTunnel] = lambda asked, each=each: self._dial(each, asked)

    def run(self):
        """Let the services and the hosts' threads do a round of their work."""
        quiet, other = socket.socketpair()
        with quiet, other:
            for session in filter(None, map(self.world.session, self.world.machines)):
                session.host.ports.tunnels._wait(quiet, 0)
                session.host.ports.tunnels._tend()
        self.world.run()
        for service in (each for each in (self.north, self.south) if each.is_up):
            for port_id in service.ports.review():
                service.ports.refresh(port_id)

    def _dial(self, machine, request):
        with contextlib.suppress(AgentError):
            self.host_ends[machine.id] = machine.dial(request.ticket)
        return messages.Done()

    def _start_relay(self, order, options):
        stream = self.world.shared.streams.redeem(order.ticket.secret, None)[1]
        relay = getattr(self, options.host).relays[order.host_id] = Relay(order, stream)
        return relay

    def _call(self, name, method, seconds, **arguments):
        service = getattr(self, name)
        if not service.is_up:
            raise CannotWire("The tunnel service did not answer. Try again.")
        endpoint = endpoint_of(refresh=service.ports.refresh, connect=service.ports.connect)
        return getattr(endpoint, method)({}, **arguments)
