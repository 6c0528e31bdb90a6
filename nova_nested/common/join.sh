#!/bin/sh
# Installs the nova-nested agent if it is absent, and joins. With no token, it installs or upgrades.
#   --from URL        where the gateway serves the agent
#   --join            read the token from the standard input
#   --allow-upgrades  let the cloud upgrade the agent, which gives the cloud root here
#   --skip-packages   install none of the distribution's packages
set -eu

token=@TOKEN@
# A line for each: architecture, version, file and SHA-256.
archives=@ARCHIVES@
home=/opt/nova-nested

apt_packages="bzip2 ca-certificates crun e2fsprogs findutils gzip iproute2 libnbd-bin lxcfs mount
    nftables qemu-system-common qemu-utils skopeo squashfs-tools tar umoci util-linux xz-utils zstd"
apt_vm_packages="genisoimage ovmf qemu-system-x86 swtpm"
# Fedora's names and RHEL's. Each skips those that it does not have.
dnf_packages="bzip2 ca-certificates crun e2fsprogs findutils gzip iproute iproute-tc lxcfs nbdfuse
    nftables qemu-img skopeo squashfs-tools tar umoci util-linux xz zstd"
dnf_vm_packages="edk2-ovmf genisoimage qemu-kvm-core qemu-system-x86-core swtpm xorriso"

say() {
    printf '%s\n' "nova-nested: $*"
}

# A pool finds this line on its parent's console.
fail() {
    say "the $task failed: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# Runs a command with its output shown, and keeps the end of that in $said.
shown() {
    { LC_ALL=C "$@" 2>&1 && : >"$work/done"; } | tee "$work/log"
    said=$(tail -n 2 "$work/log" | tr '\n' ' ')
    rm "$work/done" 2>/dev/null
}

# At a first boot, another program often has the package manager's locks.
patiently() {
    for _ in $(seq 120); do
        shown "$@" && return
        grep -q "Could not get lock" "$work/log" || break
        sleep 5
    done
    fail "$1 failed: $said"
}

install_debs() {
    missing=
    for each in "$@"; do
        dpkg-query -W -f '${Status}' "$each" 2>/dev/null | grep -q 'ok installed' ||
            missing="$missing $each"
    done
    [ -n "$missing" ] || return 0
    say "Installing with apt:$missing"
    export DEBIAN_FRONTEND=noninteractive
    patiently apt-get update -q
    # shellcheck disable=SC2086
    known=$(apt-cache show --no-all-versions $missing 2>/dev/null | sed -n 's/^Package: //p')
    for each in $missing; do
        printf '%s\n' "$known" | grep -qxF "$each" || say "apt has no $each, so it is left out."
    done
    # shellcheck disable=SC2086
    [ -z "$known" ] || patiently apt-get install -q -y --no-install-recommends $known
}

install_rpms() {
    say "Installing with dnf: $*"
    patiently dnf install -y --setopt=install_weak_deps=0 --setopt=strict=0 \
        --setopt=skip_unavailable=1 "$@"
}

# Arguments: the names for apt, and those for dnf.
# shellcheck disable=SC2086
install_packages() {
    if [ -n "$skip_packages" ]; then
        return
    elif has apt-get; then
        install_debs $1
    elif has dnf; then
        install_rpms $2
    else
        say "This machine has neither apt nor dnf. Install these packages, or their equivalents:" $1
    fi
}

install_programs() {
    # crun does not run with a mix of cgroup versions.
    [ ! -d /sys/fs/cgroup/unified ] || apt_packages="$apt_packages runc"
    if [ "$machine" = x86_64 ]; then
        install_packages "$apt_packages $apt_vm_packages" "$dnf_packages $dnf_vm_packages"
    else
        install_packages "$apt_packages" "$dnf_packages"
    fi
}

# The gateway's authority is the cloud's own, so the digest stands in for TLS's check.
fetch() {
    if has curl; then
        curl --fail --silent --show-error --insecure --globoff --connect-timeout 20 \
            --speed-limit 1000 --speed-time 60 --max-filesize 104857600 --output "$2" "$1"
    else
        wget -nv --no-check-certificate -T 60 -t 1 -O "$2" "$1"
    fi
}

download() {
    has curl || has wget || install_packages curl curl
    has curl || has wget || fail "This machine has neither curl nor wget. Install one of them."
    say "Downloading $from/$file"
    for pause in 2 5 10 20 30 60 ""; do
        shown fetch "$from/$file" "$work/archive" && break
        case $said in
            *"error: 404"* | *"ERROR 404"*)
                fail "The gateway has no $file. Ask the cloud's operator to copy it there." ;;
        esac
        [ -n "$pause" ] || fail "Cannot download the agent: ${said}Check that this machine" \
            "may connect to $from, or set https_proxy."
        say "Trying again in $pause s."
        sleep "$pause"
    done
    [ "$(sha256sum <"$work/archive")" = "$sha256  -" ] ||
        fail "$file is not the file that this command is for, so nothing of it was installed." \
            "Get a new command. If that fails too, check this machine's DNS and proxy."
}

