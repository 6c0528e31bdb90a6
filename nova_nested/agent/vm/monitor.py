"""Talking to a VM's QEMU."""

import asyncio
import contextlib
from pathlib import Path
from typing import Any

from nova_nested.agent.errors import MonitorFailed
from nova_nested.agent.state.server import Places

_SECONDS, _ATTEMPTS = 30, 5


def socket_file(places: Places) -> Path:
    return places.run_folder / "monitor"


def execute(places: Places, command: str, arguments: Any = None, file: int | None = None) -> Any:
    """`file` is a descriptor to send along."""
    # Hosts that run only containers never pay for this import.
    from qemu import qmp

    async def converse(attempts: int) -> Any:
        client = qmp.QMPClient(places.server_id)
        try:
            await client.connect(str(socket_file(places)))
            if file is not None:
                client.send_fd_scm(file)
            return await client.execute(command, arguments)
        except qmp.ConnectError as error:
            # An event can overtake QEMU's first answer, which the library takes for a refusal.
            if attempts == 1 or not isinstance(error.exc, qmp.qmp_client.NegotiationError):
                raise
        finally:
            with contextlib.suppress(qmp.QMPError, EOFError, OSError):
                await client.disconnect()
        return await converse(attempts - 1)

    try:
        return asyncio.run(asyncio.wait_for(converse(_ATTEMPTS), _SECONDS))
    except (qmp.QMPError, OSError) as error:
        raise MonitorFailed(f"QEMU did not take the command {command}: {error}") from None
