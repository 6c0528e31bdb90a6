"""A second gateway and worker, beside the lab's own."""

import re

from nova_nested.lab import layout

# Below the ports that the kernel gives to outgoing connections, which may hold any of those.
PORT, MONITOR_PORT, SOCKET = 8891, 8893, "/run/nova-nested/second.sock"
URL = f"wss://{layout.GATEWAY_ADDRESS}:{PORT}"
_SETTINGS = f"""
[compute]
socket = {SOCKET}
monitor_port = {MONITOR_PORT}
[gateway]
compute_socket = {SOCKET}
bind_port = {PORT}
monitor_port = 8894
"""


def start(make):
    cloud = make.cloud
    (changes := cloud.lab.etc / "second-pair.conf").write_text(_SETTINGS)
    # Unlike the lab's own gateway, it keeps the default of having no private port.
    usual = (cloud.lab.etc / "gateway.conf").read_text()
    (cloud.lab.etc / "second-gateway.conf").write_text(re.sub(r"peer_host.*\n", "", usual))
    for part, file in (("compute", "nova-nested.conf"), ("gateway", "second-gateway.conf")):
        files = (f"--config-file={each}" for each in (cloud.lab.etc / file, changes))
        started = cloud.running(f"second-{part}", [f"nova-nested-{part}", *files], "is listening")
        make.cleanup.enter_context(started)
