"""The container's end of an exec: one command, joined to a stream."""

import contextlib
import dataclasses
import fcntl
import os
import select
import socket
import struct
import termios
import threading
from collections.abc import Callable
from typing import IO, Annotated

import msgspec
from msgspec import Meta

from nova_nested.agent.errors import AgentError
from nova_nested.agent.runtime.sessions import Session
from nova_nested.common import threads
from nova_nested.common.process import Process
from nova_nested.protocol import exec_frames
from nova_nested.protocol.exec_frames import Channel, Kind

_Argument = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
_Cells = Annotated[int, Meta(ge=0, lt=2**16)]
_END_OF_INPUT = b"\x04"
# More than a pipe or a terminal holds. The rest is from a process that the command has left behind.
_LAST_CHUNKS = 64
_GOODBYE_SECONDS = 300


class Command(msgspec.Struct, frozen=True):
    """The content of the frame START."""

    command: Annotated[tuple[_Argument, ...], Meta(min_length=1)]
    user: _Argument | None = None
    term: _Argument = "xterm"
    # Rows and columns, for a command that gets a terminal.
    window: tuple[_Cells, _Cells] | None = None


@dataclasses.dataclass(frozen=True)
class Running:
    """A command that has been started. With a terminal, `stdin` and STDOUT are its master."""

    stdin: IO[bytes]
    outputs: dict[Kind, IO[bytes]]
    # Readable once `status` no longer blocks.
    ended: IO[bytes]
    status: Callable[[], int]
    # None if it was over at once.
    process: Process | None


class NotExecutable(AgentError):
    """The container has no such program, or cannot run it. `status` is what a shell would give."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def serve(connection: socket.socket, start: Callable[[Command], Running]) -> None:
    """Serve an exec until the user closes the stream. Closing first could lose frames."""
    channel = Channel(connection)
    with connection, contextlib.suppress(OSError):
        kind, data = next(iter(channel), (None, b""))
        if kind != Kind.START:
            return
        try:
            command = msgspec.json.decode(data, type=Command)
            running = start(command)
        except NotExecutable as error:
            channel.send(Kind.STDERR, f"{error}\n".encode())
            channel.send(Kind.EXIT, bytes([error.status]))
        except (AgentError, OSError, ValueError, msgspec.DecodeError) as error:
            channel.send(Kind.FAILURE, f"The command was not run: {error}".encode())
        else:
            _relay(connection, channel, running, command.window is not None)
            return
        await_hang_up(connection)


def await_hang_up(connection: socket.socket) -> None:
    """Drop what the user still sends, until the user closes the stream."""
    connection.settimeout(_GOODBYE_SECONDS)
    while connection.recv(exec_frames.CHUNK_BYTES):
        pass


def _relay(
    connection: socket.socket, channel: Channel, running: Running, is_terminal: bool
) -> None:
    session, has_ended = running.process and Session(running.process), threading.Event()

    def serve_user() -> None:
        with running.stdin:
            _pass_input(channel, running.stdin, is_terminal)
            # What a command has left behind at its own end runs on, as under Docker.
            is_abandoned = not has_ended.is_set()
        if session and is_abandoned:
            session.hang_up()

    typist = threads.start(serve_user)
    try:
        with contextlib.ExitStack() as opened:
            for each in (running.ended, *running.outputs.values()):
                opened.enter_context(each)
            _pass_output(channel, running)
            status = running.status()
            has_ended.set()
            channel.send(Kind.EXIT, bytes([status]))
        typist.join(_GOODBYE_SECONDS)
    finally:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        # The host's owner runs this in a process of its own, which must last through the hang-up.
        typist.join(_GOODBYE_SECONDS)


def _pass_output(channel: Channel, running: Running) -> None:
    sources = {file.fileno(): kind for kind, file in running.outputs.items()}
    poller, last_chunks = select.poll(), _LAST_CHUNKS
    for each in (running.ended.fileno(), *sources):
        poller.register(each, select.POLLIN)
    while last_chunks:
        ready = {descriptor for descriptor, _ in poller.poll()}
        if ready == {running.ended.fileno()}:
            return
        last_chunks -= running.ended.fileno() in ready
        for each in ready & sources.keys():
            if data := _read(each):
                channel.send(sources[each], data)
            else:
                poller.unregister(each)


def _read(descriptor: int) -> bytes:
    """A terminal whose last process has gone gives an error in place of an end."""
    with contextlib.suppress(OSError):
        return os.read(descriptor, exec_frames.CHUNK_BYTES)
    return b""


def _pass_input(channel: Channel, stdin: IO[bytes], is_terminal: bool) -> None:
    for kind, data in channel:
        # Input that the command no longer takes is dropped.
        with contextlib.suppress(OSError, ValueError, struct.error):
            if kind == Kind.RESIZE:
                window = struct.pack("4H", *exec_frames.WINDOW.unpack(data), 0, 0)
                fcntl.ioctl(stdin, termios.TIOCSWINSZ, window)
            elif kind == Kind.STDIN and (data or is_terminal):
                _write_all(stdin, data or _END_OF_INPUT)
            elif kind == Kind.STDIN:
                stdin.close()


def _write_all(file: IO[bytes], data: bytes) -> None:
    while data:
        data = data[file.write(data) :]
