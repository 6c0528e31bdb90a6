"""Two cards of a made-up vendor, for a test host with a /run of its own.

Card 0 is a copy of /dev/zero, and card 1 of /dev/full. Every container may open those, so each
card also has a port. No driver has the ports' numbers: where a cgroup allows one, opening it fails
with "No such device or address", and elsewhere with "Operation not permitted".
"""

FOLDER, SPEC_FILE = "/run/vendor", "/run/cdi/example.yaml"
ALLOWED, DENIED = "No such device or address", "Operation not permitted"

OFFER = "".join(
    f"[device.card{n}]\ncdi = example.com/card={n}\ntype = gpu\nmodel = Example X1\n" for n in "01"
)
_CARD = f"""
  - name: {{0}}
    containerEdits:
      env: [CARD={{0}}]
      deviceNodes:
        - {{{{path: /dev/card{{0}}, hostPath: {FOLDER}/card{{0}}}}}}
        - {{{{path: /dev/ports/port{{0}}, hostPath: {FOLDER}/port{{0}}}}}}
      hooks:
        - {{{{hookName: createContainer, path: {FOLDER}/hook, args: [hook, card{{0}}]}}}}"""
SPEC = f"""\
cdiVersion: 0.7.0
kind: example.com/card
devices:{_CARD.format(0)}{_CARD.format(1)}
containerEdits:
  additionalGids: [44]
  deviceNodes:
    - {{path: /dev/cardctl, hostPath: {FOLDER}/cardctl, permissions: r}}
  mounts:
    - hostPath: {FOLDER}/libcard.so
      containerPath: /usr/lib/libcard.so
      options: [ro, nosuid, nodev, rbind, rprivate]
    - {{hostPath: {FOLDER}/status, containerPath: /var/run/cardd/status, options: [bind]}}
"""
# It finds the container's root as NVIDIA's hooks do, by its state and its config.json.
_HOOK = r"""#!/bin/sh -e
bundle=$(sed -n 's/.*"bundle": *"\([^"]*\)".*/\1/p')
root=$(sed -n 's/.*"root": {"path": "\([^"]*\)".*/\1/p' "$bundle/config.json")
echo "$1${FROM_IMAGE-}" >"${root:?}/hooked-$1"
"""
INSTALL = f"""
mkdir -p {FOLDER} /run/cdi; cd {FOLDER}; rm -f card* port*
mknod -m 600 card0 c 1 5; mknod -m 600 port0 c 60 0
mknod -m 600 card1 c 1 7; mknod -m 600 port1 c 60 1
mknod -m 600 cardctl c 60 255
echo driver >libcard.so; chmod 666 libcard.so; echo up >status
cat >hook <<'END'
{_HOOK}END
chmod 755 . hook
cat >{SPEC_FILE} <<'END'
{SPEC}END
"""
REMOVE = f"rm -rf {FOLDER} {SPEC_FILE}"

# For a container: all that it has of the cards.
LOOK = """
echo $CARD; cat /hooked-* /usr/lib/libcard.so; ls -d /dev/card* /dev/ports/*
head -c 3 /dev/card$CARD | wc -c; cat /dev/ports/* 2>&1 | sed 's/.*: //'
"""


def seen_with(card):
    """The lines that LOOK prints in a container with just this card."""
    nodes = [f"/dev/card{card}", "/dev/cardctl", f"/dev/ports/port{card}"]
    return [str(card), f"card{card}", "driver", *nodes, "3", ALLOWED]


def opening_ports(server_id):
    """For its host: join a container's cgroups, and print the error of opening each port."""
    return f"""
        for list in $(find /sys/fs/cgroup -path '*nova-nested-{server_id}*' -name cgroup.procs); do
            if grep -q . $list; then echo $$ >$list; fi
        done
        for port in {FOLDER}/port?; do cat $port 2>&1 | sed 's/.*: //'; done
    """