unpack() {
    say "Unpacking the agent into $home/$version"
    shown tar -xzf "$work/archive" -C "$work" --no-same-owner ||
        fail "Cannot unpack the agent: $said"
    shown "$work/$version/bin/nova-nested-agent" --version ||
        fail "The agent does not start on this machine: ${said}It needs glibc 2.28."
    sync -f "$work"
    mv -T "$work/$version" "$home/$version"
    unpacked=$home/$version
    ! has restorecon || restorecon -R "$unpacked"
}

clean_up() {
    rm -rf "$work"
    rmdir "$home" 2>/dev/null || :
}

install_agent() {
    [ "$(id -u)" = 0 ] || fail "Installing the agent needs root. Use sudo."
    [ -n "$archives" ] || fail "nova-nested-agent is not installed, and this cloud serves no" \
        "package of it. Ask its operator to run 'nova-nested-manage agent build'."
    machine=$(uname -m)
    read -r _ version file sha256 <<END
$(printf '%s\n' "$archives" | grep "^$machine ")
END
    [ -n "$version" ] || fail "This cloud serves no agent for $machine. Use another machine."
    umask 022
    # Not in /tmp, which may forbid programs, and from which the move would not be atomic.
    { mkdir -p "$home" && work=$(mktemp -d "$home/.install.XXXXXX"); } ||
        fail "Cannot write to $home. Check that its disk is writable and not full."
    trap clean_up EXIT
    trap 'exit 1' HUP INT TERM
    [ -d "$home/$version" ] || download
    install_programs
    [ -d "$home/$version" ] || unpack
    shown "$home/$version/bin/nova-nested-agent" activate || {
        # The operator may build the same version again.
        [ -z "$unpacked" ] || [ "$(readlink "$home/current")" = "$version" ] ||
            mv "$unpacked" "$work"
        fail "$said"
    }
    say "Installed the agent $version. Checking what this machine can run."
    nova-nested-agent check || :
}

try_to_join() {
    said=$(printf '%s\n' "$token" | nova-nested-agent join "$@" - 2>&1) && return
    # An image may have an agent that the cloud cannot upgrade. Asking it first would slow each join.
    case $#:$said in
        1:*"unrecognized arguments: --allow-upgrades"*)
            say "This machine's agent is too old to be upgraded from the cloud."
            try_to_join
            ;;
        *) return 1 ;;
    esac
}

join_zone() {
    say "Joining"
    # shellcheck disable=SC2086
    try_to_join $allow_upgrades || fail "$(printf %s "$said" | tr '\n' ' ')"
    printf '%s\n' "$said"
}

main() {
    from='' allow_upgrades='' skip_packages='' unpacked='' task=join
    PATH=$PATH:/usr/local/bin:/usr/sbin:/sbin
    if [ "${1:-}" = --from ] && [ -z "$token" ] && [ "$(id -u)" != 0 ] && has sudo; then
        # sudo would drop the proxy, and its password must stay out of sight of `ps`.
        export https_proxy="${https_proxy:-${HTTPS_PROXY:-}}"
        [ -n "$https_proxy" ] || exec sudo sh "$0" "$@"
        exec sudo --preserve-env=https_proxy,http_proxy,no_proxy sh "$0" "$@"
    fi
    while [ $# != 0 ]; do
        case $1 in
            --from) from=$2 && shift ;;
            --join) read -r token || fail "There is no token on the standard input." ;;
            --allow-upgrades) allow_upgrades=$1 ;;
            --skip-packages) skip_packages=$1 ;;
            *) fail "$1 is not an option. Use --allow-upgrades or --skip-packages." ;;
        esac
        shift
    done
    [ -n "$token" ] || task=installation
    # Over ssh this script is the standard input, which nothing in it may eat.
    {
        if [ -z "$token" ] || ! has nova-nested-agent; then
            install_agent
        fi
        [ -z "$token" ] || join_zone
    } </dev/null
}

main @OPTIONS@
