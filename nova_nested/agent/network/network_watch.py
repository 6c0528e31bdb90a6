"""Following what other programs do to the host's links, routes and nftables."""

import contextlib
import select
import socket
import time
from collections.abc import Callable

from nova_nested.agent.config import Config
from nova_nested.agent.network import bridge
from nova_nested.agent.system import background

_NETLINK_NETFILTER = 12
# By protocol, the kernel's multicast groups: links, and rules, routes and settings of both IP
# versions; then nftables.
_GROUPS = {socket.NETLINK_ROUTE: (1, 7, 8, 11, 19, 24, 25), _NETLINK_NETFILTER: (7,)}
# Some changes, such as that of a proxy neighbour, are not announced.
_LONGEST_WAIT, _SHORTEST_WAIT = 30, 1


def watch_forever(
    config: Config, repair: Callable[[], None], on_news: Callable[[], object]
) -> None:
    """Repair ports as the network changes. `on_news` hears when the physical networks change."""
    listening = [_listen(protocol, groups) for protocol, groups in _GROUPS.items()]
    # select() takes no descriptor above 1023, and a full host has many more.
    poller = select.poll()
    for kernel in listening:
        poller.register(kernel, select.POLLIN)
    known = bridge.physical_networks(config)
    while True:
        with background.logged("check the servers' ports"):
            repair()
        with background.logged("check the physical networks"):
            if known != (known := bridge.physical_networks(config)):
                on_news()
        time.sleep(_SHORTEST_WAIT)
        poller.poll(_LONGEST_WAIT * 1000)
        for kernel in listening:
            # Until none is left, or an overrun says that some were lost.
            with contextlib.suppress(OSError):
                while kernel.recv(65536, socket.MSG_DONTWAIT):
                    pass


def _listen(protocol: int, groups: tuple[int, ...]) -> socket.socket:
    kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
    kernel.bind((0, sum(1 << (group - 1) for group in groups)))
    return kernel
