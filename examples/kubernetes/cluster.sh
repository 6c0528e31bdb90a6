#!/bin/sh
# Runs kubeadm in the nodes, through the cloud. So no key and no token is in any node's user data.
# shellcheck disable=SC2016
set -eu

# Runs the script on standard input in a server, with any further arguments.
on() {
    server=$1
    shift
    openstack nested server exec --interactive "$server" -- sh -es "$@"
}

await_setup='
    timeout 1800 sh -c "until [ -e /var/lib/cloud/instance/boot-finished ]; do sleep 1; done" ||
        { echo "cloud-init has not finished. Use an image that has it." >&2; exit 1; }
    cloud-init status || [ $? = 2 ] || { tail -n 30 /var/log/cloud-init-output.log; exit 1; }
'
# kubeadm join can return before kubelet has registered the node.
await_ready='
    for state in create condition=Ready; do
        kubectl --kubeconfig /etc/kubernetes/kubelet.conf wait --timeout 10m \
            --for "$state" "node/$(hostname)"
    done
'
# So that the next apply can try again.
undo='{ kubeadm reset --force >/dev/null; exit 1; }'

# Arguments: the control plane's server. The ClusterConfiguration is in SETTINGS.
init() {
    on "$1" "$SETTINGS" <<END
$await_setup
cd /etc/kubernetes
printf -- '---\n%s\nkubernetesVersion: %s\n' "\$1" "\$(kubeadm version -o short)" |
    cat kubeadm.yaml - >cluster.yaml
[ -e admin.conf ] || kubeadm init --config cluster.yaml --skip-token-print || $undo
$await_ready
END
}

# Arguments: the control plane's server, and the worker's.
join() {
    echo "$await_setup" | on "$2"
    command=$(echo "kubeadm token create --ttl 10m --print-join-command" | on "$1")
    on "$2" <<END
[ -e /etc/kubernetes/kubelet.conf ] || $command || $undo
$await_ready
END
}

# Arguments: the control plane's server, and the worker's name.
remove() {
    on "$1" "$2" <<'END'
export KUBECONFIG=/etc/kubernetes/admin.conf
kubectl drain --ignore-daemonsets --delete-emptydir-data --force --timeout 2m "$1" || true
kubectl delete node --ignore-not-found "$1"
END
}

# Arguments: the control plane's server, and the URL of its API.
kubeconfig() {
    on "$1" "$2" <<'END'
text=$(sed "s|server: .*|server: $1|" /etc/kubernetes/admin.conf)
printf '{"base64": "%s"}\n' "$(echo "$text" | base64 -w 0)"
END
}

# Arguments: a zone.
hosts() {
    ids=$(openstack nested host list --zone "$1" --status READY --sort-column ID -f value -c ID)
    printf '{"ids": "%s"}\n' "$(echo "$ids" | xargs)"
}

"$@"
