"""Writes the reference of the commands from their own parsers."""

import argparse
import contextlib
import importlib
import importlib.metadata
import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any
from unittest import mock

from oslo_config import cfg
from oslo_log import log

from nova_nested.cmd import status
from nova_nested.common import help_text

CLIENT = "openstack nested"
# The module with each program's main().
PROGRAMS = {
    "nova-nested-manage": "cmd.manage",
    "nova-nested-status": "cmd.status",
    "nova-nested-api": "api.main",
    "nova-nested-controller": "controller.main",
    "nova-nested-compute": "compute.main",
    "nova-nested-gateway": "gateway.main",
    "nova-nested-tunnel": "tunnel.main",
}
_PLACEHOLDER = re.compile(r"(?m)^```{(?:client-commands} (?P<noun>\w+)|operator-commands})\n```$")
# A quoted command, an option, a section of a file, a path, or a name with an underscore.
_CODE = re.compile(
    r"(?<!\w)'([^']+)'(?!\w)"
    r"|(?<![\w-])(--[a-z][a-z-]*|\[[a-z_]+\](?: [a-z]+_\w+)?|/etc/[\w./-]*\w|#container-config"
    r"|[a-z][a-z0-9]*_[\w.]*\w)"
)


def client_parsers() -> dict[str, argparse.ArgumentParser]:
    """The parser of each `openstack nested` command, without the options that format output."""
    found = {}
    for entry in importlib.metadata.entry_points(group="openstack.nested_compute.v1"):
        name, command = f"openstack {entry.name.replace('_', ' ')}", entry.load()(None, None)
        found[name] = argparse.ArgumentParser(
            name,
            description=command.get_description(),
            epilog=help_text.examples(CLIENT, command.EXAMPLES),
        )
        command.add_arguments(found[name])
    return dict(sorted(found.items()))


def program_parsers(program: str) -> dict[str, argparse.ArgumentParser]:
    """The parser of an operator's program, and those of its commands."""
    main = importlib.import_module(f"nova_nested.{PROGRAMS[program]}").main
    return dict(with_commands(program, _parser_of(program, main)))


def _parser_of(program: str, main: Callable[[], object]) -> argparse.ArgumentParser:
    """oslo.config builds its parser only as it parses, so ask the program for its help."""
    with (
        mock.patch.object(sys, "argv", [program, "--help"]),
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help,
        contextlib.suppress(SystemExit),
    ):
        main()
    return print_help.call_args.args[0]


def with_commands(
    name: str, parser: argparse.ArgumentParser
) -> Iterator[tuple[str, argparse.ArgumentParser]]:
    yield name, parser
    for word, below in _commands(parser).items():
        yield from with_commands(f"{name} {word}", below)


