"""openstack nested zone rebalance"""

import argparse

from openstack import exceptions as sdk_errors
from osc_lib import exceptions

from nova_nested.client import rebalances
from nova_nested.client.commands import base, zone


class RebalanceZone(base.NestedCommand):
    """Move servers between the hosts of a zone that you own, to match the zone's packing

    With the packing 'spread', a rebalance evens out the hosts. With 'pack', it empties as many
    hosts as it can. Servers move one at a time. No server is stopped unless you pass --cold, and
    pinned servers stay where they are.
    """

    EXAMPLES = ("zone rebalance edge --dry-run", "zone rebalance edge --cold --wait")

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        zone.add_zone(parser)
        parser.add_argument(
            "--cold",
            action="store_true",
            help="Also move the servers that must be stopped for a move, such as containers",
        )
        instead = parser.add_mutually_exclusive_group()
        for flag, summary in (
            ("--dry-run", "Change nothing. List which servers would move, be stopped, or stay"),
            ("--show", "Start no rebalance. Show the progress of the latest rebalance"),
            (
                "--cancel",
                "Cancel the running rebalance. The current move finishes, and no move is undone",
            ),
        ):
            instead.add_argument(flag, action="store_true", help=summary)
        base.add_wait(parser, "the rebalance has ended, and fail if a move fails")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        if parsed_args.cold and (parsed_args.show or parsed_args.cancel):
            raise exceptions.CommandError(
                "--cold is for a new rebalance, or its dry run. Leave it out with --show and "
                "--cancel."
            )
        if parsed_args.dry_run and parsed_args.wait:
            raise exceptions.CommandError("A dry run starts nothing to wait for. Leave out --wait.")
        found = self.client.find_zone(parsed_args.zone)
        if parsed_args.cancel:
            rebalance = self.client.cancel_rebalance(found)
        elif parsed_args.show:
            rebalance = self.client.get_rebalance(found)
            self._say(*rebalances.in_words(rebalance))
        else:
            ask = self.client.rebalance_plan if parsed_args.dry_run else self.client.rebalance_zone
            rebalance = ask(found, parsed_args.cold)
            self._tell_of_plan(rebalance, parsed_args.cold)
        if parsed_args.wait:
            self._wait(rebalance, parsed_args)
        elif parsed_args.show or parsed_args.cancel:
            self._say(f"The rebalance is {rebalance.state}. {rebalance.message}")

    def _tell_of_plan(self, plan: rebalances.Rebalance, is_cold: bool) -> None:
        self._say(*rebalances.in_words(plan))
        if not plan.moves and not plan.staying:
            self._say(f"No move would {plan.packing} the zone's servers better.")
        if not is_cold and any("to be stopped" in each["reason"] for each in plan.staying):
            self._say("To move the servers that have to be stopped, pass --cold.")

    def _wait(self, rebalance: rebalances.Rebalance, parsed_args: argparse.Namespace) -> None:
        try:
            ended = self.client.wait_for_rebalance(
                rebalance,
                wait=parsed_args.wait_timeout,
                callback=lambda progress: print(progress, file=self.app.stderr),
            )
        except (sdk_errors.ResourceFailure, sdk_errors.ResourceTimeout) as error:
            raise exceptions.CommandError(error.message) from None
        if ended.state == "cancelled" and not parsed_args.cancel:
            raise exceptions.CommandError(ended.message)
        self._say(ended.message)

    def _say(self, *lines: str) -> None:
        self.app.stdout.writelines(f"{each}\n" for each in lines)
