"""Booting a pool's parents, and following each until it has joined."""

import base64
import contextlib
import datetime
import re
import urllib.parse
from collections.abc import Iterator

from oslo_config import cfg

from nova_nested.cloud import flavors, glance, rest, servers
from nova_nested.common import agent_packages, join_script, join_tokens, lineage, names
from nova_nested.common.exceptions import BootFailed
from nova_nested.common.standby import Limit
from nova_nested.controller.pools import promises
from nova_nested.db import engine, hosts, records
from nova_nested.protocol.messages import Size
from nova_nested.sandbox import text

_CONSOLE_INTERVAL = datetime.timedelta(seconds=15)
# Nova's words under its own quotas, and under unified limits.
_OVER_QUOTA = re.compile(r"quota|over limit", re.IGNORECASE)


class Booter:
    """Asks Nova for parents as the user who gave each pool its trust."""

    def __init__(self, conf: cfg.ConfigOpts, database: engine.Database, cloud: rest.Cloud) -> None:
        self._conf = conf
        self._database = database
        self._cloud = cloud
        # When the console of each starting host was last read.
        self._read_at: dict[str, datetime.datetime] = {}

    def estimate(self, pool: records.Pool) -> records.Promise:
        """What the pool's flavor and image say of its next host. Raises BootFailed."""
        path = f"/flavors/{urllib.parse.quote(pool.flavor_id, safe='')}"
        with _refusals(pool):
            nova = self._cloud.nova_by_trust(pool.trust_id)
            flavor = nova.get(path, dict[str, flavors.Flavor])["flavor"]
        image = {}
        with contextlib.suppress(rest.Forbidden):
            image = glance.find(self._cloud, pool.image_id)
        named = image.get("hw_architecture") or image.get("architecture")
        size = Size(flavor.vcpus, flavor.ram, flavor.disk)
        return promises.estimated(pool, size, named)

    def bring_up(self, pool: records.Pool, host: records.Host, now: datetime.datetime) -> None:
        """Take a host that has not joined one step further. Raises BootFailed."""
        patience = self._conf.pool.boot_timeout
        deleted = BootFailed(f"The parent {host.name} was deleted before it joined.")
        if host.parent_is_gone:
            raise deleted
        if now - host.created_at > datetime.timedelta(seconds=patience):
            raise BootFailed(
                f"{host.name} did not join within {patience} seconds. Give the pool an image that "
                "runs user data, and a network that reaches the cloud's gateway.",
                Limit.JOIN,
            )
        if host.parent:
            self._look_for_failed_join(host, now)
            return
        found = servers.tagged(self._cloud, pool.project_id, names.service_name(host.id))
        if not found and not host.parent_id:
            self._boot(pool, host)
        elif not found:
            raise deleted
        elif found[0].status == "ERROR":
            raise BootFailed(
                f"{host.name} failed to boot: {_sentence(found[0].fault.get('message'))} If that "
                "lasts, give the pool another flavor, image or availability zone."
            )
        elif found[0].status != "BUILD":
            parent = servers.as_parent(self._cloud, found[0])
            with self._database.transaction() as connection:
                depth = lineage.depth_on(connection, found[0].host)
            if depth > self._conf.api.max_depth:
                raise BootFailed(
                    f"{host.name} would be a host at depth {depth}, which is too deep. "
                    "Give the pool an availability zone of a lower layer, or ask the operator to "
                    "raise max_depth."
                )
            self._database.run(
                hosts.update, host.id, parent_id=found[0].id, parent=parent, depth=depth
            )

    def _look_for_failed_join(self, host: records.Host, now: datetime.datetime) -> None:
        recent = {each: at for each, at in self._read_at.items() if now - at < _CONSOLE_INTERVAL}
        self._read_at = {host.id: now} | recent
        if host.id in recent or not host.parent_id:
            return
        if why := join_script.failure_in(servers.console_tail(self._cloud, host.parent_id)):
            raise BootFailed(
                f"{host.name} did not join. Its console says: {_sentence(why)} Give the pool "
                "another image or network, which does not have this problem.",
                Limit.JOIN,
            )

    def _boot(self, pool: records.Pool, host: records.Host) -> None:
        token, _ = self._database.run(join_tokens.issue, self._conf, host)
        download = agent_packages.download(self._conf, host.project_id)
        # The cloud boots a pool's parents, so it has root on them anyway.
        script = join_script.render(token, download, allow_upgrades=True)
        optional = {
            "availability_zone": pool.availability_zone,
            "key_name": pool.key_name,
            "security_groups": [{"name": each} for each in pool.security_groups],
        }
        server = {
            "name": host.name,
            "flavorRef": pool.flavor_id,
            **_root_disk(pool),
            "networks": [{"uuid": pool.network_id}],
            "user_data": base64.b64encode(script.encode()).decode(),
            "tags": [names.service_name(host.id)],
            **{name: value for name, value in optional.items() if value},
        }
        with _refusals(pool):
            nova = self._cloud.nova_by_trust(pool.trust_id)
            made = nova.send("POST", "/servers", {"server": server})
        self._database.run(hosts.update, host.id, parent_id=made["server"]["id"])


@contextlib.contextmanager
def _refusals(pool: records.Pool) -> Iterator[None]:
    try:
        yield
    except rest.Refused as error:
        if "/auth/tokens" in str(error.url):
            raise BootFailed(
                "The pool's trust is revoked, or the user who gave it has lost the role. Give "
                "a new one: edit the pool in the dashboard and tick 'Boot hosts as me', or run "
                f"'openstack nested pool set --renew-trust {pool.name}'."
            ) from None
        words = rest.explanation(error)
        raise BootFailed(
            f"Nova refused the parent: {_sentence(words[:500])} Change that "
            "setting of the pool. If a quota is used up, free some of it or have it raised.",
            Limit.QUOTA if _OVER_QUOTA.search(words) else Limit.BOOT,
        ) from None


def _root_disk(pool: records.Pool) -> dict[str, object]:
    if not pool.root_volume_gb:
        return {"imageRef": pool.image_id}
    volume = {"source_type": "image", "uuid": pool.image_id, "destination_type": "volume"}
    own = {"boot_index": 0, "volume_size": pool.root_volume_gb, "delete_on_termination": True}
    return {"block_device_mapping_v2": [volume | own]}


def _sentence(words: object) -> str:
    """Another program's words, so that our own can follow them."""
    return f"{text.clean(words).rstrip(' .')}."
