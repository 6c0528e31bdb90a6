"""Copies of the tunnel service: the real `Ports`, with fakes of the switch, relays and gateway."""

import contextlib
import itertools
import os
import tempfile
import types

from nova_nested.common import grants
from nova_nested.common.broker import endpoint as endpoint_of
from nova_nested.common.exceptions import CannotWire
from nova_nested.compute.ports.tunnels import HostTunnels
from nova_nested.db import tunnels
from nova_nested.protocol import messages
from nova_nested.tunnel import ports, relay_table, switch
from nova_nested.wiring import tunnel_rpc
from tests.inprocess import scenes

_PIDS = itertools.count(1)


class Service:
    """One copy, which is its own switch. `taps` has the IDs of the ports that are plugged."""

    def __init__(self, site, name):
        self._world, self.name = site.world, name
        self._options = types.SimpleNamespace(host=name, state_dir=site.folder / name)
        self._plugged, self.taps, self.relays, self.can_plug = {}, set(), [], True
        self._world.neutron.switches[name] = self.taps
        self.problem = None

    def start(self):
        self.ports, self.is_up = ports.Ports(self._world.database, self, self._options), True
        self.ports.take_over()
        self.renew_lease(3600)

    def renew_lease(self, seconds):
        self._world.database.run(tunnels.keep_alive, self.name, seconds, self.problem)

    def stop(self):
        """Only the service's own process."""
        self.is_up = False
        self.renew_lease(-1)

    def crash(self):
        """Its whole machine."""
        self.stop()
        self.taps.clear()
        for each in self.relays:
            each.end()

    def find_switch(self, problem):
        self.problem = problem
        self.ports.relays.suspend(bool(problem))
        self.renew_lease(3600)

    def ports_of(self, machine):
        """The ports whose frames this copy gives to that host."""
        own = (each for each in self.relays if each.order.host_id == machine.id)
        return {port for each in own if each.is_joined for port in each.ports}

    def noted(self):
        return dict(self._plugged)

    def plug(self, vif):
        if not self.can_plug:
            raise OSError("Open vSwitch is down")
        self.taps.add(vif.port_id)
        self._plugged[vif.port_id] = vif
        return self.reopen(vif)

    def reopen(self, vif):
        if vif.port_id not in self.taps:
            raise FileNotFoundError
        return os.open(os.devnull, os.O_RDONLY)

    def unplug(self, vif):
        self.taps.discard(vif.port_id)
        self._plugged.pop(vif.port_id, None)


class Relay:
    def __init__(self, order, on_joined):
        self.order, self.on_joined, self.pid = order, on_joined, next(_PIDS)
        self.ports, self.is_running, self.is_joined = set(), True, False

    def dial(self, order):
        self.order = order

    def add(self, port_id, descriptor):
        self.ports.add(port_id)

    def remove(self, port_id):
        self.ports.discard(port_id)

    def end(self):
        self.is_running = self.is_joined = False

    def wait_until_started(self):
        pass

    def ask_for_status(self):
        pass


class Site:
    """A zone with two hosts that have tunnels, and the services `north` and `south`."""

    def __init__(self, stage, patch, folder):
        patch.setattr("nova_nested.tunnel.tap.DEVICE", os.devnull)
        patch.setattr(switch, "is_up", lambda device: True)
        patch.setattr(relay_table, "Relay", self._start_relay)
        patch.setattr(relay_table, "end_inherited", self._end_relay)
        patch.setattr(tunnel_rpc.Client, "_call", self._call)
        # In place of each host's thread.
        patch.setattr(HostTunnels, "_wake", HostTunnels._tend)
        self.world, self.folder = stage.world(scenes.tunnel_hosts), folder
        self.services = self.north, self.south = Service(self, "north"), Service(self, "south")
        # The secrets that each host's relays dial with, by host ID.
        self.secrets = {each.id: set() for each in self.world.machines}
        self.gateways, self._carried = [self.world.shared.grants], contextlib.ExitStack()
        self.is_gateway_up = True
        for each in self.services:
            each.start()
        for each in self.world.machines:
            each.tricks[messages.ConnectTunnel] = lambda asked, each=each: self._dial(each, asked)

    def close(self):
        self._carried.close()

    def run(self, seconds=0):
        """Let time pass, and the services, the gateway and the worker do a round of their work."""
        world = self.world
        self.join()
        world.clock.skipped += seconds
        for session in filter(None, map(world.session, world.machines)):
            session.host.ports.tunnels._tend()
        world.run()
        world.shared.meetings.sweep(world.database, world.conf.tunnel.enabled)
        self.review()

    def review(self):
        """Let only the services and the gateway work."""
        for service in (each for each in self.services if each.is_up):
            for port_id in service.ports.review():
                service.ports.refresh(port_id)
        self.join()

    def settle(self, seconds=3, rounds=3):
        for _ in range(rounds):
            self.run(seconds)

    def change_workers(self, patch):
        """Have the next worker be one whose gateway has none of the present grants."""
        fresh = grants.GrantFolder(tempfile.mktemp(dir=self.folder)).prepare(None)
        self.gateways.append(fresh)
        patch.setattr(grants, "GrantFolder", lambda path: fresh)
        self.world.restart()

    def join(self):
        """As the gateways do: join the meetings at which both ends dial."""
        self._carried.close()
        for relay in (each for service in self.services for each in service.relays):
            was_joined = relay.is_joined
            relay.is_joined = self.is_gateway_up and relay.is_running and self._meets(relay)
            if relay.is_joined and not was_joined:
                relay.on_joined(relay)

    def _meets(self, relay):
        for folder in self.gateways:
            granted = folder.all()
            own = granted.get(relay.order.ticket.secret)
            for secret in self.secrets[relay.order.host_id] & granted.keys():
                if own and granted[secret].meeting == own.meeting:
                    grants.mark_carried(self._carried.enter_context(folder.open(secret)[1]))
                    return True
        return False

    def _dial(self, machine, request):
        self.secrets[machine.id].add(request.ticket.secret)
        self.join()
        return messages.Done()

    def _start_relay(self, order, options, on_joined):
        getattr(self, options.host).relays.append(relay := Relay(order, on_joined))
        return relay

    def _end_relay(self, pid, host_id):
        for relay in (each for service in self.services for each in service.relays):
            if relay.pid == pid:
                relay.end()

    def _call(self, name, method, seconds, **arguments):
        service = getattr(self, name)
        if not service.is_up:
            raise CannotWire("The tunnel service did not answer. Try again.")
        endpoint = endpoint_of(refresh=service.ports.refresh, connect=service.ports.connect)
        return getattr(endpoint, method)({}, **arguments)
