"""The directives of the page on conditions, which take each message from the code.

Each line of their content is a name, and for two of them a colon and the page's own sentence.
"""

import re
from collections.abc import Iterable
from typing import Any

from sphinx.util.docutils import SphinxDirective

from nova_nested.controller.reasons import Reason
from nova_nested.controller.remedies import Remedy
from nova_nested.controller.zone_healing.waiting import Wait


class _Table(SphinxDirective):
    has_content = True

    def table(self, head: str, rows: Iterable[str]) -> Any:
        self.env.note_reread()
        lines = [head, "|---" * head.count(" | ") + "|---|", *rows]
        return self.parse_text_to_nodes("\n".join(lines))

    def named_lines(self) -> list[tuple[str, str]]:
        """The content, where an indented line continues the one before it."""
        lines = re.sub(r"\n +", " ", "\n".join(self.content)).splitlines()
        return [line.partition(": ")[::2] for line in lines]


class Reasons(_Table):
    """Reasons of one condition. The page's sentence adds to the message."""

    def run(self) -> Any:
        rows = (
            f"| `{name}` | {Reason[name].holds} | {_escaped(Reason[name].message)} | {more} |"
            for name, more in self.named_lines()
        )
        return self.table("| Reason | Status | Message | Notes |", rows)


class Remedies(_Table):
    """Advice that replaces a reason's usual advice. The page's sentence says in which state."""

    def run(self) -> Any:
        rows = (f"| {state} | {_escaped(Remedy[name])} |" for name, state in self.named_lines())
        return self.table("| State | Advice in the message |", rows)


class Waits(_Table):
    """Why a lost host's server is not started elsewhere."""

    def run(self) -> Any:
        rows = (f"| It {_escaped(each.fact)}. | {_escaped(each.remedy)} |" for each in Wait)
        return self.table("| Why the server waits | Advice in the message |", rows)


def _escaped(text: str) -> str:
    return re.sub(r"[^\w\s]|_", r"\\\g<0>", text)


def setup(application: Any) -> None:
    application.add_directive("condition", Reasons)
    application.add_directive("remedies", Remedies)
    application.add_directive("waits", Waits)
