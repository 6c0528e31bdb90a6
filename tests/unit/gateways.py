"""A real gateway process on loopback, with no worker behind it."""

import contextlib
import grp
import os
import pwd
import socket
import subprocess
import sys
import tempfile
import types
from pathlib import Path

from nova_nested.common import grants, pki


@contextlib.contextmanager
def running(**options):
    """Gives its `port`, its `process`, and the `url` at which it serves the folder `packages`.

    Also its `grants`, and the `authority` whose hosts it admits.
    """
    # Its user has to reach the folder, which pytest's own would not allow.
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (packages := folder / "packages").mkdir()
        authority, key = pki.Authority.create(), pki.new_key()
        certificate = authority.certify_gateway(["127.0.0.1"], key.public_key())
        (folder / "gateway.pem").write_text(pki.key_pem(key) + pki.certificate_pem(certificate))
        (folder / "ca.crt").write_text(pki.Trust((authority,)).certificates_pem)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        group = grp.getgrgid(pwd.getpwnam("nobody").pw_gid).gr_name if os.geteuid() == 0 else None
        granted = grants.GrantFolder(folder / "absent").prepare(group)
        settings = {
            "bind_host": "127.0.0.1",
            "bind_port": port,
            "certificate_file": folder / "gateway.pem",
            "authority_file": folder / "ca.crt",
            "compute_socket": folder / "absent",
            "package_dir": packages,
            **({"user": "nobody"} if os.geteuid() == 0 else {}),
            **options,
        }
        lines = "".join(f"{option} = {value}\n" for option, value in settings.items())
        (folder / "conf").write_text(f"[DEFAULT]\nuse_stderr = true\n[gateway]\n{lines}")
        program = Path(sys.executable).with_name("nova-nested-gateway")
        command = [program, "--config-file", folder / "conf"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any("is listening" in line for line in process.stderr)
                url = f"https://127.0.0.1:{port}/agent"
                yield types.SimpleNamespace(
                    port=port,
                    url=url,
                    packages=packages,
                    process=process,
                    grants=granted,
                    authority=authority,
                )
            finally:
                process.kill()
