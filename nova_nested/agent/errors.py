"""Failures that the agent can explain."""

from nova_nested.protocol.messages import Cause


class AgentError(Exception):
    """The text says what failed, why, and what to do."""

    def __init__(self, message: str, cause: Cause = Cause.HOST) -> None:
        super().__init__(message)
        self.cause = cause
