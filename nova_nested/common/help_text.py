"""The layout of `--help`: paragraphs are wrapped, and examples are left as they are typed."""

import argparse
import textwrap
from collections.abc import Sequence

EXAMPLES_TITLE = "Examples:"


class Formatter(argparse.HelpFormatter):
    """Keeps paragraphs apart, and never breaks an option's name at a hyphen."""

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(" ".join(text.split()), width, break_on_hyphens=False)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        paragraphs = (
            each if each.startswith(EXAMPLES_TITLE) else "\n".join(self._split_lines(each, width))
            for each in text.strip().split("\n\n")
        )
        return textwrap.indent("\n\n".join(paragraphs), indent)


def examples(program: str, arguments: Sequence[str]) -> str:
    """A paragraph for an epilog, with one command line for each of `arguments`."""
    lines = (f"  {program} {each}".rstrip() for each in arguments)
    return "\n".join((EXAMPLES_TITLE, *lines)) if arguments else ""
