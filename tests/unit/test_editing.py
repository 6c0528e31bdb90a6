"""Changing single variables of a #container-config leaves all else as it was."""

import dataclasses

import hypothesis
import pytest
from hypothesis import strategies

from nova_nested.common.exceptions import Unusable
from nova_nested.server_settings import container_config, editing

TYPED = """---
#container-config
ENV: &shared [KEPT=0123, GONE=x]
command: *shared
entrypoint: sh -c 'echo "né"'
user: 0100
restart: no
ports: [8080:80, 53:53]
volumes:
healthcheck: {test: [CMD, yes], interval: 1m30s}
"""
TEXT = strategies.text("aY0 \t\r\n\\\"'#&*!:,-?[{|>%@~é\x1b\x85\u2028\ufeff😀", max_size=6)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_other_settings_stay_as_they_were_typed(encoding):
    data = TYPED.replace("\n", "\r\n").encode(encoding)

    edited = editing.with_variables(data, {"GONE": None, "NEW": "no"})

    wanted = dataclasses.replace(container_config.parse(data), env={"KEPT": "0123", "NEW": "no"})
    assert container_config.parse(edited) == wanted


@hypothesis.given(TEXT.filter(lambda name: name and "=" not in name), TEXT)
@hypothesis.example("null", "")
@hypothesis.example("<<", "! &a #b\n\x85")
def test_any_name_and_value_arrive_as_they_are(name, value):
    assert container_config.parse(editing.with_variables(b"", {name: value})).env == {name: value}


def test_removing_the_last_setting_leaves_a_configuration():
    edited = editing.with_variables(b"#container-config\nenv: {A: b}\n", {"A": None})

    assert container_config.parse(edited) == container_config.Settings()


def test_a_change_that_changes_nothing_keeps_the_comments():
    assert editing.with_variables(TYPED.encode(), {"KEPT": "0123", "NONE": None}) == TYPED.encode()


def test_other_user_data_is_not_overwritten():
    with pytest.raises(Unusable, match="would be lost"):
        editing.with_variables(b"#cloud-config\npackages: [git]\n", {"A": "b"})
