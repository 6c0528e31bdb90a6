"""Python names that operators' files and other people's plugins use."""

import pkgutil

import pytest

NAMES = """
    agent.attachments.base:Attachment agent.config:Config agent.errors:AgentError
    agent.commands:CommandFailed agent.runtimes.base:Runtime agent.runtimes.base:Prepared
    agent.server:Places agent.server:ServerRecord
    protocol.messages:CommitImage protocol.messages:Port protocol.messages:ServerSpec
    wiring.base:Wiring wiring.base:CannotWire db.records:Plug db.records:Host
    ml2:NestedMechanismDriver client.proxy:Proxy
"""


@pytest.mark.parametrize("name", NAMES.split())
def test_a_released_name_is_still_there(name):
    assert callable(pkgutil.resolve_name(f"nova_nested.{name}"))
