"""The worker's exceptions. Nova shows users the text of a NovaException, and of no other."""

from nova import exception

from nova_nested.protocol import messages
from nova_nested.sandbox import text

# A host cannot tell a lost server from one that is on its way, so its own advice is not passed on.
_NOT_THERE = (
    "The server is not on this host at present. If it is being moved or rebuilt, try again once "
    "that is over. Otherwise see 'openstack server event list'."
)


class Explained(exception.NovaException):
    """A failure, in words for the server's owner."""

    msg_fmt = "%(text)s"


class TransferCut(Explained):
    """The other host of a move has lost its link or its stream, and may be back soon."""


class HostError(exception.NovaException):
    """A request to a host did not work."""


class HostUnreachable(HostError):
    """The host gave no usable answer."""

    msg_fmt = "The delegated host %(why)s. Run 'nova-nested-agent status' on it."


class HostFailed(HostError):
    """The host answered that it could not do it."""

    msg_fmt = "The delegated host says: %(words)s"

    def __init__(self, failure: messages.Failure) -> None:
        self.cause = failure.cause
        is_missing = failure.cause is messages.Cause.SERVER_MISSING
        self.words = _NOT_THERE if is_missing else text.clean(failure.message)
        super().__init__(words=self.words)


class ImageUnusable(exception.ImageUnacceptable):
    """An image is refused. Its ID is left out, which would take the remedy's room in a fault."""

    msg_fmt = "The image cannot be used: %(reason)s"


class DiskRefused(exception.NovaException):
    """The copy of a disk is not what a host may send."""

    msg_fmt = "The delegated host sent a disk that is refused: %(reason)s."


class NetworkUnusable(exception.NovaException):
    """A server cannot have a port on this host."""

    msg_fmt = "%(reason)s"


class ChannelClosed(Exception):
    """The connection ended before the answer came."""


class Refused(Exception):
    """The server may not come to this host. The text says why."""
