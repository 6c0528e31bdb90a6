#!/bin/sh
# Installs the nova-nested agent if it is absent, and joins. Run it as root, or as user data.
set -eu

token=@TOKEN@
package=@PACKAGE@
home=/opt/nova-nested

# A pool finds this line on its parent's console.
fail() {
    printf '%s\n' "nova-nested: the join failed: $*" >&2
    exit 1
}

find_python() {
    for python in python3 python3.14 python3.13 python3.12 python3.11; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
    done
    return 1
}

check_machine() {
    [ "$(id -u)" = 0 ] || fail "This needs root. Use sudo."
    [ -n "$package" ] || fail "nova-nested-agent is not installed, and this cloud names no" \
        "package of it. Install the agent, and run this again."
    if command -v python3 >/dev/null && ! find_python; then
        fail "The agent needs Python 3.11, and this machine has $(python3 -V). Use a newer image."
    fi
    # VMs do with an older one.
    if [ ! -e /dev/kvm ] && ! printf '5.19\n%s\n' "$(uname -r)" | sort -VC; then
        fail "Containers need Linux 5.19, and this machine has $(uname -r). Use a newer image."
    fi
}

# At a first boot, another program often has the package manager's locks.
patiently() {
    for _ in $(seq 120); do
        said=$(LC_ALL=C "$@" 2>&1) && return
        case $said in *"Could not get lock"*) sleep 5 ;; *) break ;; esac
    done
    fail "$1 failed: $(printf %s "$said" | tail -n 2 | tr '\n' ' ')"
}

install_debs() {
    missing=
    for each in "$@"; do
        dpkg-query -W -f '${Status}' "$each" 2>/dev/null | grep -q 'ok installed' ||
            missing="$missing $each"
    done
    [ -n "$missing" ] || return 0
    export DEBIAN_FRONTEND=noninteractive
    patiently apt-get update -q
    # shellcheck disable=SC2086
    patiently apt-get install -q -y --no-install-recommends $missing
}

install_agent() {
    check_machine
    set -- crun e2fsprogs nftables skopeo squashfs-tools zstd
    if command -v apt-get >/dev/null; then
        [ ! -e /dev/kvm ] || set -- "$@" genisoimage ovmf qemu-system-x86 qemu-utils swtpm
        # crun does not run with a mix of cgroup versions.
        [ ! -d /sys/fs/cgroup/unified ] || set -- "$@" runc
        install_debs "$@" iproute2 lxcfs python3-venv umoci xz-utils
    elif command -v dnf >/dev/null; then
        [ ! -e /dev/kvm ] || set -- "$@" edk2-ovmf genisoimage qemu-img qemu-system-x86-core swtpm
        # Not every distribution has them all. The agent names what it cannot do without.
        patiently dnf install -q -y --setopt=strict=0 --setopt=skip_unavailable=1 \
            "$@" iproute iproute-tc lxcfs python3 tar umoci xz
    fi
    find_python || fail "The agent needs Python 3.11. Install it, or use a newer image."
    patiently "$python" -m venv "$home"
    patiently "$home/bin/pip" install --quiet -- "$package"
    ln -sf "$home/bin/nova-nested-agent" /usr/local/bin/
}

main() {
    PATH=$PATH:/usr/local/bin
    command -v nova-nested-agent >/dev/null || install_agent
    said=$(printf '%s\n' "$token" | nova-nested-agent join - 2>&1) ||
        fail "$(printf %s "$said" | tr '\n' ' ')"
    printf '%s\n' "$said"
}

# Over ssh this script is the standard input, which nothing in it may eat.
main </dev/null
