"""Passes what comes to a container's published ports on to the container, while that runs.

The agent runs this as a program, which inherits the sockets that listen on the host. It then enters
the container's user and network namespaces. So it has no right on the host, and every socket that
it opens is inside the container.

The arguments are a descriptor of the container's process, "keep" or "hide" for the addresses of
clients, and DESCRIPTOR:PORT for each listener and its port in the container.
"""

import collections
import contextlib
import ctypes
import fcntl
import functools
import os
import resource
import selectors
import socket
import struct
import sys
import time
from collections.abc import Callable
from typing import Any

# What a client appears as when it cannot have its own address: RFC 7600's dummy address. It is
# neither a loopback nor a private one, which many programs trust.
STAND_IN = "192.0.0.8"
# Where a container is reached that has no IPv4 address. RFC 7335 has it for such hosts.
UNADDRESSED = "192.0.0.2"
# Packets with this mark are routed to the container's loopback device, whatever their address.
MARK = 0x6E6E
MOST_CONNECTIONS, MOST_FLOWS = 2048, 1024

_CHUNK_BYTES = 64 * 1024
_FLOW_SECONDS = 120
# How long the container's last bytes are passed on after it has ended.
_LAST_SECONDS = 0.5
_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_IP_BIND_ADDRESS_NO_PORT, _SIOCGIFADDR = 24, 0x8915
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_READ, _WRITE = selectors.EVENT_READ, selectors.EVENT_WRITE

_selector = functools.cache(selectors.DefaultSelector)


def _watch(source: Any, events: int, handler: Callable[[int], None] | None = None) -> None:
    """Have the handler called with those of the events that occur. No events end that."""
    is_watched = source in _selector().get_map()
    if events:
        (_selector().modify if is_watched else _selector().register)(source, events, handler)
    elif is_watched:
        _selector().unregister(source)


def _close(*sockets: socket.socket) -> None:
    for each in sockets:
        _watch(each, 0)
        each.close()


class _Connection:
    """A client's TCP connection, joined to one to the container. Either may close its half."""

    def __init__(self, client: socket.socket, server: socket.socket, every: set[Any]) -> None:
        self._client, self._server, self._every = client, server, every
        self._other = {client: server, server: client}
        self._handlers = {each: functools.partial(self._advance, each) for each in self._other}
        # What each has yet to take. Its other side is not read meanwhile.
        self._unsent = dict.fromkeys(self._other, b"")
        self._ended: set[socket.socket] = set()
        self._is_connecting = True
        every.add(self)
        self._wait()

    @property
    def expects_more(self) -> bool:
        return self._server not in self._ended

    def _advance(self, side: socket.socket, events: int) -> None:
        try:
            if self._is_connecting:
                self._is_connecting = False
                # It raises if the container has refused.
                side.getpeername()
            elif events & _WRITE:
                self._send(side)
            if events & _READ:
                self._receive(side)
        except OSError:
            with contextlib.suppress(OSError):
                # A program that refuses a request may have said why before it hung up.
                self._client.send(self._unsent[self._client] or self._server.recv(_CHUNK_BYTES))
            # An orderly end would pass a stream that was cut for a whole one.
            for each in self._other:
                each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            self._ended.update(self._other)
        if len(self._ended) == len(self._other):
            _close(*self._other)
            self._every.remove(self)
            self._handlers.clear()
        else:
            self._wait()

    def _receive(self, side: socket.socket) -> None:
        other = self._other[side]
        with contextlib.suppress(BlockingIOError):
            self._unsent[other] = side.recv(_CHUNK_BYTES)
            if self._unsent[other]:
                self._send(other)
            else:
                self._ended.add(side)
                other.shutdown(socket.SHUT_WR)

    def _send(self, side: socket.socket) -> None:
        with contextlib.suppress(BlockingIOError):
            self._unsent[side] = self._unsent[side][side.send(self._unsent[side]) :]

    def _wait(self) -> None:
        if self._is_connecting:
            _watch(self._server, _WRITE, self._handlers[self._server])
            return
        for side, other in self._other.items():
            may_read = side not in self._ended and not self._unsent[other]
            _watch(side, _READ * may_read | _WRITE * bool(self._unsent[side]), self._handlers[side])


class _Flow:
    """The datagrams between one client and one of the container's UDP ports."""

    def __init__(self) -> None:
        self.inside = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.inside.bind((STAND_IN, 0))
        self.used_at = 0.0


