import base64

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nova_nested.common.exceptions import Unusable
from nova_nested.server_settings import container_config
from nova_nested.server_settings.container_config import Settings
from nova_nested.server_settings.healthcheck import Healthcheck
from nova_nested.server_settings.published_ports import PublishedPort as Port

WHOLE = """\
#container-config
env: {POSTGRES_PASSWORD: sécret}
entrypoint: [docker-entrypoint.sh]
command: [postgres, -c, fsync=on]
workdir: /srv
user: postgres
restart: on-failure      # or: never (the default), always
volumes: [/var/lib/postgresql]
ports: ["8080:80", "5353:53/udp"]
extra_hosts: {license: 192.0.2.7}
healthcheck: {test: [CMD, pg_isready], interval: 10s, timeout: 5s, retries: 3, start_period: 30s}
"""
MEANT = Settings(
    {"POSTGRES_PASSWORD": "sécret"},
    ("docker-entrypoint.sh",),
    ("postgres", "-c", "fsync=on"),
    "/srv",
    "postgres",
    "on-failure",
    ("/var/lib/postgresql",),
    (Port(8080, 80), Port(5353, 53, "udp")),
    {"license": ("192.0.2.7",)},
    Healthcheck(("CMD", "pg_isready"), 10, 5, 3, 30),
)


def parse(text):
    return container_config.parse(f"#container-config\n{text}".encode())


@pytest.mark.parametrize(
    "saved",
    [
        WHOLE.encode(),
        WHOLE.replace("\n", "\r\n").encode("utf-8-sig"),
        WHOLE.replace("\n", "\r").encode(),
        WHOLE.replace("\n", "\r\n").encode("utf-16"),
        f"\n{WHOLE}".replace("\n", "  \n").replace("#c", "# c").rstrip().encode(),
        WHOLE.replace("\n", "\n---\n", 1).encode(),
        f"---\n{WHOLE}".encode(),
        f"---\r\n{WHOLE}".encode("utf-16"),
        f"--- {WHOLE}...\n".encode(),
        f"%YAML 1.2\n---\n{WHOLE}---\n".encode(),
        f"# The shop's database\n\n---\n{WHOLE}".replace("\n", "\r").encode(),
        WHOLE.replace("#container-config", "## Container_Config:").encode(),
        WHOLE.replace("restart: on-failure", "Restart: On_Failure").encode(),
    ],
)
def test_it_means_the_same_however_it_was_saved(saved):
    assert container_config.of_user_data(base64.encodebytes(saved).decode()) == MEANT


OTHERS = [
    *(b"#cloud-config", b"\x1f\x8b", b"# container config\nfoo: 1"),
    *(b"#!/bin/sh\n#container-config\nls", b"#cloud-config\n#container-config\nruncmd: []"),
    b"files:\n- content: |\n    #container-config\n",
]


