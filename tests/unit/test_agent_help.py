"""What `nova-nested-agent --help` tells a stranger."""

import argparse
import re
import shlex

import pytest

from nova_nested.agent.cli import main

PARSER = main.make_parser()
(COMMANDS,) = (e.choices for e in PARSER._actions if isinstance(e, argparse._SubParsersAction))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_explains_itself_and_each_of_its_arguments(name):
    summary, _, details = COMMANDS[name].description.partition("\n\n")

    assert summary in " ".join(PARSER.format_help().split())
    assert details
    assert all(each.help for each in COMMANDS[name]._actions)


@pytest.mark.parametrize("parser", [PARSER, *COMMANDS.values()], ids=["agent", *COMMANDS])
def test_the_help_fits_a_terminal_and_its_examples_parse(parser, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shown = parser.format_help()

    assert max(map(len, shown.splitlines())) <= 80
    for example in re.findall(r"^  nova-nested-agent ([^<\n]*)", shown, re.MULTILINE):
        PARSER.parse_args(shlex.split(example))
