"""Test hosts as the machines on which a page's reader runs a join command."""

import re

from nova_nested.lab import layout, machines
from tests.functional import harness

GATEWAY = {"nested.example.com": layout.GATEWAY_ADDRESS}


def join_command(output):
    (found,) = re.findall(r"^echo nn1_.*", output, re.MULTILINE)
    return found


def availability_zone(cloud, name):
    return f"{name}-{cloud.owner.current_project_id[:8]}"


def clean_up_after(make, zone_name, *used):
    """At the test's end, remove whatever a page has left of a zone, and reset the machines."""
    cloud, ours = make.cloud, make.cloud.owner.nested_compute

    @make.cleanup.callback
    def remove():
        if zone := ours.find_zone(zone_name, ignore_missing=True):
            for server in cloud.owner.compute.servers(availability_zone=zone.availability_zone):
                if server.availability_zone == zone.availability_zone:
                    make.delete_server(server)
            for host in ours.hosts(zone_id=zone.id):
                harness.start_removing(ours.reclaim_host, host.id)
            harness.start_removing(ours.delete_zone, zone.id)
            harness.until(lambda: harness.is_gone(ours.get_zone, zone.id))
        for machine in used:
            if (cloud.state(machine) / "identity.json").exists():
                cloud.agent(machine, "leave", "--force")


def ssh_to(make, machine):
    """Shell code for a stand-in: `ssh` logs in to that machine, whatever address it is given."""
    key, address = make.sshd(machine), machines.address(machine)
    options = "-oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null"
    (program := key.parent / "stand-ins/ssh").parent.mkdir(exist_ok=True)
    # The client's arguments are "--", the destination and the command.
    program.write_text(f'#!/bin/sh\nexec /usr/bin/ssh -i {key} {options} root@{address} "$3"\n')
    program.chmod(0o755)
    return f"PATH={program.parent}:$PATH\n"
