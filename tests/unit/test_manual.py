"""What holds for every page of the manual. tests/functional/manual runs their commands."""

import re

import pytest

from nova_nested.agent.cli import main as agent
from tests import pages
from tests.unit.test_help import reference

PROGRAMS = r"openstack nested|nova-nested-(?:agent|manage|status)"
# What the `openstack` command itself adds to ours.
OUTPUT_OPTIONS = {"--help", "--format", "--column", "--sort-column"}
HISTORY = re.compile(
    r"\b(?:(?:first|second|previous|earlier|this) release|(?:older|old) (?:agent|worker))\b",
    re.IGNORECASE,
)


@pytest.fixture(scope="module")
def parsers():
    found = reference.client_parsers()
    found |= reference.with_commands("nova-nested-agent", agent.make_parser())
    for program in ("nova-nested-manage", "nova-nested-status"):
        found |= reference.program_parsers(program)
    return found


def mentions(page):
    """The words of each of our commands in a page's blocks and in its sentences."""
    typed = (each.text for block in pages.blocks(page) for each in pages.commands(block))
    prose = re.sub(r"(?ms)^ *```.*?^ *```", "", pages.text(page))
    inline = (" ".join(each.split()) for each in re.findall(r"`([^`]+)`", prose))
    for text in (*typed, *inline):
        for found in re.findall(rf"\b(?:{PROGRAMS}) (?:\\\n|[^\n|;)&>#'\"])*", text):
            yield found.replace("\\\n", "").partition(" -- ")[0].split()


def mistakes(words, parsers):
    bare = [each for each in words if re.fullmatch("[a-z][a-z-]*", each)]
    starts = (" ".join(bare[:count]) for count in range(1, len(bare) + 1))
    named = [each for each in starts if each in parsers]
    group = " ".join(bare)
    if any(each.startswith(f"{group} ") for each in parsers):
        return []
    if not named or any(each.startswith(f"{named[-1]} ") for each in parsers):
        return [f"No such command: {group}"]
    actions = (action for name in named for action in reference.arguments(parsers[name]))
    known = OUTPUT_OPTIONS | {each for action in actions for each in action.option_strings}
    given = (each.partition("=")[0] for each in words if each.startswith("--"))
    return [f"{named[-1]} has no {each}" for each in given if each not in known]


def test_every_command_and_option_that_the_manual_names_exists(parsers):
    named = [(page, words) for page in pages.names() for words in mentions(page)]

    assert len(named) > 300
    assert [(page, e) for page, words in named for e in mistakes(words, parsers)] == []


@pytest.mark.parametrize(
    "line",
    ["openstack nested host empty", "openstack nested host drain --now", "nova-nested-agent up"],
)
def test_a_wrong_command_is_noticed(parsers, line):
    assert mistakes(line.split(), parsers)


def test_every_page_with_commands_has_a_test_that_reads_it():
    tests = "".join(each.read_text() for each in (pages.ROOT / "tests/functional").rglob("*.py"))

    with_commands = [e for e in pages.names() if any(map(pages.commands, pages.blocks(e)))]

    assert "tutorials/quickstart" in with_commands
    assert [each for each in with_commands if f'"{each}"' not in tests] == []


def test_only_the_page_on_upgrades_speaks_of_other_releases():
    found = {page for page in pages.names() if HISTORY.search(" ".join(pages.text(page).split()))}

    assert found == {"operators/upgrade"}


def test_shown_output_may_differ_only_in_numbers_ids_spacing_and_what_is_left_out():
    printed = "+--+\n| web  | 0f2c6a1d-9b7e-4c35-a8d1-e6f4b3a29c70 | 7 |\nREADY at last"

    assert pages.lacking(["| web | 5f0c... | 12 |", "...", "READY ..."], printed) == []
    assert pages.lacking(["READY", "| db | ..."], printed) == ["READY", "| db | ..."]
