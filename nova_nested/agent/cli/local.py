"""The servers on a host, for its owner. This runs beside the agent, and needs no cloud."""

import functools
import socket
import threading
from collections.abc import Sequence

from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.runtime import execution
from nova_nested.agent.state import registry
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import plugins
from nova_nested.common.process import Process
from nova_nested.protocol.messages import Power

_TITLES = ("ID", "HOSTNAME", "RUNTIME", "STATE", "VCPUS", "MEMORY_MB", "DISK_GB", "ADDRESSES")


def listing(config: Config) -> str:
    rows = (_row(config, *each) for each in registry.stored_records(config).items())
    return table([_TITLES, *rows])


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def exec_stream(config: Config, name_or_id: str) -> socket.socket:
    """The user's end of an exec."""
    records = filter(None, registry.stored_records(config).values())
    found = [each for each in records if name_or_id in (each.spec.id, each.spec.hostname)]
    if len(found) != 1:
        raise AgentError(
            f"{len(found) or 'No'} servers here have that name or ID. "
            "Give an ID from 'nova-nested-agent servers'."
        )
    (record,) = found
    if _power(config, record) is not Power.RUNNING:
        raise AgentError("The server is not running. Start it first.")
    runtime = plugins.load("runtimes", config)[record.spec.runtime]
    start = functools.partial(runtime.execute, Places(config, record.spec.id))
    ours, theirs = socket.socketpair()
    # Not a daemon: it still has to hang up on a command whose user has gone.
    threading.Thread(target=execution.serve, args=(theirs, start)).start()
    return ours


def _row(config: Config, server_id: str, record: ServerRecord | None) -> tuple[str, ...]:
    if record is None:
        return (server_id, "-", "-", "damaged", *"----")
    spec, size = record.spec, record.spec.size
    addresses = ",".join(each.partition("/")[0] for port in spec.ports for each in port.addresses)
    amounts = map(str, (size.vcpus, size.memory_mb, size.disk_gb))
    return (
        server_id,
        spec.hostname,
        spec.runtime,
        _power(config, record),
        *amounts,
        addresses or "-",
    )


def _power(config: Config, record: ServerRecord) -> Power:
    return record.power(bool(Process.recall(Places(config, record.spec.id).process)))
