"""What workers with many ports rely on: that real Neutron lists what has changed."""

import datetime
import time
import types

from nova_nested.cloud import changes, neutron, rest
from nova_nested.db import records


def test_neutron_lists_each_change_that_concerns_a_child(cloud, make, monkeypatch):
    monkeypatch.setattr(changes, "_OVERLAP", datetime.timedelta())
    network = cloud.admin.network
    # The SDK's proxy has the version in its endpoint already.
    client = types.SimpleNamespace(
        request=lambda path, method, params: network.request(path[5:], method, params=params),
        get_token=network.get_token,
        service_type=network.service_type,
    )
    group = network.create_security_group()
    port = network.create_port(network_id=cloud.network.id)
    floating = network.create_ip(floating_network_id=network.find_network("public").id)
    for each in (group, port, floating):
        make.cleanup.callback(each.delete, network)
    rule = {"security_group_id": group.id, "direction": "ingress"}
    old_rule = network.create_security_group_rule(**rule)

    def ids_after(kind, subject, change):
        feed = changes.Feed(types.SimpleNamespace(neutron=rest.Service(client)), kind)
        # Neutron keeps whole seconds.
        time.sleep(1.1)
        feed.advance(records.now())
        assert subject.id not in {each.id for each in feed.read()}
        change()
        return {each.id for each in feed.read()}

    for kind, subject, change in (
        (neutron.GroupRevision, group, lambda: network.delete_security_group_rule(old_rule)),
        (neutron.GroupRevision, group, lambda: network.create_security_group_rule(**rule)),
        (neutron.Port, port, lambda: network.update_port(port, security_group_ids=[group.id])),
        (neutron.FloatingIp, floating, lambda: network.update_ip(floating, description="new")),
    ):
        assert subject.id in ids_after(kind, subject, change), kind
