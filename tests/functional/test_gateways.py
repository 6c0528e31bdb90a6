"""Two hosts of one zone, each with a gateway and a worker of its own."""

import json
import re

import pytest
import requests

from nova_nested.lab import layout
from tests.functional import second_pair, transfers
from tests.functional.guests import CONTAINER, COUNT_BOOTS
from tests.functional.harness import until
from tests.functional.second_pair import MONITOR_PORT

pytestmark = pytest.mark.slow


def metric(port, name):
    text = requests.get(f"http://127.0.0.1:{port}/metrics", timeout=30).text
    return sum(map(int, re.findall(rf"^nested_compute_{name} (\d+)", text, re.MULTILINE)))


@pytest.mark.parametrize("is_direct", [True, False], ids=["direct", "by the gateways"])
def test_a_server_moves_between_hosts_on_two_gateways_and_back(cloud, make, is_direct):
    for machine in () if is_direct else ("host-1", "host-2"):
        transfers.close_port(make, machine)
    second_pair.start(make)
    zone = make.zone()
    make.host(zone, "host-1")
    server = CONTAINER.start(make, zone, COUNT_BOOTS)
    cloud.console_with(server, "boot 1")
    data = cloud.in_guest(server, "head -c 50000000 /dev/urandom >/data; md5sum /data")
    far = make.host(zone, "host-2")
    make.cleanup.callback(make.delete_server, server)
    with cloud.agent_down("host-2"):
        file = cloud.state("host-2") / "identity.json"
        url = second_pair.URL
        file.write_text(json.dumps(json.loads(file.read_text()) | {"gateway_url": url}))
    until(lambda: metric(MONITOR_PORT, "hosts_linked"))
    cloud.host_with(far, "READY")

    for machine, port in (("host-2", MONITOR_PORT), ("host-1", layout.MONITOR_PORTS["compute"])):
        joined = metric(port, 'streams_total{purpose="leaving disk"}')
        cloud.admin.compute.migrate_server(server)
        cloud.settled(server, "VERIFY_RESIZE")
        cloud.admin.compute.confirm_server_resize(server)
        cloud.settled(server, "ACTIVE")

        assert cloud.machine_of(server) == machine
        assert cloud.in_guest(server, "md5sum /data") == data
        # The try of a direct path takes a stream too.
        assert metric(port, 'streams_total{purpose="leaving disk"}') == joined + 2 - is_direct
