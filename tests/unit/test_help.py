"""Every command explains itself, and its reference is written from that help."""

import importlib.metadata
import re
import runpy
import shlex
import types

import pytest

from nova_nested.api import policies
from nova_nested.cmd import status
from nova_nested.common import conf
from nova_nested.gateway import conf as gateway_conf
from tests import pages

reference = types.SimpleNamespace(
    **runpy.run_path(str(pages.SOURCE / "_extensions/command_pages.py"))
)


@pytest.fixture(scope="module")
def parsers():
    found = reference.client_parsers()
    for program in reference.PROGRAMS:
        found |= reference.program_parsers(program)
    return found


def is_explained(text):
    return len((text or "").split()) >= 3 and text[0].isupper()


def test_every_command_and_argument_has_its_help(parsers):
    common = reference.common_options()

    lacking = [name for name, each in parsers.items() if not is_explained(each.description)]
    lacking += [
        f"{name}: {each.dest}"
        for name, parser in parsers.items()
        for each in reference.arguments(parser, common)
        if not is_explained(each.help)
    ]

    assert not lacking


def test_the_help_of_an_argument_names_its_default(parsers):
    common = reference.common_options()

    assert not [
        f"{name}: {each.dest}"
        for name, parser in parsers.items()
        for each in reference.arguments(parser, common)
        if each.default not in (None, False, [], {}, "==SUPPRESS==") and "default" not in each.help
    ]


def test_every_example_is_a_valid_use_of_its_command(parsers):
    examples = [(name, e) for name, each in parsers.items() for e in reference.examples(each)]

    for name, example in examples:
        assert f"{example} ".startswith(f"{name} ")
        # Only the `openstack` command itself knows the options that format output.
        own = re.sub(r" -f value| -c \w+", "", example.removeprefix(name))
        parsers[name].parse_args(shlex.split(own))
    assert len(examples) > 50


def test_help_keeps_paragraphs_apart_and_examples_whole(monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    entries = importlib.metadata.entry_points(group="openstack.nested_compute.v1")
    shown = {e.name: e.load()(None, None).get_parser(e.name).format_help() for e in entries}

    assert "\n\nThe container restarts" in shown["nested_server_update"]
    assert (
        "\n  openstack nested server update db --config db.yaml --wait\n"
        in shown["nested_server_update"]
    )


def test_the_reference_has_every_command_and_option(parsers):
    written = [reference.expand(pages.text(f"reference/{e}")) for e in ("cli", "operator-commands")]
    sections = dict(re.findall(r"(?ms)^#+ ([^\n]+)$(.*?)(?=^#|\Z)", "\n".join(written)))
    common = reference.common_options()

    # A group such as "nova-nested-manage db" is shown by its commands.
    assert all(re.fullmatch(r"nova-nested-manage \w+", each) for each in parsers.keys() - sections)
    for name in parsers.keys() & sections:
        for each in reference.arguments(parsers[name], common):
            assert all(f"`{option}" in sections[name] for option in each.option_strings), name
    for command, checks in status.CHECKS.items():
        assert all(
            f"| {each} | Check" in sections[f"nova-nested-status {command}"] for each in checks
        )


def test_the_reference_has_every_program_of_the_operator():
    scripts = importlib.metadata.distribution("nova-nested").entry_points.select(
        group="console_scripts"
    )

    assert scripts.names - set(reference.PROGRAMS) == {"nova-nested-agent", "nova-nested-lab"}


def test_every_option_and_policy_rule_has_its_help():
    groups = [*conf.list_opts(), *gateway_conf.list_opts()]
    # The others are keystoneauth's.
    own = [option for name, each in groups if name != conf.SERVICE_AUTH for option in each]

    assert not [each.name for each in own if not is_explained(each.help)]
    assert not [each.name for each in policies.list_rules() if not is_explained(each.description)]
