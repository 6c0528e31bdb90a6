"""Bare metal, a VM on it, and a container in that."""

from nova_nested.lab.demo.stage import Stage


def play(stage: Stage) -> None:
    stage.heading("Ironic's hardware is fake, and the test host host-1 plays the machine.")
    before = stage.cloud_contents()

    stage.heading("1. Boot a bare-metal server through Nova and Ironic, and delegate it")
    _boot(stage, "metal", "--image debian-vm --flavor metal")
    lower = stage.openstack("owner", "nested zone create lower -f value -c availability_zone")
    token = stage.openstack(
        "owner", "nested host delegate lower --server metal -f value -c join_token"
    )
    stage.on("host-1", f"nova-nested-agent join {token}")
    stage.openstack("owner", "nested host show metal --wait -c status -c runtimes -c capacity")

    stage.heading(
        "2. Boot a VM on it, and have cloud-init style user data join it to a second zone"
    )
    _boot(stage, "vm", f"--availability-zone {lower} --image debian-vm --flavor small")
    upper = stage.openstack("owner", "nested zone create upper -f value -c availability_zone")
    print("owner$ openstack nested host delegate upper --server vm --user-data >join.sh")
    line = "nested host delegate upper --server vm --user-data"
    stage.file("join.sh", stage.openstack("owner", line, quiet=True) + "\n")
    stage.openstack("owner", "server rebuild --user-data join.sh --wait vm -f value -c name")
    stage.openstack("owner", "nested host show vm --wait -c status -c runtimes -c capacity")

    stage.heading("3. Run a container in the VM")
    _boot(stage, "container", f"--availability-zone {upper} --image busybox --flavor tiny")
    stage.console_line("container", "container is up")
    tree = stage.openstack("owner", "nested zone tree")
    stage.expect("server container ACTIVE" in tree, "the container in the tree")

    stage.heading("4. Lower layers outlive upper ones")
    for parent in ("metal", "vm"):
        refusal = stage.openstack("owner", f"server delete {parent}", fails=True)
        stage.expect("stand on it" in refusal, "to be told what stands on the parent")

    stage.heading("5. Taking it down from the top leaves nothing")
    stage.openstack("owner", "server delete --wait container")
    for parent, zone in (("vm", "upper"), ("metal", "lower")):
        stage.openstack("owner", f"nested host reclaim --wait {parent}")
        stage.openstack("owner", f"nested zone delete --wait {zone}")
        stage.openstack("owner", f"server delete --wait {parent}")
    stage.expect(stage.cloud_contents() == before, "the cloud to be as before")
    stage.expect(not stage.on("host-1", "find /run/host/state -type f"), "no file on the host")


def _boot(stage: Stage, name: str, options: str) -> None:
    stage.openstack(
        "owner", f"server create {options} --network lab --wait {name} -f value -c status"
    )
