"""openstack nested server"""

import argparse

from osc_lib import exceptions

from nova_nested.client.commands import base
from nova_nested.common import terminal
from nova_nested.common.exceptions import ExecFailed


class ExecInServer(base.NestedCommand):
    """Run a command in a container, and exit with its status"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        terminal.add_arguments(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        compute = self.app.client_manager.sdk_connection.compute
        server = compute.find_server(parsed_args.server, ignore_missing=False)
        with self.client.open_exec(server) as stream:
            try:
                return terminal.run(stream, parsed_args)
            except ExecFailed as error:
                raise exceptions.CommandError(str(error)) from None
