"""The frames of a link: calls, their answers, and news."""

from nova_nested.protocol import backups, messages
from nova_nested.protocol.report import Report
from nova_nested.protocol.requests import Request
from nova_nested.protocol.updates import UpdateProgress
from nova_nested.protocol.values import Amount, Word

Result = (
    messages.Done
    | messages.ImageWanted
    | messages.PeerUnreachable
    | messages.ConsoleOutput
    | messages.Exported
    | messages.Usage
    | messages.Measured
    | messages.PortSlots
    | messages.PeersConnected
    | messages.VolumesAttached
    | messages.VolumesWanted
    | messages.RunningVm
    | messages.MigrationProgress
    | backups.Thawed
    | UpdateProgress
    | Report
    | messages.Failure
)


class Call(messages.Message, frozen=True):
    """A request to the agent."""

    id: Amount
    request: Request
    # Of the API request that led to this, for the agent's log.
    request_id: Word | None = None


class Answer(messages.Message, frozen=True):
    """The outcome of the call with this ID."""

    id: Amount
    result: Result


class Changed(messages.Message, frozen=True):
    """All that an agent may say unasked: its next Report will differ."""
