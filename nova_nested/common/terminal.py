"""The user's end of an exec: this process's standard streams, joined to a command's."""

import argparse
import contextlib
import json
import os
import signal
import socket
import sys
from collections.abc import Iterator

from nova_nested.common import threads
from nova_nested.common.exceptions import ExecFailed
from nova_nested.protocol import exec_frames
from nova_nested.protocol.exec_frames import Kind

_STDIN = 0
_USUAL_WINDOW = (24, 80)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("server", metavar="<server>", help="The container's name or ID")
    parser.add_argument(
        "words",
        nargs="+",
        metavar="<command>",
        help="The program to run and its arguments. Put '--' before them",
    )
    parser.add_argument(
        "-i", "--interactive", action="store_true", help="Pass your standard input to the command"
    )
    parser.add_argument("-t", "--tty", action="store_true", help="Run the command in a terminal")
    parser.add_argument(
        "--user",
        metavar="<user>",
        help="Run the command as USER or USER:GROUP, by name or number (default: the user of the "
        "container's first process)",
    )


def run(connection: socket.socket, arguments: argparse.Namespace) -> int:
    """Return the command's exit status. Call it on the main thread."""
    with_input, with_terminal = arguments.interactive, arguments.tty
    channel = exec_frames.Channel(connection)
    terminal = {"term": os.environ.get("TERM", "xterm"), "window": _window()}
    command = {"command": arguments.words, "user": arguments.user}
    start = json.dumps(command | terminal if with_terminal else command)
    if len(start) > exec_frames.MAX_BYTES:
        raise ExecFailed("The command is over 256 KiB. Pass a script on standard input.")
    # A stream that was refused still holds the reason.
    with contextlib.suppress(OSError):
        channel.send(Kind.START, start.encode())
        if not with_input and not with_terminal:
            channel.send(Kind.STDIN)
    with contextlib.ExitStack() as undo:
        if with_terminal and os.isatty(_STDIN):
            undo.enter_context(_following_window(channel))
            if with_input:
                undo.enter_context(_raw_keys())
        if with_input:
            threads.start(_send_input, channel)
        return _show_output(channel)


def _show_output(channel: exec_frames.Channel) -> int:
    sinks = {Kind.STDOUT.value: sys.stdout.buffer, Kind.STDERR.value: sys.stderr.buffer}
    for kind, data in channel:
        if kind in sinks:
            sinks[kind].write(data)
            sinks[kind].flush()
        elif kind == Kind.EXIT and data:
            return data[0]
        elif kind == Kind.FAILURE:
            words = data[:1024].decode(errors="replace")
            raise ExecFailed("".join(filter(str.isprintable, words)))
    raise ExecFailed(
        "The connection ended before the command did. Check the server, and try again."
    )


def _send_input(channel: exec_frames.Channel) -> None:
    with contextlib.suppress(OSError):
        try:
            while data := os.read(_STDIN, exec_frames.CHUNK_BYTES):
                channel.send(Kind.STDIN, data)
        finally:
            channel.send(Kind.STDIN)


def _window() -> tuple[int, int]:
    with contextlib.suppress(OSError):
        size = os.get_terminal_size(_STDIN)
        return size.lines, size.columns
    return _USUAL_WINDOW


@contextlib.contextmanager
def _following_window(channel: exec_frames.Channel) -> Iterator[None]:
    def send() -> None:
        with contextlib.suppress(OSError):
            channel.send(Kind.RESIZE, exec_frames.WINDOW.pack(*_window()))

    # Sending may block, and the main thread has to go on showing output.
    earlier = signal.signal(signal.SIGWINCH, lambda *_: threads.start(send))
    try:
        yield
    finally:
        signal.signal(signal.SIGWINCH, earlier)


@contextlib.contextmanager
def _raw_keys() -> Iterator[None]:
    # Windows has neither, and can still run a command without a terminal.
    import termios
    import tty

    earlier = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSADRAIN, earlier)
