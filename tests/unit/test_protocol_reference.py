"""The protocol's reference says all that the code has, and nothing else."""

import json
import re
import runpy
from pathlib import Path

import msgspec
import pytest

from nova_nested.protocol import (
    dialing,
    exec_frames,
    extents,
    frames,
    messages,
    packages,
    peers,
    streams,
    token,
    tunnel_frames,
    wire,
)
from nova_nested.sandbox import conversation, tickets

SOURCE = Path(__file__).parents[2] / "doc/source"
EXTENSION = runpy.run_path(str(SOURCE / "_extensions/protocol_reference.py"))
WRITTEN = (SOURCE / "reference/protocol.md").read_text()
PAGE = re.sub(r"```\{protocol\} (\S+)\n```", lambda part: EXTENSION["markdown"](part[1]), WRITTEN)
ENTRIES = dict(re.findall(r"\{rubric\} (\w+)\n```\n(.*?)(?=^\(protocol-|^#|\Z)", PAGE, re.S | re.M))
# These pass only between a gateway and its worker.
LOCAL = {streams.Redeem, streams.Limits}


def test_every_message_is_described_with_all_of_its_fields():
    known = messages.Message.__subclasses__()
    for message in {e for e in known if e.__module__.startswith("nova_nested.protocol.")} - LOCAL:
        listed = re.findall(r"^- `(\w+)`", ENTRIES[message.__name__], re.MULTILINE)
        assert tuple(listed) == message.__struct_fields__


def test_every_link_leads_to_exactly_one_entry():
    targets = re.findall(r"^\((protocol-\w+)\)=", PAGE, re.MULTILINE)

    assert len(targets) == len(set(targets))
    assert set(re.findall(r"<(protocol-\w+)>", PAGE)) <= set(targets)


def test_every_result_is_named_by_a_request_or_is_the_usual_one():
    requests = EXTENSION["markdown"]("requests")

    for result in set(EXTENSION["MESSAGES"]["results"]) - {messages.Failure}:
        assert f"<protocol-{result.__name__.lower()}>" in requests


def test_no_entry_and_no_row_lacks_its_description():
    assert not re.findall(r"^.*\|  \|$", PAGE, re.MULTILINE)
    assert all(re.match(r"\n[A-Z]", text) for text in ENTRIES.values())


def test_a_field_shows_its_type_its_limits_its_default_and_its_comment():
    assert "- `status` (integer, at least 0, at most 255): The exit status as a" in ENTRIES["Exit"]
    assert "- `start` (boolean; default `true`)\n" in ENTRIES["CreateServer"]
    assert "- `via` ({ref}`Address <protocol-address>` or nil; optional): " in ENTRIES["Route"]
    assert "encoded as an array" in ENTRIES["Consumption"]


def test_the_examples_are_a_call_and_its_answer():
    shown = re.findall(r"```json\n(.*?)```", WRITTEN, re.DOTALL)
    call, answer = (msgspec.msgpack.encode(json.loads(each)) for each in shown)

    assert wire.FROM_HOST.read(answer) == frames.Answer(wire.CALLS.read(call).id, messages.Done())


@pytest.mark.parametrize(
    "words",
    [
        *(f"`{each}`" for each in (wire.AUTHORITIES_PATH, wire.JOIN_PATH, wire.LINK_PATH)),
        *(f"`{each}`" for each in (packages.PATH, packages.INDEX, dialing.PROTOCOL, token.PREFIX)),
        *(f"`{each}`" for each in (*wire.VERSIONS, *messages.BASE_CAPABILITIES)),
        *(f"`{each.decode().strip()}`" for each in (extents.MAGIC, extents.RESUMABLE_MAGIC)),
        f"on `/join` | {wire.MAX_JOIN_BYTES // 1024} KiB",
        f"agent on the link | {wire.MAX_FROM_HOST_BYTES // 1024} KiB",
        f"cloud on the link | {wire.MAX_TO_HOST_BYTES // 1024**2} MiB",
        f"more than {conversation.MOST_UNANSWERED} calls",
        f"expire after {tickets.LIFETIME_SECONDS} seconds",
        f"at most {exec_frames.MAX_BYTES // 1024} KiB",
        f"at most {tunnel_frames.MAX_BODY_BYTES} bytes",
        f"pings every {tunnel_frames.PING_SECONDS} seconds",
        f"silent for {tunnel_frames.SILENT_SECONDS} seconds",
        f"| {peers.FRAMES_PORT} | The connection carries the frames",
        f"| {peers.TRANSFERS_PORT} | The connection carries one stream",
    ],
)
def test_the_text_has_the_constants_of_the_code(words):
    assert words in " ".join(WRITTEN.split())
