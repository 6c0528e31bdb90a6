"""Failures that the agent can explain."""

from nova_nested.protocol.messages import Cause


class AgentError(Exception):
    """A failure on the host. The text says what failed, why, and what to do."""

    def __init__(self, message: str, cause: Cause = Cause.HOST) -> None:
        super().__init__(message)
        self.cause = cause


class UnusableImage(AgentError):
    """The text follows "The image cannot be used:". No other host would do better."""

    def __init__(self, message: str) -> None:
        super().__init__(message, Cause.IMAGE_UNUSABLE)


class VolumeStalled(AgentError):
    """A volume does not answer. The same work may succeed later."""


class CannotShrink(AgentError):
    """A disk stays whole and larger than it should be, since its files or a copy do not fit."""


class CommandFailed(AgentError):
    """A program ended with an error."""

    def __init__(self, program: str, output: str, status: int = 1) -> None:
        self.output, self.status = output, status
        last_line = output.strip().rpartition("\n")[2]
        super().__init__(f"{program} failed: {last_line}")


class MonitorFailed(AgentError):
    """QEMU refused a command, or does not answer."""
