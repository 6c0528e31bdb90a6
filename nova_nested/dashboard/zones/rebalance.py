"""Rebalancing a zone, and cancelling that."""

import contextlib
import functools
from collections.abc import Iterable
from typing import Any

from django.utils.translation import gettext_lazy as _
from horizon import forms
from openstack import exceptions

from nova_nested.dashboard import dialogs

_MOVE = _("%(server_name)s moves from %(source_host_name)s to %(host_name)s.")


class _Terms(dialogs.Form):
    cold = forms.BooleanField(
        label=_("Also move the instances that have to be stopped for it, such as containers"),
        required=False,
    )


class _ZoneDialog(dialogs.Dialog):
    index = "horizon:project:nested_zones:index"

    def fetch(self) -> Any:
        return self.client.get_zone(str(self.kwargs["zone_id"]))


class Start(_ZoneDialog):
    """A rebalance, with the plan that stops no server."""

    form_class, is_wide = _Terms, True
    page_title, submit_label = _("Rebalance Zone %(name)s"), _("Rebalance")

    @functools.cached_property
    def plan(self) -> Any:
        return self.client.rebalance_plan(self.subject)

    def describe(self) -> Iterable[str]:
        yield _("This moves instances, one at a time, to where the zone would place new ones.")
        yield _("The zone's history shows how it ends.")
        if not self.plan.moves:
            yield _("No move that leaves its instance running would improve the zone.")

    def affected(self) -> Iterable[str]:
        return (_MOVE % each for each in self.plan.moves)

    def obstacles(self) -> Iterable[str]:
        return (_("Cannot move %(server_name)s: %(reason)s") % each for each in self.plan.staying)

    def submit(self, data: dict[str, Any]) -> object:
        moves = self.client.rebalance_zone(self.subject, data["cold"]).moves
        return _("Moving %d instance(s).") % len(moves) if moves else _("No instance is moved.")


class Cancel(_ZoneDialog):
    """How far a zone's rebalance is, and ending it early."""

    page_title, submit_label = _("Stop Rebalancing Zone %(name)s"), _("Stop Rebalancing")

    def describe(self) -> Iterable[str]:
        yield _("This finishes the move that is under way, and begins no other.")
        with contextlib.suppress(exceptions.NotFoundException):
            latest = self.client.get_rebalance(self.subject)
            yield _("The latest rebalance is %(state)s. %(message)s") % latest.to_dict()

    def submit(self, data: dict[str, Any]) -> object:
        return _("The rebalance is %s.") % self.client.cancel_rebalance(self.subject).state
