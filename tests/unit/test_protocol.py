import contextlib

import msgspec
import pytest
from hypothesis import given, strategies

from nova_nested.protocol import frames, messages, token, wire
from tests.unit import samples

TOKEN = token.JoinToken("wss://gateway.example:8791", bytes(32), samples.an_id(2), bytes(24))
SIZE = {"vcpus": 8, "memory_mb": 16384, "disk_gb": 100}
REPORT = {
    "type": "Report",
    "agent_version": "1",
    "architecture": "x86_64",
    "size": SIZE,
    "runtimes": ["container"],
    "kvm": False,
    "servers": {},
}


def answer(result):
    return msgspec.msgpack.encode({"type": "Answer", "id": 0, "result": result})


def test_a_report_may_leave_out_what_has_a_default():
    assert wire.FROM_HOST.read(answer(REPORT)).result == samples.report()


@pytest.mark.parametrize(
    "frame",
    [
        "text",
        b"",
        b"\x91" * 100_000,
        answer({**REPORT, "traits": ["HW_CPU_X86_SGX"]}),
        answer({**REPORT, "size": {**SIZE, "vcpus": 2**31}}),
        answer({**REPORT, "size": {**SIZE, "vcpus": -1}}),
        answer({**REPORT, "agent_version": "1\nERROR forged"}),
        answer({**REPORT, "servers": {"../etc": "running"}}),
        answer({**REPORT, "servers": {samples.an_id(n): "running" for n in range(4097)}}),
        answer({"type": "Failure", "cause": "host", "message": "x" * 1025}),
        wire.encode(frames.Call(0, messages.DestroyServer(samples.an_id(1)))),
    ],
    ids=range(11),
)
def test_what_a_host_may_not_send_is_refused(frame):
    with pytest.raises(wire.ProtocolError):
        wire.FROM_HOST.read(frame)


@given(strategies.data())
def test_a_damaged_frame_is_refused_or_read_as_a_message_within_the_limits(data):
    frame = bytearray(answer({**REPORT, "servers": {samples.an_id(1): "running"}}))
    for _ in range(data.draw(strategies.integers(1, 4))):
        place = data.draw(strategies.integers(0, len(frame) - 1))
        frame[place : place + 1] = data.draw(strategies.binary(max_size=3))

    with contextlib.suppress(wire.ProtocolError):
        message = wire.FROM_HOST.read(bytes(frame))
        assert wire.FROM_HOST.read(wire.encode(message)) == message


@pytest.mark.parametrize("path", ["../x", "/etc/x", "a/../../x", "a//b", ".", "a\n"])
def test_a_config_drive_path_cannot_leave_its_folder(path):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(path, messages.RelativePath)


@pytest.mark.parametrize(
    "dress", ["{}", "  {}\n", "\ufeff{}\r\n", '"{}"', "'{}'", "| {} |", "\u00a0{}\t"]
)
def test_a_token_is_read_however_it_was_pasted(dress):
    text = TOKEN.format()

    assert token.JoinToken.parse(dress.format(f"{text[:40]}\r\n {text[40:]}")) == TOKEN


def test_every_slip_of_one_character_and_every_cut_is_noticed():
    text = TOKEN.format()
    # The last character has spare bits.
    for place in range(len(text) - 1):
        for damaged in (text[:place], text[:place] + chr(ord(text[place]) ^ 1) + text[place + 1 :]):
            with pytest.raises(token.MalformedToken):
                token.JoinToken.parse(damaged)


def test_a_token_keeps_its_secret_out_of_logs():
    assert "secret" not in repr(TOKEN)
