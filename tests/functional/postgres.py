"""PostgreSQL from Debian's packages, as an application image."""

import contextlib
import json
import re
import socket

from tests.functional import archives, harness

_ENTRYPOINT = """#!/bin/sh -e
if [ ! -e "$PGDATA/PG_VERSION" ]; then
    echo "${POSTGRES_PASSWORD:?}" >/tmp/password
    initdb --auth=scram-sha-256 --pwfile=/tmp/password
    echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
fi
exec "$@"
"""


@contextlib.contextmanager
def _registry(cloud, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "registry")}}
    settings = {"version": "0.1", "storage": storage, "http": {"addr": address}}
    (tmp_path / "registry.yml").write_text(json.dumps(settings))
    with cloud.running(
        "registry", ["docker-registry", "serve", tmp_path / "registry.yml"], "listening"
    ):
        yield address


def packages(cloud):
    no_cluster = 'rm -r "$1"/var/lib/postgresql/* "$1"/etc/postgresql/*'
    return archives.debian(cloud, "postgres", "postgresql", no_cluster)


def archive(cloud, tmp_path):
    """Built as the official image is. The layout `oci` stays beside it, with the tag `it`."""
    tmp_path.mkdir(exist_ok=True)
    (tmp_path / "entrypoint").write_text(_ENTRYPOINT)
    script = f"""
        rm -r root; mkdir root; tar -xf {packages(cloud)} -C root
        install entrypoint root/usr/local/bin
        chroot root install -d -o postgres /run/postgresql
        chroot root install -d -o postgres -g postgres -m 1777 /var/lib/postgresql/data
        layered --config.user postgres --config.stopsignal SIGINT --config.entrypoint entrypoint \\
            --config.cmd postgres --config.env PGDATA=/var/lib/postgresql/data \\
            --config.volume /var/lib/postgresql/data \\
            --config.env PATH=/usr/local/bin:/usr/bin:/usr/lib/postgresql/15/bin
    """
    return archives.built(cloud, tmp_path, script)


def image(make, tmp_path):
    """The archive, imported from a registry."""
    cloud, registry = make.cloud, make.cleanup.enter_context(_registry(make.cloud, tmp_path))
    source, name = f"docker://{registry}/postgres:15", harness.unique("postgres")
    built = f"oci-archive:{archive(cloud, tmp_path)}"
    cloud.run("exec", "--", "skopeo", "copy", "--dest-tls-verify=false", built, source)
    words = ("nested", "image", "import", "--no-tls-verify", "-f", "json")

    assert "Check the name" in cloud.openstack("owner", *words, f"{source}x", name, ok=False)
    said = cloud.openstack("owner", *words, source.removeprefix("docker://"), name, ok=None)

    shown = json.JSONDecoder().raw_decode(said)[0]
    make.cleanup.callback(cloud.owner.image.delete_image, shown["id"])
    assert (shown["hw_architecture"], shown["nested_source"]) == ("x86_64", source)
    assert re.search(r"Copying blob.*Glance: 50%.*Glance: 100%", said, re.DOTALL)
    return name
