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
    """A request from the worker to the agent."""

    # The worker numbers the calls of each connection from 0.
    id: Amount
    request: Request
    # The ID of the API request that led to the call. The agent shows it in its log.
    request_id: Word | None = None


class Answer(messages.Message, frozen=True):
    """The agent's result for one call."""

    # The ID of the call.
    id: Amount
    result: Result


class Changed(messages.Message, frozen=True):
    """The agent's next Report will differ from its last. The agent sends nothing else unasked."""
