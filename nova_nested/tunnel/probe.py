"""Proving that this machine's Open vSwitch passes frames, on a small bridge of our own."""

import contextlib
import os
import secrets
import select
import time

from nova_nested.tunnel import switch, tap

BRIDGE = "br-nested-probe"
_TAPS = ("nested-probe0", "nested-probe1")
# Misses in a row. They are counted and not timed, so that a pause of this process is none.
_MISSES_BEFORE_REPAIR, _PATIENCE = 2, 8
_ANSWER_SECONDS = 0.5
_VIRTIO_HEADER = bytes(10)
# A local address, and the EtherType for experiments.
_SOURCE_AND_TYPE = b"\x02nnest\x88\xb5"
_PAYLOAD = bytes(46)


class Probe:
    """Sends frames into one tap, and expects them from the other."""

    def __init__(self) -> None:
        self._descriptors: list[int] = []
        self._misses = 0
        self._setup_error = ""
        # Why the switch is of no use, once it has been found so.
        self.problem: str | None = None

    def check(self) -> bool:
        """Send one frame, and update `problem`. Return whether a frame has passed."""
        if not self._descriptors or self._misses == _MISSES_BEFORE_REPAIR or self.problem:
            self._prepare()
        has_passed = self._passes()
        self._misses = 0 if has_passed else self._misses + 1
        if has_passed:
            self.problem = None
        elif self._misses >= _PATIENCE:
            self.problem = f"Open vSwitch passes no frames. Check ovs-vswitchd. {self._setup_error}"
            self.problem = self.problem.strip()
        return has_passed

    def _prepare(self) -> None:
        """Make the taps and the bridge, which are safe to make again."""
        self._setup_error = ""
        try:
            if not self._descriptors or not all(map(switch.is_up, _TAPS)):
                self._open_taps()
            _add_bridge()
        except OSError as error:
            self._setup_error = str(error)

    def _open_taps(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())
        for name in _TAPS:
            self._descriptors.append(descriptor := tap.open_for_tunnel(name))
            tap.keep(descriptor)
            switch.disable_ipv6(name)
        switch.run_batch("ip", (f"link set dev {name} arp off up" for name in _TAPS))

    def _passes(self) -> bool:
        """A frame that was sent earlier counts too, since a busy switch is late."""
        deadline, has_passed = time.monotonic() + _ANSWER_SECONDS, False
        with contextlib.suppress(OSError, ValueError):
            sender, receiver = self._descriptors
            # The kernel has no flow for a new destination, and so needs ovs-vswitchd.
            destination = b"\x06" + secrets.token_bytes(5)
            os.write(sender, _VIRTIO_HEADER + destination + _SOURCE_AND_TYPE + _PAYLOAD)
            poll = select.poll()
            poll.register(receiver, select.POLLIN)
            while poll.poll(0 if has_passed else max(deadline - time.monotonic(), 0) * 1000):
                has_passed |= _SOURCE_AND_TYPE in os.read(receiver, 2048)
        return has_passed


def remove() -> None:
    switch.vsctl("--no-wait", "--if-exists", "del-br", BRIDGE)
    switch.delete(_TAPS)


def _add_bridge() -> None:
    """Add the bridge, on the datapath that the machine's other bridges have."""
    query = ("--bare", "--columns=name", "find", "bridge", "datapath_type=netdev")
    datapath = "netdev" if set(switch.vsctl(*query).split()) - {BRIDGE} else "system"
    words = ["--no-wait", "--may-exist", "add-br", BRIDGE]
    words += ["--", "set", "bridge", BRIDGE, f"datapath_type={datapath}"]
    for name in _TAPS:
        words += ["--", "--may-exist", "add-port", BRIDGE, name]
    switch.vsctl(*words)
