"""`host reclaim --force`, with a fake of the API's client."""

import io
from unittest import mock

import pytest
from osc_lib import exceptions

from nova_nested.client.commands import host
from nova_nested.client.resources import Child, Host

LOST, CHILD = Host(id="h", name="lost"), Child(id="c", name="db", project_id="p")


@pytest.fixture
def app():
    made = mock.Mock(stderr=io.StringIO())
    made.client_manager.nested_compute.find_host.return_value = LOST
    made.client_manager.nested_compute.children.return_value = [CHILD]
    return made


def reclaim(app, *words, typed=None):
    """`typed` is the answer at a terminal, if there is one."""
    command = host.ReclaimHost(app, None)
    terminal = mock.Mock(isatty=lambda: typed is not None, readline=lambda: typed)
    with mock.patch("sys.stdin", terminal):
        command.take_action(command.get_parser("reclaim").parse_args(["lost", *words]))
    return app.client_manager.nested_compute.reclaim_host.call_args


def test_at_a_terminal_the_servers_that_were_listed_are_those_that_are_confirmed(app):
    assert reclaim(app, "--force", typed="y\n") == mock.call(LOST, True, servers=[CHILD])
    assert "'db' (c), of project p" in app.stderr.getvalue()


def test_nothing_is_reclaimed_unless_the_answer_is_yes(app):
    with pytest.raises(exceptions.CommandError, match="was not reclaimed"):
        reclaim(app, "--force", typed="\n")

    assert not app.client_manager.nested_compute.reclaim_host.called


def test_a_script_is_not_asked_and_may_name_the_servers(app):
    assert reclaim(app, "--force") == mock.call(LOST, True, servers=None)
    assert reclaim(app, "--force", "--server=c") == mock.call(LOST, True, servers=["c"])
    with pytest.raises(exceptions.CommandError, match="needs --force"):
        reclaim(app, "--server=c")
