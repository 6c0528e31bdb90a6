"""A PATCH that repeats what a resource already shows, as declarative tools send it."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from nova_nested.api import errors, routes
from nova_nested.api.call import Call
from nova_nested.api.policies import host as host_policy
from nova_nested.api.refusals import Refusal
from nova_nested.api.schemas import host, member, zone

_SINCE = (1, 7)
# Settings that would be refused although nothing changes, for want of a right or by a check.
_IGNORED_IF_SAME: Mapping[type, frozenset[str]] = {
    zone.ZoneChange: frozenset({"cpu_model"}),
    member.MemberChange: frozenset(member.MemberChange.__struct_fields__),
    host.HostChange: frozenset({"quarantined", "approved", "key_fingerprint"}),
}
# These also clear a host's offences, or a former key's approval, for one who may set them.
_HOST_RULES = {"quarantined": host_policy.QUARANTINE, "approved": host_policy.APPROVE}

Fields = dict[str, Any]


def trimmer(
    call: Call, patch: routes.Route, show: routes.Route, ids: Mapping[str, str]
) -> Callable[[Fields], Fields]:
    """Make a function that drops a body's repeated fields, and refuses a changed read-only one."""
    kind = patch.types["body"]
    fixed = set(show.types["return"].__struct_fields__).difference(kind.__struct_fields__)
    doubtful = fixed | _IGNORED_IF_SAME.get(kind, frozenset())

    def trim(sent: Fields) -> Fields:
        if call.microversion < _SINCE and (early := sorted(fixed & sent.keys())):
            raise Refusal.NeedsMicroversion.error(what=f"Repeating {early[0]}", version="1.7")
        if call.microversion < _SINCE or doubtful.isdisjoint(sent):
            return sent
        shown = msgspec.json.decode(msgspec.json.encode(show.handler(call, **ids)))
        same = {name for name in doubtful & sent.keys() if sent[name] == shown.get(name)}
        if changed := sorted((fixed & sent.keys()) - same):
            raise errors.ApiError(
                400,
                "read_only",
                f"The field {changed[0]} cannot be set, and differs from its present value. "
                "Leave it out, or read it again.",
            )
        if kind is host.HostChange:
            same -= _still_meant(call, sent, shown, same)
        return {name: value for name, value in sent.items() if name not in same}

    return trim


def _still_meant(call: Call, sent: Fields, shown: Fields, same: set[str]) -> set[str]:
    """The repeated fields of a host that have an effect all the same."""
    meant = {name for name, rule in _HOST_RULES.items() if call.may(rule, shown["project_id"])}
    is_approval = sent.get("approved") is True and "approved" not in same - meant
    # An approval is bound to the key that it names. A key by itself is a forgotten approval.
    if sent.get("key_fingerprint") and (is_approval or "approved" not in sent):
        meant.add("key_fingerprint")
    return meant
