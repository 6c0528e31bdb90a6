"""openstack nested server move"""

import argparse

from openstack import exceptions as sdk_errors
from osc_lib import exceptions

from nova_nested.client.commands import base


class MoveServer(base.NestedCommand):
    """Move a server to another host of a zone that you own

    A VM migrates live where it can. Any other server is stopped, moved with its disks and started
    again, and the cloud confirms the move for you. If the move fails, the server stays on its host.
    """

    EXAMPLES = ("server move web --host edge-2 --wait",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("server", metavar="<server>", help="The server's name or ID")
        parser.add_argument(
            "--host",
            metavar="<host>",
            help="The host to move the server to, by name or ID (default: the scheduler chooses)",
        )
        base.add_wait(parser, "the move has ended, and fail if the move fails")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        server = self.client.find_server(parsed_args.server)
        host = None if parsed_args.host is None else self.client.find_host(parsed_args.host)
        move = self.client.move_server(server, host)
        if not parsed_args.wait:
            return
        try:
            move = self.client.wait_for_move(move, wait=parsed_args.wait_timeout)
        except (sdk_errors.ResourceFailure, sdk_errors.ResourceTimeout) as error:
            raise exceptions.CommandError(error.message) from None
        print(move.message, file=self.app.stderr)
