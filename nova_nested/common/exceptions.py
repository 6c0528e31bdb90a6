"""The exceptions that several parts share. It imports nothing, for Nova's and the client's sake."""


class ConfigError(Exception):
    """The configuration cannot work. The text says what to set."""


class BadSigningRequest(ValueError):
    """A joining host has not proved that it has a key of the right kind."""


class LinkRefused(Exception):
    """A host may not connect. The text is for the agent's log."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class Unusable(Exception):
    """An image, a disk or a server may not pass. The text says what was found, and the remedy."""


class CannotWire(Exception):
    """A port cannot be given to a host. The text is for the server's owner."""


class StepFailed(Exception):
    """A step of the controller did not work. The text goes into a condition, for the owner."""


class BootFailed(Exception):
    """A pool's new parent did not become a host. The text is for the pool's owner."""

    def __init__(self, text: str, kind: str = "boot") -> None:
        """`kind` is a value of `common.standby.Limit`."""
        super().__init__(text)
        self.kind = kind


class MarkerNotFound(Exception):
    """The item after which a page should start does not exist."""


class ExecFailed(Exception):
    """A command was not run in a server, or its end is not known. The text says why."""
