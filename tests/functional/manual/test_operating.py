"""An operator installs nova-nested on a hardened cloud, and then follows the other pages there."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

from nova_nested.lab import cells, layout
from tests import pages
from tests.functional.harness import until
from tests.functional.manual import bare_cloud
from tests.functional.manual.reader import Reader, as_user, on_machine

pytestmark = pytest.mark.slow


class Site:
    """The cloud, whose one operator's machine plays each machine that a page names."""

    def __init__(self, cloud, folder):
        self.cloud, self.folder, self.shell = cloud, folder, cloud.operator

    def read(self, page, terminals=(), functions="", **options):
        operator = on_machine(self.cloud.lab, layout.OPERATOR)
        usual = dict.fromkeys(("#", "$", "admin$", "cloud-2#", "network-1#"), operator)
        usual["edge-1#"] = on_machine(self.cloud.lab, "host-1")
        functions = f"{bare_cloud.AS_ADMIN}\n{functions}"
        return Reader(page, self.folder, usual | dict(terminals), functions=functions, **options)

    def describe(self, reader, prompt):
        assignments = (f"{k}={shlex.quote(v)}" for k, v in self.cloud.variables().items())
        reader.type("\n".join(assignments), prompt)

    def failed_checks(self):
        output = self.shell("nova-nested-status health check --json", check=False)
        checks = json.loads(output[output.index("{") :].splitlines()[0])["checks"]
        return {each["check"]: each["details"] for each in checks if each["result"]}

    def wait_until_healthy(self):
        until(lambda: self.failed_checks() == {} or print(self.failed_checks()), 180)

    def wait_for_host(self):
        """Its record can be from before a restart, so the server has to answer too."""

        def answers():
            command = "openstack nested server exec web -- echo here"
            return self.shell(command, check=False) == "here"

        until(answers, 180)
        until(lambda: self.host("status") == "READY", 180)

    def host(self, field):
        return self.shell(f"openstack nested host show edge-1 -f value -c {field}", check=False)

    def boot(self, name, network):
        """Return whether the server has started. One that has not is deleted."""
        zone = self.shell("openstack nested zone show edge -f value -c availability_zone")
        create = (
            f"openstack server create --availability-zone {zone} --image busybox --flavor tiny "
            f"--network {network} --wait {name} -f value -c status"
        )
        if self.shell(create, check=False).endswith("ACTIVE"):
            return True
        print(self.shell(f"openstack server show {name} -f value -c fault", check=False))
        self.shell(f"openstack server delete --wait {name}", check=False)
        return False

    def log(self, service):
        return self.shell(f"journalctl --unit nova-nested-{service} --no-pager")


@pytest.fixture(scope="module")
def site(outer_network, tmp_path_factory):
    """Installed as the manual says, with the host edge-1 and the server web."""
    labs = Path(os.environ.get(layout.FOLDER_VARIABLE) or pages.ROOT / ".lab").resolve()
    # The usual lab refuses a folder that another has begun to fill.
    folder = labs.with_name(f"{labs.name}-bare")
    with bare_cloud.running(folder, outer_network) as cloud:
        site = Site(cloud, tmp_path_factory.mktemp("operator"))
        try:
            install(site)
            yield site
        finally:
            cloud.lab.log("journal").write_text(site.shell("journalctl --no-pager", check=False))


def install(site):
    reader = site.read("operators/install")
    asked = re.findall(r"(?m)^(\w+)=", pages.example("operators/install", "sh"))
    assert set(asked) == site.cloud.variables().keys()

    reader.follow("1. Describe your cloud")
    site.describe(reader, "$")
    reader.follow("2. Install the services", "3. Register the service in Keystone")
    reader.follow("4. Configure the services", "5. Hook it into Nova and Neutron")
    for name in ("nova-api", "nova-scheduler", "neutron"):
        site.cloud.run("restart", name, "--kill")
    reader.follow_next("6. Start the services")
    site.wait_until_healthy()
    reader.follow("6. Start the services")
    reader.skip("7. Build the agent", because="The machine reaches no index.")
    site.shell("install -D -m 644 -t /var/lib/nova-nested-packages /run/host/packages/*")
    shown = reader.follow_next("8. Join a first host")
    reader.values["JOIN_COMMAND"] = re.search(r"(?m)^echo nn1_.*", shown)[0]
    reader.follow("8. Join a first host")
    reader.finish()

    assert site.boot("web", "lab")


