"""Records and messages to vary."""

import datetime
import uuid

import pytest

from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.protocol.report import Report

ON_BOTH_DATABASES = [
    pytest.mark.parametrize("url", ["sqlite", "mariadb"], indirect=True),
    pytest.mark.usefixtures("url"),
]
NOW = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC)
OWNER = "a" * 32
SIZE = messages.Size(8, 16384, 100)
FACTS = records.Facts(
    agent_version="1",
    architecture="x86_64",
    size=SIZE,
    runtimes=("container",),
    kvm=False,
    capabilities=("streams",),
)


def an_id(number):
    return str(uuid.UUID(int=number))


def zone(**fields):
    usual = {"id": an_id(1), "project_id": OWNER, "name": "edge", "availability_zone": "edge-a"}
    return records.Zone(**{**usual, "created_at": NOW, "updated_at": NOW, **fields})


def host(**fields):
    usual = {"id": an_id(2), "zone_id": an_id(1), "project_id": OWNER, "name": "web"}
    return records.Host(**{**usual, "created_at": NOW, "updated_at": NOW, **fields})


def served_host(**fields):
    usual = {"key_fingerprint": "k", "worker_id": "worker", "connected": True, "facts": FACTS}
    usual["networking"] = records.Networking(attachment="bridge", reason="")
    return host(**{**usual, **fields})


def parent(state=records.ParentState.RUNNING, size=SIZE, stands_on="compute-1"):
    return records.Parent(state=state, size=size, stands_on=stands_on)


def report(**fields):
    usual = {"agent_version": "1", "architecture": "x86_64", "size": SIZE, "kvm": False}
    return Report(**{**usual, "runtimes": ("container",), "servers": {}, **fields})
