"""The manual's pages as data: their blocks, and the commands in those."""

import dataclasses
import re
import subprocess
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "doc/source"
PROMPT = re.compile(r"([a-z0-9-]*[$#]) (.*)")
_PARTS = re.compile(
    r"^#+ (?P<heading>[^\n]+)$"
    r"|(?:`(?P<file>[^`\s]+)`:\n\n)?^(?P<indent> *)```(?P<language>\S*)[^\n]*\n"
    r"(?P<text>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)


@dataclasses.dataclass(frozen=True)
class Block:
    heading: str
    language: str
    text: str
    # The name with which the sentence before it ends, as in "Save this as `db.yaml`:".
    file: str | None


@dataclasses.dataclass(frozen=True)
class Command:
    prompt: str
    text: str
    shown: tuple[str, ...] = ()


def names():
    return sorted(str(each.relative_to(SOURCE).with_suffix("")) for each in SOURCE.rglob("*.md"))


def text(page):
    return (SOURCE / f"{page}.md").read_text()


def blocks(page):
    found, heading = [], ""
    for part in _PARTS.finditer(text(page)):
        if part["heading"]:
            heading = part["heading"]
        else:
            found.append(
                Block(heading, part["language"], textwrap.dedent(part["text"]), part["file"])
            )
    return found


def example(page, language, index=0):
    return [each.text for each in blocks(page) if each.language == language][index]


def commands(block):
    """An `sh` block is one script. A `console` block has prompts, and output below each command."""
    if block.language == "sh":
        return [Command("$", block.text)]
    if block.language != "console":
        return []
    found, lines = [], block.text.splitlines()
    while lines:
        start = PROMPT.fullmatch(lines[0])
        assert start, f"A console block starts with a prompt, and not with: {lines[0]}"
        del lines[0]
        typed, shown = start[2], []
        while lines and not _is_whole(typed):
            typed += f"\n{lines.pop(0)}"
        while lines and not PROMPT.fullmatch(lines[0]):
            shown.append(lines.pop(0))
        found.append(Command(start[1], typed, tuple(shown)))
    return found


def lacking(shown, output):
    """The lines that a page shows and a command did not print.

    `...` stands for any text. IDs, numbers, spacing and tables' rules differ between clouds.
    """
    printed = [_plain(each) for each in output.splitlines()]
    return [
        line
        for line in shown
        if (wanted := _plain(line)).strip(". ")
        and not any(re.fullmatch(_pattern(wanted), each) for each in printed)
    ]


def _plain(line):
    if re.fullmatch(r"[+\-\s]*", line):
        return ""
    line = re.sub(r"\b[0-9a-f]{8}[0-9a-f-]*\b|\b[0-9a-f]{4,}(?=\.\.\.)|\d+", "0", line)
    return " ".join(line.split())


def _pattern(line):
    return ".*".join(re.escape(each.strip()) for each in line.split("..."))


def _is_whole(script):
    if script.endswith("\\"):
        return False
    # bash only warns of a here-document that has not ended.
    checked = subprocess.run(["bash", "-n"], input=script, capture_output=True, text=True)
    return checked.returncode == 0 and not checked.stderr