class Forwarder:
    """Serves all of one container's published ports, in one thread."""

    def __init__(self, listeners: dict[socket.socket, int], keeps_addresses: bool) -> None:
        self._ports, self._keeps_addresses = listeners, keeps_addresses
        self._connections: set[_Connection] = set()
        # By listener, client, and where its datagrams arrive. The longest unused comes first.
        self._flows: collections.OrderedDict[Any, _Flow] = collections.OrderedDict()
        self._addresses, self._addresses_at = [UNADDRESSED], float("-inf")
        self._deadline: float | None = None

    def serve(self, container: int) -> None:
        _watch(container, _READ, lambda _: self._stop_listening(container))
        for each in self._ports:
            each.setblocking(False)
            take = self._accept if each.type == socket.SOCK_STREAM else self._pass_request
            _watch(each, _READ, functools.partial(take, each))
        while (seconds := self._seconds_to_wait()) != 0:
            for key, events in _selector().select(seconds):
                # An earlier handler of this round may have closed it.
                now = _selector().get_map().get(key.fd)
                if now and now.fileobj is key.fileobj and events & now.events:
                    # A failure concerns only one client, or one datagram.
                    with contextlib.suppress(OSError):
                        key.data(events & now.events)
            self._forget_flows(MOST_FLOWS)

    def _seconds_to_wait(self) -> float | None:
        if self._deadline is None:
            return _FLOW_SECONDS if self._flows else None
        is_busy = any(each.expects_more for each in self._connections)
        return max(self._deadline - time.monotonic(), 0) * is_busy

    def _stop_listening(self, container: int) -> None:
        _watch(container, 0)
        _close(*self._ports)
        self._deadline = time.monotonic() + _LAST_SECONDS

    def _accept(self, listener: socket.socket, events: int) -> None:
        with contextlib.ExitStack() as unless_joined:
            client, (address, *_) = listener.accept()
            unless_joined.enter_context(client).setblocking(False)
            if len(self._connections) >= MOST_CONNECTIONS:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                return
            kind = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
            server = unless_joined.enter_context(socket.socket(socket.AF_INET, kind))
            client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            own = self._own_addresses()
            # The container must not take a client for one of its own programs.
            is_foreign = (
                ":" not in address and not address.startswith("127.") and address not in own
            )
            if is_kept := self._keeps_addresses and is_foreign:
                server.setsockopt(socket.IPPROTO_IP, socket.IP_TRANSPARENT, 1)
                server.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, MARK)
            server.setsockopt(socket.IPPROTO_IP, _IP_BIND_ADDRESS_NO_PORT, 1)
            server.bind((address if is_kept else STAND_IN, 0))
            with contextlib.suppress(BlockingIOError):
                server.connect((own[0], self._ports[listener]))
            _Connection(client, server, self._connections)
            unless_joined.pop_all()

    def _pass_request(self, listener: socket.socket, events: int) -> None:
        data, arrival, _, client = listener.recvmsg(_CHUNK_BYTES, socket.CMSG_SPACE(32))
        if not (flow := self._flows.get(key := (listener, client, tuple(arrival)))):
            self._forget_flows(MOST_FLOWS - 1)
            flow = self._flows[key] = _Flow()
            _watch(flow.inside, _READ, functools.partial(self._pass_reply, key))
        self._note_use(key)
        flow.inside.sendto(data, (self._own_addresses()[0], self._ports[listener]))

    def _pass_reply(self, key: Any, events: int) -> None:
        listener, client, arrival = key
        data, (address, port) = self._flows[key].inside.recvfrom(_CHUNK_BYTES)
        # A socket that is bound to no address answers from the one that it sends to.
        if port == self._ports[listener] and address in (STAND_IN, *self._own_addresses()):
            self._note_use(key)
            listener.sendmsg([data], arrival, 0, client)

    def _note_use(self, key: Any) -> None:
        self._flows[key].used_at = time.monotonic()
        self._flows.move_to_end(key)

    def _forget_flows(self, most: int) -> None:
        while self._flows:
            key, flow = next(iter(self._flows.items()))
            if len(self._flows) <= most and time.monotonic() - flow.used_at < _FLOW_SECONDS:
                return
            _close(self._flows.pop(key).inside)

    def _own_addresses(self) -> list[str]:
        """The container's IPv4 addresses, which change as it gains and loses ports."""
        if time.monotonic() - self._addresses_at > 1:
            names = (name for _, name in socket.if_nameindex() if name.startswith("eth"))
            found = map(_address_of, sorted(names, key=lambda name: (len(name), name)))
            self._addresses = [*filter(None, found), UNADDRESSED]
            self._addresses_at = time.monotonic()
        return self._addresses


def _address_of(interface: str) -> str | None:
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as asker:
        answer = fcntl.ioctl(asker, _SIOCGIFADDR, os.fsencode(interface).ljust(40, b"\0"))
        return socket.inet_ntoa(answer[20:24])
    return None


def _enter(container: int) -> None:
    """Become the container's root, on its network. The container cannot see this process."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.setgroups([])
    if ctypes.CDLL(None, use_errno=True).setns(container, _CLONE_NEWUSER | _CLONE_NEWNET):
        sys.exit(f"Cannot enter the container to publish ports: {os.strerror(ctypes.get_errno())}")
    os.setgid(0)
    os.setuid(0)


if __name__ == "__main__":
    pairs = (map(int, each.split(":")) for each in sys.argv[3:])
    inherited = {socket.socket(fileno=descriptor): port for descriptor, port in pairs}
    _enter(int(sys.argv[1]))
    Forwarder(inherited, sys.argv[2] == "keep").serve(int(sys.argv[1]))