def _actions(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return parser._actions  # noqa: SLF001


def _commands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    return next((dict(e.choices or {}) for e in _actions(parser) if e.nargs == argparse.PARSER), {})


def common_options() -> set[str]:
    """The options that oslo.config and oslo.log give every program."""
    log.register_options(conf := cfg.ConfigOpts())
    parser = _parser_of("any", lambda: conf(["--help"], version="any"))
    return {option for each in _actions(parser) for option in each.option_strings}


def arguments(
    parser: argparse.ArgumentParser, left_out: Collection[str] = ("--help",)
) -> list[argparse.Action]:
    """A parser's own arguments, the positional ones first."""
    own = (
        each
        for each in _actions(parser)
        if each.nargs != argparse.PARSER
        and not any(option in left_out for option in each.option_strings)
        and not (each.help or "").startswith("The inverse of")
    )
    return sorted(own, key=lambda each: bool(each.option_strings))


def examples(parser: argparse.ArgumentParser) -> list[str]:
    return [each.strip() for each in (parser.epilog or "").splitlines()[1:]]


def _prose(text: str) -> str:
    """A help text as Markdown, with its full stop."""
    marked = _CODE.sub(lambda found: f"`{found[1] or found[2]}`", " ".join(text.split()))
    return marked if marked.endswith(".") else f"{marked}."


def _spelling(action: argparse.Action) -> str:
    value = action.metavar or ("|".join(action.choices) if action.choices else action.dest.upper())
    if not action.option_strings:
        return f"`{value}`"
    value = {0: "", argparse.OPTIONAL: f" [{value}]"}.get(action.nargs, f" {value}")
    return ", ".join(f"`{each}{value}`" for each in action.option_strings)


def _usage(name: str, parser: argparse.ArgumentParser, shown: list[argparse.Action]) -> str:
    """The command with what it requires. The table has the other options."""
    groups = [each for each in parser._mutually_exclusive_groups if each.required]  # noqa: SLF001
    choices = [each._group_actions for each in groups]  # noqa: SLF001
    grouped = [action for each in choices for action in each]
    words, rest = [name], [each for each in shown if each not in grouped]
    if any(each.option_strings and not each.required for each in rest):
        words.append("[options]")
    words += [_spelling(each) for each in rest if each.option_strings and each.required]
    words += [f"({' | '.join(map(_spelling, each))})" for each in choices]
    for each in (each for each in rest if not each.option_strings):
        shapes = {argparse.OPTIONAL: "[{}]", argparse.ONE_OR_MORE: "{}..."}
        words.append(shapes.get(str(each.nargs), "{}").format(_spelling(each)))
    return " ".join(words + ["COMMAND"] * bool(_commands(parser))).replace("`", "")


def _section(
    level: str, name: str, parser: argparse.ArgumentParser, left_out: Collection[str] = ("--help",)
) -> Iterator[str]:
    shown = arguments(parser, left_out)
    yield f"{level} {name}\n"
    yield from (f"{_prose(each)}\n" for each in (parser.description or "").split("\n\n"))
    yield f"Usage: `{_usage(name, parser, shown)}`\n"
    if shown:
        yield "| Argument | Meaning |\n|---|---|"
        for each in shown:
            spelling = _spelling(each).replace("|", "\\|")
            yield f"| {spelling} | {_prose(each.help or '')} |"
        yield ""
    yield from (f"Example: `{each}`\n" for each in examples(parser))


def client_reference(noun: str) -> str:
    """The commands for one kind of resource: a table of them, and a section for each."""
    own = {n: p for n, p in client_parsers().items() if n.startswith(f"{CLIENT} {noun} ")}
    lines = ["| Command | What it does |\n|---|---|"]
    for name, parser in own.items():
        link = f"[`{name.removeprefix(CLIENT).strip()}`](#{name.replace(' ', '-')})"
        lines.append(f"| {link} | {_prose((parser.description or '').splitlines()[0])} |")
    lines.append("")
    for name, parser in own.items():
        lines += _section("###", name, parser)
    return "\n".join(lines)


def program_reference(program: str) -> str:
    lines, common = [], common_options()
    for name, parser in program_parsers(program).items():
        if name == program or not _commands(parser):
            lines += _section("##" if name == program else "###", name, parser, common)
        if checks := status.CHECKS.get(name.removeprefix("nova-nested-status ")):
            lines.append("| Check | What it does |\n|---|---|")
            for title, check in checks.items():
                lines.append(f"| {title} | {_prose(inspect.getdoc(check).splitlines()[0])} |")
            lines.append("")
    return "\n".join(lines)


def expand(page: str) -> str:
    """Replace each of a page's placeholders with the reference that it stands for."""

    def written(found: re.Match[str]) -> str:
        noun = found["noun"]
        return client_reference(noun) if noun else "\n".join(map(program_reference, PROGRAMS))

    return _PLACEHOLDER.sub(written, page)


def setup(application: Any) -> None:
    # Unlike a directive's, these headings are the page's own, so that links can name them.
    def on_read(application: Any, name: str, source: list[str]) -> None:
        source[0] = expand(source[0])

    application.connect("source-read", on_read)
