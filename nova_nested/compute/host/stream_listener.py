"""The local socket on which the gateway redeems tickets."""

import socket

from oslo_log import log

from nova_nested.common import pki
from nova_nested.compute.host.streams import Streams
from nova_nested.protocol import streams, wire

LOG = log.getLogger(__name__)

_QUESTION_SECONDS = 2


def serve_forever(listening: socket.socket, issuer: Streams) -> None:
    """Answer the gateway. One thread is enough, since every answer is in memory."""
    while True:
        try:
            with listening.accept()[0] as gateway:
                gateway.settimeout(_QUESTION_SECONDS)
                _answer(gateway, issuer)
        except (OSError, ValueError, wire.ProtocolError) as error:
            LOG.warning("Cannot answer the gateway about a stream: %s", error)


def _answer(gateway: socket.socket, issuer: Streams) -> None:
    question = streams.QUESTIONS.read(gateway.recv(streams.MAX_LOCAL_BYTES))
    shown = pki.HostCertificate.from_der(question.certificate) if question.certificate else None
    if given := issuer.redeem(question.secret, shown):
        limits, end = given
        with end:
            socket.send_fds(gateway, [wire.encode(limits)], [end.fileno()])
