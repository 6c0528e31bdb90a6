"""openstack nested server move"""

import argparse

from openstack import exceptions as sdk_errors
from osc_lib import exceptions

from nova_nested.client.commands import base


class MoveServer(base.NestedCommand):
    """Move a server to another host of a zone that you own, live where it can be

    Otherwise the server is stopped for the move, and the move is confirmed for you.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("server", metavar="<server>", help="The server's name or ID")
        parser.add_argument(
            "--host", metavar="<host>", help="Its new host (default: the scheduler's choice)"
        )
        base.add_wait(parser, "the move is over")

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
