"""For `up --redundant`: two copies of each of our services, on MariaDB, behind HAProxy."""

from pathlib import Path

from nova_nested.lab import layout, programs
from nova_nested.lab.daemons import Daemon
from nova_nested.lab.layout import Lab

COPIES = (1, 2)
_SOCKET = Path("/run/mariadb.sock")
_BALANCER = """
global
    maxconn 4000
defaults
    mode tcp
    retries 3
    option redispatch 1
    timeout connect 2s
    timeout client 5m
    timeout server 5m
    default-server check inter 1s fall 2 rise 1
listen api
    bind 127.0.0.1:{api}
    server one 127.0.0.1:18790
    server two 127.0.0.1:28790
listen gateway
    bind {gateway}
    option httpchk GET /healthcheck
    option allbackups
    server one 127.0.0.1:18791 port 18794
    server two 127.0.0.1:28791 port 28794
    server one-alone 127.0.0.1:18791 backup no-check
    server two-alone 127.0.0.1:28791 backup no-check
"""


def database_url(socket: Path = _SOCKET, name: str = "nova_nested") -> str:
    return f"mysql+pymysql://root@localhost/{name}?unix_socket={socket}&charset=utf8mb4"


def database_commands(folder: Path, socket: Path = _SOCKET) -> tuple[list[str], list[str]]:
    """The commands that make the server's files and run it. It listens only on the socket."""
    files = ["--no-defaults", f"--datadir={folder}", "--innodb-log-file-size=8M"]
    serve = [f"--socket={socket}", "--skip-networking", "--skip-grant-tables", "--user=root"]
    return ["mariadb-install-db", *files, "--skip-test-db"], ["mariadbd", *files, *serve]


def create_database(lab: Lab) -> None:
    programs.run(lab, *database_commands(lab.run / "mariadb")[0])
    (lab.run / "mariadb" / "nova_nested").mkdir()


def daemons(lab: Lab) -> list[Daemon]:
    return [
        Daemon("mariadb", database_commands(lab.run / "mariadb")[1], "ready for connections"),
        Daemon("haproxy", ["haproxy", "-W", "-f", lab.etc / "haproxy.cfg"], "Loading success"),
    ]


def files() -> dict[str, str]:
    """The file that each copy reads after the usual one. Its ports start with its number."""
    gateway = f"{layout.GATEWAY_ADDRESS}:{layout.GATEWAY_PORT}"
    made = {"haproxy.cfg": _BALANCER.format(api=layout.PORTS["nested-compute"], gateway=gateway)}
    for copy in COPIES:
        socket = f"/run/nova-nested/compute-{copy}.sock"
        made[f"copy-{copy}-nova-nested.conf"] = (
            f"[api]\nbind_port = {api_port(copy)}\n"
            f"[controller]\nmonitor_port = {copy}8792\nlease_lifetime = 10\n"
            f"[compute]\nmonitor_port = {copy}8793\nsocket = {socket}\n"
        )
        made[f"copy-{copy}-gateway.conf"] = (
            f"[gateway]\nbind_host = 127.0.0.1\nbind_port = {copy}8791\n"
            f"monitor_port = {copy}8794\ncompute_socket = {socket}\n"
            f"peer_port = {peer_port(copy)}\n"
            # This balancer hides the hosts' addresses.
            "strangers_at_once = 5000\n"
        )
    return made


def api_port(copy: int) -> int:
    return int(f"{copy}8790")


def peer_port(copy: int) -> int:
    return int(f"{copy}{layout.PEER_PORT}")
