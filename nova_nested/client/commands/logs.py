"""openstack nested server logs"""

import argparse
import contextlib
import datetime
import re
import sys

from nova_nested.client.commands import base

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([smhd])")
_SECONDS = re.compile(r"[0-9]{9,11}(\.[0-9]{1,9})?")


class ShowServerLogs(base.NestedCommand):
    """Print a server's log

    The log holds a container's standard output and standard error, or a VM's serial console. It
    includes the output from before a restart or an update. Your machine must reach the gateway's
    port.
    """

    EXAMPLES = ("server logs web --follow --tail 100", "server logs web --timestamps --since 30m")

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("server", metavar="<server>", help="The server's name or ID")
        parser.add_argument(
            "-f",
            "--follow",
            action="store_true",
            help="Keep printing new output, until you interrupt the command",
        )
        parser.add_argument(
            "-t", "--timestamps", action="store_true", help="Start each line with its time, in UTC"
        )
        parser.add_argument(
            "-n",
            "--tail",
            type=count,
            metavar="<lines>",
            help="Print only this many lines from the end of the log (default: all)",
        )
        parser.add_argument(
            "--since",
            type=moment,
            metavar="<time>",
            help="Print only the lines since this time: an age such as 10m or 1h30m, a time such "
            "as 2027-01-31T08:00Z, or seconds since 1970. A time without a time zone is "
            "local",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        compute = self.app.client_manager.sdk_connection.compute
        server = compute.find_server(parsed_args.server, ignore_missing=False)
        wanted = base.given(parsed_args, "follow", "timestamps", "tail", "since")
        for chunk in self.client.server_logs(server, **wanted):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()


def count(text: str) -> int | None:
    if text != "all" and not re.fullmatch("[0-9]{1,18}", text):
        raise argparse.ArgumentTypeError("give a number of lines, or all")
    return None if text == "all" else int(text)


def moment(text: str) -> datetime.datetime:
    """A time in one of the forms of `docker logs`. One with no zone is local."""
    with contextlib.suppress(ValueError, OverflowError):
        if text and not _PART.sub("", text):
            seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
            return datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=seconds)
        if _SECONDS.fullmatch(text):
            return datetime.datetime.fromtimestamp(float(text), datetime.UTC)
        return datetime.datetime.fromisoformat(text).astimezone()
    raise argparse.ArgumentTypeError("give an age such as 10m, or a time such as 2027-01-31T08:00Z")
