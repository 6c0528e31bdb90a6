#!/bin/sh
# The tree is no file of the package, whose upgrade would remove it under the running agent.
set -eu
home=/opt/nova-nested
version=@VERSION@

if [ ! -d "$home/$version" ]; then
    umask 022
    mkdir -p "$home"
    work=$(mktemp -d "$home/.install.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    tar -xzf @ARCHIVE@ -C "$work" --no-same-owner
    sync -f "$work"
    mv -T "$work/$version" "$home/$version"
    ! command -v restorecon >/dev/null || restorecon -R "$home/$version"
fi
"$home/$version/bin/nova-nested-agent" activate