@pytest.mark.parametrize("other", [None, "é", *(base64.b64encode(b).decode() for b in OTHERS)])
def test_other_user_data_is_left_alone(other):
    assert container_config.of_user_data(other) is None


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("", Settings()),
        ("env:\ncommand:", Settings()),
        (
            "env: {A: 0123, B: no, C: 1.10, D: , E: ~}",
            Settings({"A": "0123", "B": "no", "C": "1.10", "D": "", "E": "~"}),
        ),
        ("env:\n- A=b=c\n- D=", Settings({"A": "b=c", "D": ""})),
        ("command: sh -c 'echo  a'\nentrypoint: []", Settings({}, (), ("sh", "-c", "echo  a"))),
        ("user: 12:34\nrestart: no", Settings(user="12:34")),
        ("volumes: [/a/, //a, /b/./c]", Settings(volumes=("/a", "/b/c"))),
        # YAML would take this for a number in base 60.
        ("ports:\n- 21:21", Settings(ports=(Port(21, 21),))),
        ("ports: 81-82:1-2/UDP", Settings(ports=(Port(81, 1, "udp"), Port(82, 2, "udp")))),
        ("ports: [{published: 81, target: 80}, '81:80']", Settings(ports=(Port(81, 80),))),
        (
            "extra_hosts: ['a:192.0.2.1', 'a=[::1]', 'b:::2']",
            Settings(extra_hosts={"a": ("192.0.2.1", "::1"), "b": ("::2",)}),
        ),
        (
            "healthcheck: {test: a || b, interval: 1m30s, start_interval: 500ms, timeout: 0}",
            Settings(healthcheck=Healthcheck(("CMD-SHELL", "a || b"), 90, start_interval=0.5)),
        ),
        ("healthcheck: {disable: true}", Settings(healthcheck=Healthcheck(("NONE",)))),
    ],
)
def test_values_are_taken_as_typed(text, meant):
    assert parse(text) == meant


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("user: a\nenviron: {A: hunter2}", "line 3: there is no such key. Use env, entrypoint"),
        ("env:\n  A: hunter2\n  A: b", "line 4: this key is there twice"),
        ("env:\n\tA: hunter2", "line 3: this is not YAML"),
        ("env:\n  A: 'hunter2\nuser: a", "line 4: this is not YAML, in what starts on line 3"),
        ("env:\n  A: *hunter2", "line 3: this is not YAML"),
        ("env:\n  A: !hunter2\n", "line 3: a value starts with ! or &"),
        ("env:\n  A: &hunter2\n", "line 3: a value starts with ! or &"),
        ("env:\n  A: {hunter2}", "line 3: a single value belongs here"),
        ("env:\n  A=hunter2", "line 3: write a variable under env as"),
        ('env:\n  A: "hunter2\\0"', "line 3: an escape gives"),
        ("command: sh -c 'hunter2", "line 2: a quote is not closed"),
        ("user: a\n---\nenv: {A: hunter2}", "line 4: a second document starts here"),
        ("user: a\nUser: b", "line 3: this key is there twice"),
        ("restart:always", "line 2: write each setting as"),
        ("restart: sometimes", "line 2: restart must be"),
        ("workdir: srv", "line 2: workdir must start with /"),
        ("user: a b", "line 2: write user as"),
        ("volumes: ['hunter2:/data']", "line 2: name only the container's own folder"),
        ("volumes: [/a/../..]", "name only the container's own folder"),
        ("volumes: [/]", "data cannot be all of /"),
        ("volumes: [/dev/shm]", "data cannot be all of /"),
        (f"volumes: [{'/a,' * 33}]", "more than 32 items"),
        ("ports: [80]", 'write a port as "HOST:CONTAINER"'),
        ("ports: ['127.0.0.1:80:80']", "Remove the address"),
        ("ports: [{published: 1, target: 1, host_ip: hunter2}]", "there is no such key"),
        ("ports: ['80:80', '80:81']", "this port of the host is there twice"),
        ("ports: ['0:80']", "from 1 to 65535"),
        ("ports: ['22:22']", "every host keeps port 22/tcp for ssh"),
        ("ports: ['8790-8799:1-10']", "every host keeps port 8797/tcp"),
        ("ports: ['1-2:80']", "differ in length"),
        ("ports: ['80:80/sctp']", "must be tcp or udp"),
        ("ports: ['1000-65535:1000-65535']", "more than 128 ports"),
        ("extra_hosts: {a: hunter2}", "with an IPv4 or IPv6 address"),
        ('extra_hosts: {"a\\nb": 192.0.2.1}', "only letters, digits"),
        ("extra_hosts: {a: 'fe80::1%eth0'}", "cannot name an interface"),
        ("healthcheck: {test: [hunter2]}", "write test as [CMD"),
        ("healthcheck: {interval: 10}", "write a time with its unit"),
        ("healthcheck: {interval: 1ms}", "from 100ms to 24h"),
        ("healthcheck: {retries: -1}", "retries must be a whole number"),
        ("command: " + "[" * 5000, "nested too deeply"),
        (f"command: [&a {'x' * 9000}{', *a' * 9}]", "over 64 KiB"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_without_any_value(text, says):
    with pytest.raises(Unusable) as error:
        parse(text)

    assert says in str(error.value)
    assert "hunter2" not in str(error.value)


def test_another_encoding_is_named():
    with pytest.raises(Unusable, match=r"line 2: this is not text\. Save it as UTF-8"):
        container_config.parse(WHOLE.encode("cp1252"))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(18, len(WHOLE)), st.text("!&*[]{}:-?|>'\"\\U9\n\t %@<=", max_size=6))
def test_any_slip_gives_settings_or_an_explanation(place, slip):
    try:
        found = container_config.parse((WHOLE[:place] + slip + WHOLE[place:]).encode())
    except Unusable as error:
        assert str(error).startswith("#container-config")
    else:
        assert all(isinstance(each, str) for each in (*found.env.values(), *(found.command or ())))
