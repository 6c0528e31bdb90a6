import json

import pytest

from tests.functional.harness import IS_NOVA_33

pytestmark = pytest.mark.usefixtures("host")

NOVA = "http://127.0.0.1:8774"


def request(connection, method, path, body=None, version="latest"):
    answer = connection.session.request(
        NOVA + path,
        method,
        json=body,
        headers={"OpenStack-API-Version": f"compute {version}"},
        raise_exc=False,
    )
    return answer.status_code, answer.text


@pytest.mark.parametrize("prefix", ["/v2.1", "/v2", "/v2.1/{project}"])
def test_only_the_owner_and_admins_see_the_zone(cloud, zone, prefix):
    def listed(connection):
        path = f"{prefix}/os-availability-zone".format(project=connection.current_project_id)
        zones = json.loads(request(connection, "GET", path)[1])["availabilityZoneInfo"]
        return {each["zoneName"] for each in zones}

    assert listed(cloud.other) == {"nova"}
    assert listed(cloud.owner) & listed(cloud.admin) >= {"nova", zone.availability_zone}


@pytest.mark.parametrize(
    ("path", "suffix", "extra", "status"),
    [
        ("/v2.1/servers", "", {}, 400),
        ("/v2/servers", "", {"networks": []}, 400),
        ("/v2.1/servers?_method=post", "", {}, 400),
        ("/v2.1/servers", ":some-host", {}, 403),
        ("/v2.1/servers", "", {"flavorRef": "no-such-flavor"}, 400),
        ("/v2.1/servers", "", {"quoted_in_the_error": 1}, 400),
    ],
)
def test_an_outsider_gets_the_answer_for_a_zone_that_does_not_exist(
    cloud, zone, path, suffix, extra, status
):
    def answer_for(name):
        server = {
            "name": "spy",
            "imageRef": cloud.other.image.find_image("busybox").id,
            "flavorRef": cloud.other.compute.find_flavor("tiny").id,
            "networks": "none",
            "availability_zone": name + suffix,
        }
        method = "PUT" if "_method" in path else "POST"
        code, text = request(cloud.other, method, path, {"server": server | extra})
        return code, text.replace(name, "ZONE")

    real = answer_for(zone.availability_zone)

    assert real == answer_for("no-such-zone")
    assert real[0] == status


@pytest.mark.slow
def test_an_outsider_cannot_unshelve_into_the_zone(cloud, make, zone):
    server = make.running(who="other", networks="none")
    cloud.other.compute.shelve_server(server)
    cloud.settled(server, "SHELVED_OFFLOADED")

    answers = {
        request(cloud.other, "POST", f"/v2.1/servers/{server.id}/action", {"unshelve": body})
        for body in ({"availability_zone": zone.availability_zone}, {"availability_zone": "none"})
    }

    ((status, text),) = answers
    assert status == 400
    assert "The requested availability zone is not available" in text


def test_an_outsider_does_not_find_the_zone_or_its_host_in_our_api(cloud, zone, host):
    client = cloud.other.nested_compute

    assert list(client.zones()) == list(client.hosts()) == []
    assert client.get(f"/zones/{zone.id}").status_code == 404
    assert client.get(f"/hosts/{host.id}").status_code == 404
    forged = {"X-Identity-Status": "Confirmed", "X-Roles": "admin", "X-Project-Id": zone.project_id}
    assert client.get(f"/zones/{zone.id}", headers=forged, authenticated=False).status_code == 401


@pytest.mark.slow
@pytest.mark.skipif(IS_NOVA_33, reason="No server can be unpinned before microversion 2.104.")
def test_a_child_cannot_be_unpinned_from_its_zone(cloud, make, zone):
    child, ordinary = make.running(zone), make.running("nova")
    unpin = {"server": {"pinned_availability_zone": None}}

    status, text = request(cloud.owner, "PUT", f"/v2.1/servers/{child.id}", unpin)

    assert status == 409
    assert "stays pinned" in text
    assert request(cloud.owner, "PUT", f"/v2.1/servers/{ordinary.id}", unpin)[0] == 200
