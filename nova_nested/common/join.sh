#!/bin/sh
# Installs the nova-nested agent if it is absent, and joins. Run it as root, or as user data.
set -eu

token=@TOKEN@
package=@PACKAGE@
home=/opt/nova-nested

install_agent() {
    if [ -z "$package" ]; then
        echo "nova-nested-agent is not installed, and this cloud names no package of it." \
            "Install the agent, and run this again." >&2
        exit 1
    fi
    if command -v apt-get >/dev/null; then
        set -- python3-venv crun e2fsprogs iproute2 nftables skopeo squashfs-tools umoci xz-utils zstd
        if [ -e /dev/kvm ]; then
            set -- "$@" genisoimage qemu-system-x86 qemu-utils
        fi
        apt-get update -q
        DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends "$@"
    fi
    python3 -m venv "$home"
    "$home/bin/pip" install --quiet -- "$package"
    ln -sf "$home/bin/nova-nested-agent" /usr/local/bin/
}

main() {
    PATH=$PATH:/usr/local/bin
    command -v nova-nested-agent >/dev/null || install_agent
    printf '%s\n' "$token" | nova-nested-agent join -
}

# Over ssh this script is the standard input, which nothing in it may eat.
main </dev/null
