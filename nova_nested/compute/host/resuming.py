"""Carrying a file to its end, across the cuts of its streams and of its hosts' links."""

import time
from collections.abc import Callable

import tenacity
from oslo_log import log

from nova_nested.compute.exceptions import HostFailed, HostUnreachable, TransferCut
from nova_nested.compute.host.connection import State
from nova_nested.compute.host.context import HostContext
from nova_nested.db import records
from nova_nested.protocol import extents, messages
from nova_nested.sandbox import tickets

LOG = log.getLogger(__name__)

# Before each try in a row that has brought nothing. After the last, the transfer is given up.
PAUSES = (1, 1, 2, 4, 8, 15, 15, 15)
# It is also given up after this long without progress, for tries that each take their time.
_PATIENCE_SECONDS = 300


def is_possible(*hosts: records.Host) -> bool:
    return all(each.has(messages.Capability.RESUMING) for each in hosts)


def is_cut(error: BaseException) -> bool:
    """Whether a transfer has failed for its stream or a link, and so may work again."""
    if isinstance(error, HostFailed):
        return error.cause is messages.Cause.TRANSFER_CUT
    return isinstance(error, HostUnreachable | TransferCut | extents.CutTransfer)


def arrived_at(host: HostContext, image: messages.Image) -> int | None:
    """Where the next stream of an image to this host has to start. None if it has all of it."""
    answer: messages.Message = host.link.ask(
        messages.ResumeImage(image),
        *(messages.ImageWanted, messages.Done),
        # It may be unpacking an image whose last answer was lost.
        extra_time=host.shared.conf.compute.build_timeout,
    )
    return answer.arrived if isinstance(answer, messages.ImageWanted) else None


def carry(
    host: HostContext,
    terms: tickets.Terms,
    arrived: Callable[[], int | None],
    send_from: Callable[[int], None],
) -> None:
    """Send what has not arrived, until all has. `terms` are those of the whole file.

    A host may lie about what has arrived. It gets one try a second at most, and no more time for
    them all than it would get for one slow stream and an outage.
    """

    def may_go_on(error: BaseException) -> bool:
        return is_cut(error) and host.link.connection.state is not State.REFUSED

    patiently = tenacity.Retrying(
        retry=tenacity.retry_if_exception(may_go_on),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, PAUSES)),
        stop=tenacity.stop_after_attempt(len(PAUSES))
        | tenacity.stop_after_delay(_PATIENCE_SECONDS),
        reraise=True,
    )
    advanced_at, furthest, tries = time.monotonic(), 0, 0
    deadline = advanced_at + host.shared.streams.longest_seconds(terms) + _PATIENCE_SECONDS
    cut: Exception | None = None
    while (claimed := patiently(arrived)) is not None:
        start, now = min(claimed, terms.size), time.monotonic()
        if start > furthest:
            advanced_at, furthest, tries = now, start, 0
        if cut:
            if tries == len(PAUSES) or now > min(deadline, advanced_at + _PATIENCE_SECONDS):
                raise cut
            LOG.info("Resuming the %s of %s at %d: %s", terms.purpose, terms.server_id, start, cut)
            time.sleep(PAUSES[tries])
            tries += 1
        try:
            send_from(start)
        except Exception as error:
            if not may_go_on(error):
                raise
            cut = error
        else:
            return
