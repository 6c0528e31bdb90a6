"""Whatever a host sends is refused as a ProtocolError, or is a message within the limits."""

import sys
from pathlib import Path

import atheris

from nova_nested.common.exceptions import BadSigningRequest

with atheris.instrument_imports(include=["nova_nested"]):
    from nova_nested.agent.cli import join
    from nova_nested.common import pki
    from nova_nested.protocol import frames, messages, token, wire
    from nova_nested.protocol.report import Report
    from nova_nested.sandbox import claims, text

ID = "00000000-0000-0000-0000-000000000001"
SIZE = messages.Size(1, 1, 1)
SEEDS = [
    frames.Changed(),
    frames.Answer(1, Report("1", "x86_64", SIZE, ("vm",), True, {ID: "running"})),
    frames.Answer(2, messages.Failure(messages.Cause.HOST, "words")),
    frames.Answer(3, messages.ConsoleOutput(b"log")),
    messages.Join(ID, bytes(24), join.signing_request(pki.key_pem(pki.new_key()))),
]


def check(data):
    for reader in (wire.FROM_HOST, wire.JOINS):
        try:
            message = reader.read(data)
            if isinstance(message, messages.Join):
                pki.requested_key(message.signing_request)
        except (wire.ProtocolError, BadSigningRequest) as error:
            assert text.clean(error).isprintable()
            continue
        assert reader.read(wire.encode(message)) == message
        if isinstance(getattr(message, "result", None), Report):
            assert claims.facts(message.result, SIZE).room == SIZE
    try:
        token.JoinToken.parse(token.PREFIX + data.decode(errors="replace"))
    except token.MalformedToken as error:
        assert "Copy" in str(error)


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS):
        (corpus / f"seed-{number}").write_bytes(wire.encode(seed))
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
