"""What a host can do with a user's exec."""

import base64

import pytest

from nova_nested.protocol import messages
from nova_nested.protocol.exec_frames import Channel, Kind
from tests.functional.harness import until
from tests.functional.hostile.rogue import stall


@pytest.fixture
def rogue(make_rogue):
    async def has_it(request):
        return messages.Done()

    rogue = make_rogue()
    rogue.tricks[messages.BeginImage] = has_it
    return rogue


@pytest.mark.guard("compute", "nova_nested.sandbox.tickets:Terms.admits=lambda *_: True")
def test_each_end_of_an_exec_opens_only_for_its_own_side(cloud, make, make_rogue, rogue):
    server, neighbour = make.running(rogue.zone), make_rogue(rogue.zone, connect=False)
    rogue.tricks[messages.Exec] = stall
    rogue.received.clear()

    answer = cloud.owner.nested_compute.post(
        f"/servers/{server.id}/exec", microversion="1.1"
    ).json()

    users = messages.Ticket(answer["home"], base64.b64decode(answer["secret"]))
    hosts = until(lambda: rogue.asked(messages.Exec))[0].ticket
    assert users.secret not in rogue.received
    assert cloud.owner.current_user_id.encode() not in rogue.received
    assert rogue.open_stream(users) is neighbour.open_stream(hosts) is None
    assert rogue.open_stream(hosts, with_certificate=False) is None
    with rogue.open_stream(hosts) as host, rogue.open_stream(users, with_certificate=False) as user:
        Channel(host).send(Kind.STDOUT, b"joined")
        assert next(iter(Channel(user))) == (Kind.STDOUT, b"joined")
    assert rogue.open_stream(users, with_certificate=False) is None


@pytest.mark.slow
def test_a_hosts_refusal_reaches_the_user_as_plain_text(cloud, make, rogue):
    async def refuse(request):
        return messages.Failure(messages.Cause.HOST, "\x1b[2Jno\nway")

    rogue.tricks[messages.Exec] = refuse

    assert cloud.exec(make.running(rogue.zone), "true", ok=False).endswith("says: ??2Jno way")
