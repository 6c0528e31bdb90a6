"""The manual's page on examples/kubernetes. The tests share one cluster, and run in order."""

import base64
import json
import time

import pytest

from tests.functional import kubernetes, kubernetes_image
from tests.functional import shop as shops
from tests.functional.harness import until
from tests.functional.kubernetes import SECONDS

pytestmark = pytest.mark.slow

OUTAGE_SECONDS = 300
LABELS = {"app": "web"}
SERVE = "trap exit TERM; hostname >/tmp/index.html; httpd -f -h /tmp & wait"
POD = {
    "containers": [
        {
            "name": "web",
            "image": kubernetes_image.BUSYBOX,
            "command": ["sh", "-c", SERVE],
            "readinessProbe": {"httpGet": {"port": 80}, "periodSeconds": 2, "timeoutSeconds": 20},
            "resources": {"limits": {"memory": "64Mi"}},
            # As storage drivers and monitoring agents ask for it.
            "volumeMounts": [
                {"name": "node", "mountPath": "/node", "mountPropagation": "HostToContainer"}
            ],
        }
    ],
    "volumes": [{"name": "node", "hostPath": {"path": "/mnt"}}],
    "affinity": {
        "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                {"labelSelector": {"matchLabels": LABELS}, "topologyKey": "kubernetes.io/hostname"}
            ]
        }
    },
}
DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "web"},
    "spec": {
        "replicas": 2,
        "selector": {"matchLabels": LABELS},
        "template": {"metadata": {"labels": LABELS}, "spec": POD},
    },
}
# The service picks a pod by chance. Of two, 50 tries miss one about once in 10**15 times.
ASK = "for _ in $(seq 50); do timeout 20 wget -q -O - http://web; done"


def everything(cloud):
    """What the plan could leave in the cloud."""
    network, ours = cloud.admin.network, cloud.owner.nested_compute
    lists = (
        *(network.networks, network.ports, network.trunks, network.routers, network.ips),
        *(cloud.owner.network.security_groups, cloud.owner.compute.servers),
        *(cloud.admin.identity.trusts, ours.zones, ours.hosts, ours.pools),
    )
    return cloud.contents(), [sorted(each.id for each in listing()) for listing in lists]


@pytest.fixture(scope="module")
def before(cloud):
    return everything(cloud)


@pytest.fixture(scope="module")
def cluster(make_for_module, before, tmp_path_factory):
    made = kubernetes.Cluster(make_for_module, tmp_path_factory.mktemp("plan"))
    made.create()
    return made


@pytest.fixture(scope="module")
def web(cluster):
    cluster.kubectl("apply", "--filename=-", feed=json.dumps(DEPLOYMENT))
    cluster.kubectl("expose", "deployment", "web", "--port=80")
    until(lambda: is_whole(cluster), SECONDS)


def is_whole(cluster, replicas=2):
    """Whether each pod finds the service by its name, and through it every pod."""
    pods = cluster.ready("pods", "--selector=app=web").keys()
    answers = (cluster.kubectl("exec", each, "--", "sh", "-ec", ASK, ok=False) for each in pods)
    return len(pods) == replicas and all(set(each.split()) == pods for each in answers)


def test_one_apply_gives_three_ready_nodes_on_three_hosts(cluster):
    servers = cluster.servers()

    assert cluster.ready("nodes").keys() == servers.keys()
    assert len({each.compute_host for each in servers.values()}) == len(servers) == 3
    assert "No changes" in cluster.tofu("plan", "-detailed-exitcode")


def test_a_node_offers_its_flavor_and_not_its_hosts_memory(cluster):
    offered = cluster.ready("nodes")[f"{cluster.name}-worker-1"]["status"]["allocatable"]

    assert offered["cpu"] == "1"
    # kubelet keeps 100 MiB free.
    assert offered["memory"] in ("668Mi", f"{668 * 1024}Ki")


def test_nova_has_no_secret_of_the_cluster(cluster):
    (user_data,) = {base64.b64decode(each.user_data) for each in cluster.servers().values()}

    assert b"PRIVATE KEY" not in user_data
    tokens = "--field-selector=type=bootstrap.kubernetes.io/token"
    listed = cluster.kubectl("get", "secrets", "--namespace=kube-system", tokens, "--output=json")
    secrets = [base64.b64decode(e["data"]["token-secret"]) for e in json.loads(listed)["items"]]
    assert secrets
    assert not any(each in user_data for each in secrets)


def test_a_pod_resolves_a_service_and_reaches_it_across_hosts(cluster, web):
    servers = cluster.servers()
    pods = cluster.ready("pods", "--selector=app=web").values()

    assert len({servers[each["spec"]["nodeName"]].compute_host for each in pods}) == 2
    assert is_whole(cluster)


def test_a_drain_of_a_host_ends_with_the_deployment_whole(cloud, cluster, web):
    node = f"{cluster.name}-worker-1"
    former = cluster.servers()[node].compute_host
    (host,) = (e for e in cloud.owner.nested_compute.hosts() if e.compute_host == former)

    cluster.reader.values["HOST"] = host.name
    cluster.reader.follow_next("Service a host")

    assert cluster.servers()[node].compute_host != former
    until(lambda: is_whole(cluster), SECONDS)
    assert len(cluster.ready("nodes")) == 3
    cluster.reader.follow("Service a host")


def test_the_cluster_answers_throughout_five_minutes_without_our_services(cloud, cluster, web):
    nodes = cluster.ready("nodes").keys()

    with shops.away(cloud, *shops.copies(cloud, "api", "controller", "compute", "gateway")):
        end = time.monotonic() + OUTAGE_SECONDS
        while time.monotonic() < end:
            assert cluster.ready("nodes").keys() >= nodes
            assert is_whole(cluster)
            time.sleep(5)

    ours = cloud.owner.nested_compute
    for host in ours.hosts(zone_id=ours.find_zone(cluster.name).id):
        until(lambda host=host: cloud.listeners(host), SECONDS)
        cloud.host_with(host, "READY", seconds=SECONDS)


def test_one_more_worker_is_one_changed_number(cluster, web):
    assert "3 added, 0 changed, 0 destroyed" in cluster.reader.follow("Add or remove a worker")

    assert len(cluster.ready("nodes")) == 4
    cluster.kubectl("scale", "deployment", "web", "--replicas=3")
    until(lambda: is_whole(cluster, 3), SECONDS)


def test_a_vm_with_the_same_user_data_runs_a_pod_too(make, cluster, web):
    cluster.add_vm(make)
    workers = len(cluster.servers()) - 1

    cluster.kubectl("scale", "deployment", "web", f"--replicas={workers}")

    until(lambda: is_whole(cluster, workers), SECONDS)


def test_destroy_leaves_nothing(cloud, cluster, before):
    cluster.reader.follow("Remove the cluster")

    cluster.reader.finish()
    assert everything(cloud) == before
    for machine in kubernetes.MACHINES:
        until(lambda m=machine: all("/images/" in each for each in cloud.host_contents(m)))
