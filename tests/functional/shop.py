"""A web server and its database on two hosts of a site, for tests and benchmarks of outages."""

import contextlib
import http.client
import threading

from tests.functional import networks, volumes
from tests.functional.harness import unique, until

ROUTER = "10.1.0.1"
_CGI = """
    mkdir -p /w/cgi-bin; cat >/w/cgi-bin/order <<'END'
#!/bin/sh
{work} && printf 'Content-Type: text/plain\\r\\n\\r\\n%s' "$answer"
END
    chmod +x /w/cgi-bin/order; httpd -p 80 -h /w; echo serving
"""
_STORE = "answer=$QUERY_STRING; echo $answer >>/data/orders && sync /data/orders"
_FORWARD = 'answer=$(wget -Y off -q -O - "http://{database}/cgi-bin/order?$QUERY_STRING")'
# As a browser's user would wait.
_PATIENCE = 15


class Shop:
    """Each order passes a tunnel, goes from host to host, and is flushed to a volume."""

    def __init__(self, make):
        nets, vols, zone = networks.Networks(make), volumes.Volumes(make), make.zone()
        self.cloud, self.machines = make.cloud, ("host-1", "host-2")
        self.lan = nets.lan(*self.machines, line=("--delay", 20))
        self.hosts = [nets.tunnelled_host(zone, each) for each in self.machines]
        nets.router(network := nets.network("10.1.0.0/24"))
        # Debian 12's Open vSwitch dies in its own conntrack under many short connections.
        nets.allow(group := nets.create("security_group", name=unique("group"), stateful=False))
        fields = networks.on(network, group) | make.group("anti-affinity")
        self.volume = vols.new(mount="/data")
        disks = {"block_device_mapping": [volumes.mapping(self.volume)]}
        self.database = make.running(zone, script=_CGI.format(work=_STORE), **fields, **disks)
        forward = _FORWARD.format(database=networks.address(self.database))
        self.web = make.running(zone, script=_CGI.format(work=forward), **fields)
        self._address = nets.floating_ip(self.web)
        self.confirmed, self.failed = [], []
        until(lambda: self._order("first") == "first")

    @contextlib.contextmanager
    def under_load(self):
        """Order from the cloud all the while. Afterwards, every order must have been stored."""
        is_over, self.failed = threading.Event(), []

        def keep_ordering():
            while not is_over.wait(0.2):
                name = unique("order")
                answer = self._order(name)
                self.confirmed.append(name) if answer == name else self.failed.append(answer)

        (ordering := threading.Thread(target=keep_ordering)).start()
        try:
            yield
        finally:
            is_over.set()
            ordering.join()
        assert not self.failed, self.failed
        stored = self.cloud.in_guest(self.database, "cat /data/orders").split()
        assert [each for each in stored if each != "first"] == self.confirmed

    def goes_on(self):
        before = len(self.confirmed)
        until(lambda: self.failed or len(self.confirmed) > before + 3)
        assert not self.failed, self.failed

    def _order(self, name):
        connection = http.client.HTTPConnection(self._address, timeout=_PATIENCE)
        with contextlib.closing(connection):
            try:
                connection.request("GET", f"/cgi-bin/order?{name}")
                return connection.getresponse().read().decode()
            except (OSError, http.client.HTTPException) as error:
                return repr(error)


def copies(cloud, *parts):
    """The lab's names for all copies of these services of ours."""
    names = (line.split()[0] for line in cloud.run("status", ok=None).splitlines())
    return [each for each in names if each.startswith(tuple(f"nested-{p}" for p in parts))]


@contextlib.contextmanager
def away(cloud, *names):
    """Without these services, or the agents of these test hosts."""
    with contextlib.ExitStack() as stack:
        for each in names:
            stack.enter_context((cloud.agent_down if "host-" in each else cloud.stopped)(each))
        yield
