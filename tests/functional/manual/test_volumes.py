import types

import pytest

from tests.functional.harness import unique, until

pytestmark = pytest.mark.slow


def test_keeping_data_on_a_volume(cloud, make, vols, zone, host, read):
    cinder, db = cloud.owner.block_storage, make.running(zone)
    values = {"db": db.name, "data": unique("data"), "web": unique("web"), "10": 1, "20": 2}
    values |= {"edge-8944b357": zone.availability_zone, "private": "lab"}
    reader = read("tenants/volumes", values=values | {"my-system": "busybox", "m1.small": "tiny"})

    reader.follow_next("Give a container a volume")
    vols.adopt(volume := cinder.find_volume(values["data"]))
    vols.wait(volume, "available")
    reader.follow_next("Give a container a volume")
    vols.wait(volume, "in-use")
    reader.follow("Give a container a volume")
    cloud.exec(db, "echo kept >/srv/files/note")

    reader.follow_next("Extend a volume")
    until(lambda: cinder.get_volume(volume.id).size == 2)
    cloud.settled(db)
    reader.follow("Extend a volume")
    assert cloud.exec(db, "cat /srv/files/note") == "kept\n"
    assert int(cloud.exec(db, "df -m /srv/files").split()[-5]) > 1500

    reader.follow_next("Detach a volume")
    vols.wait(volume, "available")
    reader.follow("Detach a volume")

    @make.cleanup.callback
    def remove_web():
        if web := cloud.owner.compute.find_server(values["web"]):
            for each in web.attached_volumes:
                vols.adopt(types.SimpleNamespace(id=each.id))
            make.delete_server(web)

    reader.follow("Boot a server from a volume")
    reader.finish()


def test_finding_why_a_volume_does_not_attach(cloud, make, vols, zone, host, read):
    db = make.running(zone, script="mkdir /data; cd /data; echo working; exec sleep 9999")
    cloud.console_with(db, "working")
    vols.attach(db, vols.new(mount="/data"), ends="available")
    actions = cloud.owner.compute.server_actions(db)
    attach = next(each for each in actions if each.action == "attach_volume")
    until(lambda: cloud.errors(db).strip())
    values = {"db": db.name, "edge-1": host.name, "REQUEST_ID": attach.request_id}
    reader = read("troubleshooting/volumes", values=values)

    assert "and would not see the volume" in reader.follow()
    reader.finish()
