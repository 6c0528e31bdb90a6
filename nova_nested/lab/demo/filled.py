"""A shared zone with containers at work, which is left for the dashboard to show."""

from nova_nested.lab.demo.stage import Stage

_HOSTS = ("host-1", "host-2")
_USER_DATA = {
    "web": "#!/bin/sh\nwhile :; do ping -c 5 -s 1400 -i 0.2 $(hostname -i); sleep 1; done &\n",
    "worker": "#!/bin/sh\nwhile :; do timeout 1 sha256sum /dev/zero; sleep 3; done &\n",
    "cache": "#!/bin/sh\ndd if=/dev/zero of=/dev/shm/cache bs=1M count=80\n",
    "flaky-job": "#container-config\ncommand: [sh, -c, 'sleep 15; exit 3']\nrestart: always\n",
}


def play(stage: Stage) -> None:
    stage.heading("1. A project makes a zone and delegates two hosts to it")
    line = "nested zone create edge --description 'Two spare machines' -f value"
    zone = stage.openstack("owner", f"{line} -c availability_zone")
    for host in _HOSTS:
        line = f"nested host delegate edge --external {host} -f value -c join_token"
        stage.on(host, f"nova-nested-agent join {stage.openstack('owner', line)}")

    stage.heading("2. It invites another project, which accepts")
    other = stage.openstack("other", "token issue -f value -c project_id", quiet=True)
    stage.openstack("owner", f"nested zone add project edge {other} --max-vcpus 4")
    stage.openstack("other", "nested zone set --accept edge")
    for host in _HOSTS:
        stage.openstack("owner", f"nested host show {host} --wait", quiet=True)

    stage.heading("3. Both put containers there")
    create = f"server create --availability-zone {zone} --image busybox --network lab --wait"
    shown = "-f value -c status"
    for name, text in _USER_DATA.items():
        stage.file(name, text)
        stage.openstack("owner", f"{create} --flavor tiny --user-data {name} {name} {shown}")
    stage.openstack("other", f"{create} --flavor small guest {shown}")
    listed = stage.openstack("owner", "nested server list")
    stage.expect(listed.count("ACTIVE") == len(_USER_DATA) + 1, "all the containers to run")
