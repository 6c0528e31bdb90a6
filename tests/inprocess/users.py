"""What a zone's owner and an administrator can do, in the dashboard or with the commands."""

import datetime
from unittest import mock

from nova import context, objects

from nova_nested.common import lineage, pki
from nova_nested.controller import plan
from nova_nested.db import tokens
from nova_nested.protocol import token
from tests.inprocess import machine, scenes
from tests.unit import samples

NEW = {"OpenStack_API_Version": "nested-compute 1.7"}
ADMIN = {"roles": "admin,manager,member,reader"}


class User:
    def __init__(self, stage, world, patch):
        self.stage, self.world, self.patch = stage, world, patch
        patch.setattr(plan, "SETTLING_TIME", datetime.timedelta())

    def call(self, line, body=None, **options):
        return self.world.api.ok(line, body, **NEW | options)

    def find(self, subject):
        """A zone is given as the API shows it. None if the subject is gone."""
        path = f"zones/{subject['id']}" if isinstance(subject, dict) else f"hosts/{subject.id}"
        response = self.world.api(f"GET /v1/{path}", **NEW)
        return None if response.status_int == 404 else response.json

    def wait(self, until=lambda: False, passes=2):
        for _ in range(passes):
            self.world.converge()
            if until():
                return

    def change(self, host, **settings):
        self.call(f"PATCH /v1/hosts/{host.id}", settings)

    def administer(self, host, **settings):
        self.call(f"PATCH /v1/hosts/{host.id}", settings, **ADMIN)

    def set_quota(self, **limits):
        self.call(f"PATCH /v1/quotas/{samples.OWNER}", limits, **ADMIN)

    def change_service(self, host, **values):
        (service,) = self.world.admin.get(f"/os-services?host={host.name}").json()["services"]
        self.world.admin.put(f"/os-services/{service['id']}", json=values)

    def drain(self, host):
        self.call(f"POST /v1/hosts/{host.id}/drain")

    def evacuate(self, host):
        self.call(f"POST /v1/hosts/{host.id}/evacuate")

    def until_empty(self, host):
        def is_empty():
            shown = self.find(host)
            return not shown or any(each["reason"] == "Emptied" for each in shown["conditions"])

        self.wait(is_empty, 8)
        assert is_empty(), self.world.conditions(host)

    def reclaim(self, host, force=False):
        self.call(f"DELETE /v1/hosts/{host.id}?force={force}")

    def until_gone(self, subject):
        self.wait(lambda: not self.find(subject), 8)
        assert not self.find(subject)

    def delete_server(self, server_id):
        self.world.owner.delete(f"/servers/{server_id}")
        self.world.run()

    def delegate(self, **fields):
        """Return a machine that has not joined. Its `invitation` is the API's answer."""
        usual = {"zone_id": self.world.zone["id"], "name": f"new-{len(self.world.machines)}"}
        with mock.patch.object(lineage, "depth_on", lambda *_: 1):
            invitation = self.call("POST /v1/hosts", usual | fields)
        made = self.machine(invitation["id"])
        self.world.machines.append(made)
        made.invitation = invitation
        return made

    def machine(self, host_id, folder=""):
        place = self.stage.folder / "hosts" / folder
        made = machine.Machine(place, host_id, pki.new_key().public_key(), {}, {})
        made.kill_agent()
        return made

    def join(self, host):
        """Run the join command that it was last given."""
        secret = token.JoinToken.parse(host.invitation["join_token"]).secret
        proof = token.digest(secret), pki.key_fingerprint(host.key)
        assert self.world.database.run(tokens.redeem, host.id, *proof) is None
        host.disconnect()
        host.start_agent()

    def join_anew(self, host):
        host.invitation = self.call(f"POST /v1/hosts/{host.id}/token")
        self.join(host)

    def on_parent(self, **fields):
        """A READY host that stands on a new server."""
        parent = self.world.server(with_port=True, on=self.world.first)
        host = self.delegate(parent_id=parent, **scenes.NO_RESERVES, **fields)
        host.parent = parent
        self.join(host)
        self.wait(lambda: self.find(host)["status"] == "READY")
        return host

    def lose_parent(self, host):
        """Nova's API guards a parent, so this is as if it were deleted past the middleware."""
        self.world.lose(host)
        objects.Instance.get_by_uuid(context.get_admin_context(), host.parent).destroy()
        self.wait()

    def reclaim_too_early(self, host, server_id, force=False):
        """As in a build or a move, Nova notes the server's host after the API has listed them."""
        for place in (None, host.name):
            server = objects.Instance.get_by_uuid(context.get_admin_context(), server_id)
            server.host = place
            server.save()
            if not place:
                self.reclaim(host, force)
