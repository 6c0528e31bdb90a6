"""User data that looks like settings, and lacks #container-config."""

import base64

import pytest

from nova_nested.common.exceptions import Unusable
from nova_nested.server_settings import stray_settings


def encoded(text, encoding="utf-8"):
    return base64.b64encode(text.encode(encoding)).decode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "env: {A: hunter2}\r\nrestart: always\r\n",
        "#contianer-config\nEnv:\n\tA: hunter2",
        "#cloud-config\nenv: {A: hunter2}",
        "env: {A: hunter2}\n#container-config\n",
        "    env:\n      A: hunter2\n",
        '{"env": {"A": "hunter2"}}',
    ],
)
def test_our_keys_without_their_header_are_refused_without_any_value(text, encoding):
    with pytest.raises(Unusable, match=r"sets env.*Make #container-config its first") as error:
        stray_settings.check_header(encoded(text, encoding))

    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "looks_like_settings"),
    [
        ("#cloud-config\nuser: debian", True),
        ("## template: jinja\n#cloud-config\npackages: [git]", True),
        ("# From .env\nA=b\n\nexport C=d\n", True),
        ("services:\n  db:\n    image: postgres", True),
        ("environment: {A: b}\ncommand: serve", True),
        ("---\n#container-config\nenv: {A: b}", False),
        ("#!/bin/sh\nA=b\n", False),
        ("#!own\nenv: production", False),
        ("env: production\nlisten: 80\nworkers: 4", False),
        ('["env"]', False),
        ("\x1f\x8b", False),
        ("", False),
    ],
)
def test_other_user_data_is_told_from_settings(text, looks_like_settings):
    stray_settings.check_header(encoded(text))

    assert stray_settings.are_in(encoded(text)) == looks_like_settings
