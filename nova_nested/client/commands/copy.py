"""openstack nested server cp"""

import argparse

from osc_lib import exceptions

from nova_nested.client.commands import base


class CopyServerFiles(base.NestedCommand):
    """Copy a file or a folder to or from a running container

    Write either the source or the target as SERVER:PATH. If the source ends in '/.', the folder's
    contents are copied instead of the folder. Your machine must reach the gateway's port.
    """

    EXAMPLES = ("server cp ./site web:/srv/", "server cp db:/var/log/postgresql ./logs")

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "source", metavar="<source>", help="What to copy: a local path, or SERVER:PATH"
        )
        parser.add_argument(
            "target", metavar="<target>", help="Where to copy it: SERVER:PATH, or a local path"
        )
        parser.add_argument(
            "-a",
            "--archive",
            action="store_true",
            help="Keep the files' user and group IDs (default: the files belong to root in the "
            "container, and to you on your machine)",
        )
        parser.add_argument(
            "-L",
            "--follow-link",
            action="store_true",
            help="If the source is a symbolic link, copy the link's target (default: copy the "
            "link)",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        if "-" in (parsed_args.source, parsed_args.target):
            raise exceptions.CommandError(
                "This command takes no tar archive on standard input or output. Name a file or a "
                "folder."
            )
        (sender, source), (receiver, target) = map(split, (parsed_args.source, parsed_args.target))
        if bool(sender) == bool(receiver):
            raise exceptions.CommandError(
                "Write just one side as SERVER:PATH. Start a local path that has a colon with ./"
            )
        compute = self.app.client_manager.sdk_connection.compute
        server = compute.find_server(sender or receiver, ignore_missing=False)
        copy = self.client.copy_from_server if sender else self.client.copy_to_server
        options = {"follow_link": parsed_args.follow_link, "keep_owners": parsed_args.archive}
        for path in copy(server, source, target, **options):
            print(f"Left out {path}: it is a device, a pipe or a socket.", file=self.app.stderr)


def split(side: str) -> tuple[str, str]:
    """The server, which is empty for a local path, and the path."""
    server, colon, path = side.partition(":")
    return (server, path) if server and colon and not side.startswith(("/", ".")) else ("", side)
