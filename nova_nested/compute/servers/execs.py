"""Joining a user's stream to a host's, for one command in one container."""

import contextlib
import select
import socket
import threading

from nova_nested.common.exceptions import ExecFailed
from nova_nested.compute.exceptions import Explained, HostError
from nova_nested.compute.host.context import HostContext
from nova_nested.protocol import exec_frames, messages
from nova_nested.sandbox.tickets import Purpose, Terms


def issue(host: HostContext | None, server_id: str) -> messages.Ticket:
    """The user's ticket. A thread of the API waits for this, so it does not wait for the host."""
    if host is None or host.link.connection.channel is None:
        raise ExecFailed("The server's host is not connected. Try again once it is.")
    both = (Terms.of(host.record, each, server_id) for each in (Purpose.EXEC, Purpose.EXEC_USER))
    held = contextlib.ExitStack()
    try:
        for_host, for_user, end = held.enter_context(host.shared.streams.joined(*both))
    except Explained as error:
        raise ExecFailed(str(error)) from None

    def see_through() -> None:
        with held:
            try:
                host.link.tell_once(messages.Exec(server_id, for_host))
            except HostError as error:
                _tell_user(end, str(error))
            hang_up = select.poll()
            hang_up.register(end, select.POLLRDHUP)
            hang_up.poll()

    threading.Thread(target=see_through, daemon=True).start()
    return for_user


def _tell_user(end: socket.socket, failure: str) -> None:
    """Tell the user of a failure, in the host's place."""
    with contextlib.suppress(OSError):
        exec_frames.Channel(end).send(exec_frames.Kind.FAILURE, failure.encode())
