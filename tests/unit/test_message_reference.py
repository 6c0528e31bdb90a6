"""Every message can be found in the manual by its own words, beside what to do about it."""

import ast
import importlib
import re
import textwrap
from pathlib import Path

import pytest
from keystoneauth1 import exceptions

from nova_nested.agent import errors as agent_errors
from nova_nested.api import errors
from nova_nested.api.refusals import Refusal
from nova_nested.cloud import rest
from nova_nested.common import feature_advice
from nova_nested.common.exceptions import Unusable
from nova_nested.compute.exceptions import HostUnreachable
from nova_nested.controller import conditions
from nova_nested.controller.pools import pool_plan
from nova_nested.controller.reasons import Reason
from nova_nested.controller.remedies import Remedy
from nova_nested.protocol import token
from nova_nested.protocol.features import Feature
from nova_nested.server_settings import container_config

ROOT = Path(__file__).parents[2]
MESSAGES = (ROOT / "doc/source/reference/messages.md").read_text()
CONDITIONS = (ROOT / "doc/source/reference/conditions.md").read_text()


@pytest.fixture(scope="module")
def reference():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "doc/source/_extensions")
        return importlib.import_module("message_reference")


@pytest.fixture(scope="module")
def listed(reference):
    return [each.text for kind in reference.kinds(MESSAGES) for each in reference.entries(kind)]


def pieces(text):
    """The fixed words between the parts that are filled in."""
    return [
        each.strip() for each in re.split(r"…|\{\w*\}|%(?:\(\w+\))?s", text) if each.strip(" .:")
    ]


def test_every_message_is_in_a_list(reference):
    unlisted = {each.path: each.text for each in reference.by_selector()[None]}

    assert unlisted == {}, "Add each file to a list in doc/source/reference/messages.md."


def test_every_selector_is_used_once_and_fits_a_message(reference):
    selectors = [each for kind in reference.kinds(MESSAGES) for each in kind.selectors]
    selectors += reference.NOT_LISTED

    assert [each for each in selectors if selectors.count(each) > 1] == []
    assert [each for each in selectors if not reference.by_selector()[each]] == []


def test_every_list_stands_below_a_cause_and_a_remedy(reference):
    explained = re.findall(
        r"(?m)^### .+\n\n(?:.+\n)+\n\*\*What to do:\*\* (?:.+\n)+((?:\n```(?:.+\n)+)+)", MESSAGES
    )

    assert len(reference.kinds("".join(explained))) == MESSAGES.count("{messages}")


def test_the_sentence_around_a_part_is_one_that_the_code_has(reference):
    found = [each.text for group in reference.by_selector().values() for each in group]
    openings = [kind.form.partition("{}")[0] for kind in reference.kinds(MESSAGES)]

    assert [each for each in openings if not any(text.startswith(each) for text in found)] == []


def is_returned_failure(node):
    is_call = isinstance(node, ast.Return) and isinstance(node.value, ast.Call)
    return is_call and re.search("Error|Unusable|Refused|Failed", ast.unparse(node.value.func))


def test_all_words_that_are_raised_are_listed(listed):
    """This reads the source in a simpler way than the manual does."""
    page = "\n".join(listed)
    raised = {
        " ".join(piece.split()).strip(" .,:")
        for file in (ROOT / "nova_nested").rglob("*.py")
        if not {"lab", "tempest_plugin"} & set(file.relative_to(ROOT).parts)
        for statement in ast.walk(ast.parse(file.read_text()))
        if isinstance(statement, ast.Raise) or is_returned_failure(statement)
        for each in ast.walk(statement)
        if isinstance(each, ast.Constant) and isinstance(each.value, str)
        for piece in pieces(each.value)
        if len(piece.split()) > 3
    }

    assert len(raised) > 500
    assert sorted(each for each in raised if each not in page) == []


def failure_of(function, argument):
    with pytest.raises((Unusable, token.MalformedToken)) as caught:
        function(argument)
    return str(caught.value)


def real_messages():
    """As the product words them. `XX` and numbers stand for all that is filled in."""
    for each in Refusal:
        yield each.error(**dict.fromkeys(re.findall(r"\{(\w+)\}", each.detail), "XX")).detail
    yield errors.not_found("host").detail
    yield str(HostUnreachable(why="did not answer in time"))
    yield str(agent_errors.CommandFailed("XX", "XX"))
    yield rest.summary(exceptions.ConnectTimeout()).replace("Another service", "XX")
    yield feature_advice.refusal("The host lacks", [Feature.TPM]).replace("a TPM", "XX")
    yield failure_of(token.JoinToken.parse, "XX")
    yield failure_of(token.JoinToken.parse, f"{token.PREFIX}XX")
    for line in ("restart: XX", "workdir: XX", "user: a b", "ports: [XX]", "env: {a: 1, a: 2}"):
        yield failure_of(container_config.parse, f"#container-config\n{line}\n".encode())


def test_real_messages_are_found_with_all_their_words(listed):
    patterns = [
        re.compile("(?:XX|[0-9]+)".join(map(re.escape, each.split("…"))))
        for each in listed
        if pieces(each)
    ]

    assert [e for e in real_messages() if not any(p.fullmatch(e) for p in patterns)] == []


def test_parts_in_constants_helpers_and_exception_classes_are_written_out(reference, tmp_path):
    (tmp_path / "nova_nested").mkdir()
    (tmp_path / "nova_nested/advice.py").write_text('AGAIN = "Try again."\nMOST = 8\n')
    source = '''
        """No message is here."""
        from nova_nested import advice

        class Lost(Exception):
            msg_fmt = "The host %(how)s. Start it."

        def _refusal(verb, server):
            return f"Cannot {verb} server {server.name}. {advice.AGAIN}"

        def work(server, disks):
            LOG.debug("Nothing is wrong here")
            LOG.warning("Server %s has %d disks", server.id, disks)
            parser.add_argument("--disks", help="How many disks there are.")
            limit = f"A server has {advice.MOST} disks at most."
            if disks:
                raise ApiError(409, "server.full", f"{limit} Detach one.")
            raise Lost(how="is off") or _refusal("move", server) or _refusal("stop", server)
    '''
    (tmp_path / "nova_nested/work.py").write_text(textwrap.dedent(source))

    found = reference.message_texts.find(tmp_path)

    assert [(each.text, each.code) for each in found if each.path == "work.py"] == [
        ("The host is off. Start it.", ""),
        ("Cannot move server …. Try again.", ""),
        ("Cannot stop server …. Try again.", ""),
        ("Server … has … disks", ""),
        ("A server has 8 disks at most. Detach one.", "409 server.full"),
    ]


def rows(directive):
    blocks = re.findall(rf"(?ms)^```\{{{directive}\}}\n(.*?)^```", CONDITIONS)
    return dict(re.findall(r"(?m)^(\w+)(?:: (.+))?$", "".join(blocks)))


def test_every_reason_is_listed_and_a_false_one_has_advice():
    notes = rows("condition")

    assert notes.keys() == Reason.__members__.keys()
    assert [each for each in Reason if not (each.holds or each.remedy or notes[each.name])] == []


def test_all_other_advice_is_listed_with_its_state():
    states = rows("remedies")

    assert states.keys() == Remedy.__members__.keys() and all(states.values())
    assert "```{waits}" in CONDITIONS


def test_every_type_of_condition_has_a_heading():
    source = "".join(Path(each.__file__).read_text() for each in (conditions, pool_plan))
    types = set(re.findall(r'"((?:[A-Z][a-z]+)+)"', source))

    assert types == set(re.findall(r"(?m)^### (\w+)$", CONDITIONS))
