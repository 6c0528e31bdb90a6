"""Joining a user's stream to a host's, for one command, log or copy of one server."""

import contextlib
import select
import socket
from collections.abc import Callable

from nova_nested.common import threads
from nova_nested.compute.exceptions import Explained, HostError
from nova_nested.compute.host.context import HostContext
from nova_nested.protocol import exec_frames, messages
from nova_nested.protocol.requests import Request
from nova_nested.protocol.user_streams import CopyFiles, ReadLog, Use
from nova_nested.sandbox.tickets import Purpose, Terms

_REQUESTS: dict[Use, Callable[[str, messages.Ticket], Request]] = {
    Use.EXEC: messages.Exec,
    Use.LOGS: ReadLog,
    Use.FILES: CopyFiles,
}


def issue(host: HostContext | None, server_id: str, use: Use) -> messages.Ticket | str:
    """The user's ticket, or a refusal. The API waits for this, so it does not wait for the host."""
    if host is None or host.link.connection.channel is None:
        return "The server's host is not connected. Try again once it is."
    both = (Terms.of(host.record, each, server_id) for each in (Purpose.EXEC, Purpose.EXEC_USER))
    held = contextlib.ExitStack()
    try:
        for_host, for_user, end = held.enter_context(host.shared.streams.joined(*both))
    except Explained as error:
        return str(error)

    def see_through() -> None:
        with held:
            try:
                host.link.tell_once(_REQUESTS[use](server_id, for_host))
            except HostError as error:
                _tell_user(end, str(error))
            hang_up = select.poll()
            hang_up.register(end, select.POLLRDHUP)
            hang_up.poll()

    threads.start(see_through)
    return for_user


def _tell_user(end: socket.socket, failure: str) -> None:
    """Tell the user of a failure, in the host's place."""
    with contextlib.suppress(OSError):
        exec_frames.Channel(end).send(exec_frames.Kind.FAILURE, failure.encode())
