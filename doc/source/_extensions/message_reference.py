"""The directive `messages`, which lists the messages of one kind below what the page says of it.

Its content is selectors: `PATH` or `PATH:NAME`. PATH is a pattern for files below nova_nested.
NAME is a function, a call or a variable around the string, or `log` for log lines. A message goes
to the selector that fits it best: one with a name, then one with the longest path. A first line
`form: SENTENCE` gives the sentence in which the code puts messages that are only a part of one.
"""

import dataclasses
import fnmatch
import functools
import re
from pathlib import Path
from typing import Any

import message_texts
from docutils import nodes
from message_texts import Message
from sphinx.util.docutils import SphinxDirective

ROOT = Path(__file__).parents[3]
PAGE = ROOT / "doc/source/reference/messages.md"

# Words that report no failure, or are a small part of a message that is listed.
NOT_LISTED = (
    *("__init__.py", "agent/*:claim", "agent/*:locked", "agent/moves/*:refuse"),
    *("agent/runtime/console.py", "agent/vm/runtime.py:refuse", "agent/package/switch.py:_problem"),
    *("agent/cli/devices.py:_section", "agent/cli/join.py:Outcome"),
    *("agent/daemon/service.py:ensure_running", "agent/package/upgrade.py:print"),
    *("api/errors.py:QUOTAS", "api/handlers/host.py:check_attachment"),
    *("api/handlers/move.py:told", "api/handlers/rebalance.py:told", "api/handlers/upgrade.py"),
    *("cloud/rest.py:_UNNAMED", "common/feature_advice.py:_NEEDS", "common/host_ports.py"),
    *("common/monitoring.py:status", "compute/host/meetings.py", "compute/moves/route.py:way"),
    *("compute/ports/tunnel.py:state", "compute/worker/joins.py", "controller/uplinks.py:_MARK"),
    *("controller/backups/backup_conditions.py:_USUAL", "controller/packing/survey.py"),
    *("middleware/rebuilds.py:mismatch", "sandbox/tickets.py:Purpose"),
    *("scheduler/ports.py:hosts", "scheduler/ports.py:refusal_in_place"),
    *("scheduler/room.py:smaller", "controller/drain/drain_plan.py:more"),
    # The page on conditions has these.
    *("controller/reasons.py", "controller/remedies.py", "controller/zone_healing/waiting.py"),
)

_DIRECTIVE = re.compile(r"(?ms)^```\{messages\}\n(.*?)^```")


@dataclasses.dataclass(frozen=True)
class Kind:
    selectors: tuple[str, ...]
    form: str

    @classmethod
    def parse(cls, lines: list[str]) -> "Kind":
        form = lines[0].removeprefix("form: ") if lines[0].startswith("form: ") else ""
        return cls(tuple(" ".join(lines[1:] if form else lines).split()), form)


def kinds(page: str) -> list[Kind]:
    return [Kind.parse(each.splitlines()) for each in _DIRECTIVE.findall(page)]


@functools.cache
def by_selector() -> dict[str | None, list[Message]]:
    """All messages. Those that no selector fits are under None."""
    selectors = [*NOT_LISTED, *(e for kind in kinds(PAGE.read_text()) for e in kind.selectors)]
    ranked = sorted(selectors, key=lambda each: (":" not in each, -len(each.partition(":")[0])))
    found: dict[str | None, list[Message]] = {each: [] for each in (None, *selectors)}
    for message in message_texts.find(ROOT):
        found[next((each for each in ranked if _fits(each, message)), None)].append(message)
    return found


def entries(kind: Kind) -> list[Message]:
    """A kind's messages as the reader meets them, each once, in the order of the alphabet."""
    found = {}
    for message in (each for selector in kind.selectors for each in by_selector()[selector]):
        is_part = kind.form and not message.text[0].isupper()
        text = kind.form.format(message.text.removesuffix(".")) if is_part else message.text
        words = " ".join(re.findall(r"\w+", text.lower()))
        found.setdefault(words, dataclasses.replace(message, text=text))
    return [found[each] for each in sorted(found)]


def _fits(selector: str, message: Message) -> bool:
    path, _, name = selector.partition(":")
    return (not name or name in message.names) and fnmatch.fnmatchcase(message.path, path)


class Messages(SphinxDirective):
    has_content = True

    def run(self) -> Any:
        self.env.note_reread()
        items = nodes.bullet_list(bullet="-")
        for each in entries(Kind.parse(list(self.content))):
            line = nodes.paragraph("", each.text)
            if each.code:
                line += [nodes.Text(" ("), nodes.literal("", each.code), nodes.Text(")")]
            items += nodes.list_item("", line)
        return [items]


def setup(application: Any) -> None:
    application.add_directive("messages", Messages)
