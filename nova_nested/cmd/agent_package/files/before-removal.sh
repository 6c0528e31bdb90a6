#!/bin/sh
set -eu
home=/opt/nova-nested

# dpkg's word and rpm's for a removal that is no upgrade.
[ "$1" = remove ] || [ "$1" = 0 ] || exit 0
if "$home/current/bin/nova-nested-agent" status 2>/dev/null | grep -q '^gateway: wss:'; then
    echo "This machine is still a host. Reclaim it, or run 'nova-nested-agent leave'." >&2
    exit 1
fi
for agent in "$home"/[0-9]*/bin/nova-nested-agent; do
    rm -rf "${agent%/bin/*}"
done
case $(readlink /usr/local/bin/nova-nested-agent) in
    "$home"/current/*) rm /usr/local/bin/nova-nested-agent ;;
esac
rm -f "$home/current"
rmdir "$home" 2>/dev/null || :