def test_the_installation_runs_a_server_and_adds_one_package_to_nova(site):
    until(lambda: "is up as PID 1" in site.shell("openstack console log show web"))

    listed = site.shell("openstack endpoint list --service nested-compute -f value")
    assert " public " in listed and " internal " in listed
    added = site.shell("/opt/openstack/bin/pip freeze | diff /root/frozen - | grep '^[<>]'")
    assert re.fullmatch(r"> nova-nested @ \S+", added)
    assert site.shell("systemctl show --value -p NRestarts 'nova-nested-*'").split() == ["0"] * 4


def test_the_apis_links_lead_through_the_tls_proxy(site):
    api = site.cloud.variables()["api_url"]

    assert f"{api}/v1" in site.shell(f"curl --silent --cacert /etc/lab/cloud-ca.crt {api}/")


def test_a_network_with_a_child_takes_a_qos_policy(site):
    """Neutron asks a driver for each port of the network."""
    site.shell(
        """
        openstack network qos policy create slow
        openstack network set --qos-policy slow lab
        openstack network qos rule create --type bandwidth-limit --max-kbps 9000 slow
        openstack network set --no-qos-policy lab
        """
    )


def test_the_checks_after_a_deployment_and_after_a_build(site):
    reader = site.read("operators/deployment-tools")
    reader.follow()
    reader.finish()

    reader = site.read("operators/agent-package")
    reader.skip("Build it", because="The machine reaches no index.")
    assert ".tar.gz" in reader.follow()
    reader.finish()


def test_raising_the_quotas_of_a_large_zone(site):
    reader = site.read("operators/large-zones", values={"PROJECT": "owner"})

    assert reader.follow().split() == ["hosts:", "2000", "tokens:", "500"]
    reader.finish()


def test_monitoring_the_services(site):
    reader = site.read("operators/monitoring")
    turning_on = "Turn on health checks and metrics"

    reader.follow("Check the whole service")
    reader.follow_next(turning_on)
    site.wait_for_host()
    assert "nested_gateway_links 1.0" in reader.follow(turning_on)
    reader.finish()

    metrics = site.shell("curl --silent http://127.0.0.1:879{2,3,4}/metrics")
    listed = set(re.findall(r"(?m)^\| `(nested_(?!tunnel)\w+)`", pages.text(reader.page)))
    assert listed and listed <= set(re.findall(r"# TYPE (\w+)", metrics))


def test_enabling_serial_consoles(site):
    reader = site.read("operators/consoles", values={"192.0.2.11": "127.0.0.1"})

    reader.follow("Enable serial consoles")
    site.wait_for_host()
    reader.follow()
    reader.finish()


def test_quarantining_a_host_and_barring_an_image(site):
    values = {"HOST_ID": site.host("id"), "licensed": "busybox"}
    reader = site.read("operators/quarantine", values=values)

    reader.follow("Quarantine a host")
    until(lambda: "Quarantined" in site.host("conditions"))
    reader.follow_next("Lift a quarantine")
    site.wait_for_host()
    reader.follow()
    site.shell("openstack image unset --property nested_barred busybox")
    reader.finish()


def test_finding_faults_of_the_services(site):
    reader = site.read("troubleshooting/cloud", values={"nested.example.com": "192.0.2.1"})

    reader.follow_next("A service hangs")
    until(lambda: "Guru Meditation" in site.log("controller"))
    reader.follow()
    reader.finish()


def test_starting_and_retiring_a_tunnel_service(site):
    site.cloud.make_network_node()
    values = {
        "TRANSPORT_URL": site.cloud.variables()["transport"],
        "DATABASE_URL": site.cloud.database,
        "network-1.example.com": layout.FAKE_COMPUTE,
        "/run/openvswitch/db.sock": "/run/host/ovs.sock",
    }
    reader = site.read("operators/tunnels", values=values)

    reader.follow("Start a copy")
    try:
        until(lambda: "is running" in site.log("tunnel"))
        reader.follow("Check the result")
        assert site.failed_checks() == {}
        site.shell("openstack network create private")
        site.shell("openstack subnet create --network private --subnet-range 10.7.0.0/24 private")
        # The scheduler learns a little later that the host reaches every network.
        until(lambda: site.boot("tunnelled", "private"), 90)
        ports = "openstack port list --server tunnelled -f value -c Status"
        until(lambda: site.shell(ports) == "ACTIVE")
        site.shell("openstack server delete --wait tunnelled")
        site.shell("systemctl stop nova-nested-tunnel")
        until(lambda: "Tunnel services" in site.failed_checks())
    finally:
        reader.follow("Take a node out")
    assert site.failed_checks() == {}
    reader.finish()


