"""The move of one server, for openstacksdk."""

from typing import Any, cast

from openstack import exceptions, resource, utils

from nova_nested.client import calls


class Move(resource.Resource):
    """The latest move of a server that its zone's owner has asked for."""

    server_id = resource.Body("server_id", alternate_id=True)
    # moving, done or failed.
    state = resource.Body("state")
    message = resource.Body("message")
    source_host_id = resource.Body("source_host_id")
    host_id = resource.Body("host_id")
    created_at = resource.Body("created_at")


class MoveCalls(calls.Calls):
    """A part of `Proxy`."""

    def move_server(self, server: Any, host: Any = None) -> Move:
        """Start to move a server within a zone that the project owns, live where it can be."""
        return self._ask_of_move("POST", server, {"host_id": getattr(host, "id", host)})

    def get_move(self, server: Any) -> Move:
        """Get the latest move of a server."""
        return self._ask_of_move("GET", server)

    def wait_for_move(self, move: Move, interval: float = 0.5, wait: int | None = None) -> Move:
        """Wait for a move's end. Raises ResourceFailure with the cause, or ResourceTimeout."""
        for _ in utils.iterate_timeout(wait, "Gave up waiting. The move goes on.", interval):
            if (move := self.get_move(move.server_id)).state != "moving":
                break
        if move.state != "done":
            raise exceptions.ResourceFailure(move.message)
        return move

    def _ask_of_move(self, method: str, server: Any, body: object = None) -> Move:
        response = self._call(method, f"/servers/{calls.segment(server)}/move", "1.7", json=body)
        return cast(Move, Move.existing(**response.json()))
