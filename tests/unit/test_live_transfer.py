"""How long a live migration may take. The hosts, the streams and the clock are fakes."""

import contextlib
import types
from unittest import mock

import pytest

from nova_nested.compute.exceptions import Explained
from nova_nested.compute.moves import live_transfer
from nova_nested.protocol import messages

GIB, SECONDS_PER_GIB = 2**30, 800


@pytest.mark.parametrize(
    ("flavor_gb", "claimed_gb", "allowed_gb"),
    [(20, 20, 21), (0, 40, 41), (0, 10**6, 101), (20, 10**6, 21)],
    ids=["sized", "unsized", "unsized-and-lying", "sized-and-lying"],
)
def test_the_time_follows_the_size_of_the_disk(monkeypatch, flavor_gb, claimed_gb, allowed_gb):
    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now, sleep=lambda _: None)

    def ask(request, kind):
        if kind is messages.RunningVm:
            return messages.RunningVm(None, claimed_gb * GIB, 0)
        clock.now += 100
        return messages.MigrationProgress(disk_total=claimed_gb * GIB, disk_processed=clock.now)

    host = mock.Mock(**{"link.ask": ask})
    route = mock.Mock(stream=lambda *_: contextlib.nullcontext(("ours", "theirs")))
    monkeypatch.setattr(live_transfer, "Route", lambda *_: route)
    host.shared.conf.compute = types.SimpleNamespace(
        live_migration_seconds_per_gib=SECONDS_PER_GIB, call_timeout=60
    )
    monkeypatch.setattr(live_transfer, "time", clock)
    monkeypatch.setattr(live_transfer.peer_rpc, "ask", mock.Mock())
    monkeypatch.setattr(live_transfer.host_volumes, "mappings_of", lambda _: [])
    server = mock.Mock(flavor=mock.Mock(root_gb=flavor_gb, memory_mb=1024, swap=0, ephemeral_gb=0))
    source = live_transfer.LiveTransfer(host)
    source.enqueue(server.uuid, mock.Mock())

    with (
        pytest.raises(Explained, match=f"It took over {allowed_gb * SECONDS_PER_GIB} s"),
        source.sent(None, server, mock.Mock(migration_type="live-migration", status="queued")),
    ):
        pass