def test_a_restore_recovers_a_zone_that_was_made_after_the_backup(site):
    socket = f"--socket={site.cloud.shared}/database.sock"
    clients = (f'{e}() {{ command {e} {socket} "$@"; }}' for e in ("mariadb", "mariadb-dump"))
    terminals = {"db#": as_user(site.cloud.lab, "admin")}
    reader = site.read("operators/backup", terminals, "\n".join(clients))

    reader.follow("Back up")
    site.shell("openstack nested zone create later")
    until(lambda: site.shell("openstack nested zone show later -f value -c status") == "EMPTY")
    assert "Recovered zone later-" in reader.follow("Restore the database")
    site.wait_for_host()
    reader.follow()
    reader.finish()


def test_renewing_certificates_needs_no_host_to_join_again(site):
    reader, rotating = site.read("operators/certificates"), "Rotate the authority"
    key, authority = site.host("key_fingerprint"), site.shell("cat /etc/nova-nested/pki/ca.crt")
    trusted = site.cloud.sql("SELECT trust_digest FROM hosts")

    reader.follow("Renew a gateway's certificate")
    reader.follow_next(rotating)
    reader.follow_next(rotating)
    until(lambda: site.cloud.sql("SELECT trust_digest FROM hosts") != trusted, 180)
    reader.follow(rotating)
    site.wait_for_host()
    reader.follow()
    reader.finish()

    assert site.host("key_fingerprint") == key
    assert authority not in site.shell("cat /etc/nova-nested/pki/ca.crt")


def test_the_steps_of_an_upgrade_leave_a_server_running(site):
    reader = site.read("operators/upgrade")
    site.describe(reader, "#")

    reader.follow("Upgrade the cloud")
    site.wait_for_host()
    site.wait_until_healthy()
    reader.follow()
    reader.finish()

    assert site.shell("openstack console log show web").count("is up as PID 1") == 1


def test_adding_a_machine_taking_it_out_and_retiring_its_worker(site):
    stand_in = "ssh() { cat >/root/sent.tar; }"
    values = {"WORKER_ID": site.cloud.sql("SELECT id FROM workers")}
    reader = site.read("operators/copies", functions=stand_in, values=values)

    reader.follow("Add a machine")
    assert "etc/nova-nested/pki/ca.key" in site.shell("tar -tf /root/sent.tar")
    try:
        reader.follow_next("Take a machine out")
        # It stands for the gateway of the other machine.
        site.shell("systemctl start nova-nested-gateway")
        site.wait_for_host()
        reader.follow("Take a machine out")
        alive = "SELECT id FROM workers WHERE expires_at > UTC_TIMESTAMP()"
        until(lambda: not site.cloud.sql(alive))
        reader.follow()
        assert not site.cloud.sql("SELECT id FROM workers")
    finally:
        site.shell("systemctl enable --now nova-nested-{api,controller,compute,gateway}")
        site.wait_for_host()
    reader.finish()


def test_installing_the_dashboard_gives_horizon_its_panels(site):
    site.cloud.fetch("horizon")
    site.shell("python3 -m venv /opt/horizon; /opt/horizon/bin/pip install -q --no-compile horizon")
    reader = site.read("operators/dashboard", values={"SOURCE": site.cloud.source})

    reader.follow()
    reader.finish()

    program = (
        "import horizon, openstack_dashboard.urls; "
        "print(*(e.name for e in horizon.get_dashboard('project').get_panel_groups().values()))"
    )
    assert "Nested Compute" in reader.type(f'django-admin shell -c "{program}"', "#")


def test_creating_a_cell(site):
    lab = site.cloud.lab
    (lab.data / cells.DATABASE).parent.mkdir()
    # Nova's databases are files that the operator's machine does not have.
    terminals = {"#": as_user(lab, "admin")}
    values = {
        "/etc/nova/nova.conf": lab.etc / "nova.conf",
        "/etc/nova/nested-cell.conf": lab.etc / cells.FILE,
    }
    reader = site.read("operators/cells", terminals, values=values)

    reader.follow()
    reader.finish()
