#cloud-config
# Connects the pods of nodes that share a /24, by VXLAN. The node whose address ends in N has the
# pods 10.244.N.0/24. So every node knows the way to all others, also to those that come later.
write_files:
  - path: /etc/systemd/system/pod-network.service
    content: |
      [Unit]
      Description=Network of the pods
      Wants=network-online.target
      After=network-online.target
      Before=kubelet.service

      [Service]
      Type=oneshot
      RemainAfterExit=yes
      ExecStart=/usr/local/sbin/pod-network

      [Install]
      RequiredBy=kubelet.service

  - path: /usr/local/sbin/pod-network
    permissions: "0755"
    content: |
      #!/bin/sh
      set -eu
      # The device and the address by which the node reaches the world.
      way=$(ip -o route get 192.0.2.1)
      device=${way#* dev } address=${way#* src }
      device=${device%% *} address=${address%% *}
      subnet=${address%.*} own=${address##*.}
      mtu=$(($(cat "/sys/class/net/$device/mtu") - 50))

      mac() { printf '02:00:0a:f4:%02x:00' "$1"; }
      others=$(seq 254 | grep -vx "$own")

      ip link delete pods 2>/dev/null || true
      ip link add pods address "$(mac "$own")" mtu $mtu up \
          type vxlan id 1 dstport 4789 local "$address" nolearning
      ip address add "10.244.$own.0/32" dev pods
      ip route replace unreachable "10.244.$own.0/24"
      for each in $others; do
          echo "fdb add $(mac "$each") dev pods dst $subnet.$each"
      done | bridge -batch -
      for each in $others; do
          echo "neighbour add 10.244.$each.0 lladdr $(mac "$each") dev pods"
          echo "route add 10.244.$each.0/24 via 10.244.$each.0 dev pods onlink"
      done | ip -batch -

      # The node's port lets only the node's own address out.
      set -- POSTROUTING -t nat -s "10.244.$own.0/24" ! -d 10.244.0.0/16 -j MASQUERADE
      iptables -w -C "$@" 2>/dev/null || iptables -w -A "$@"

      # Unlike a bridge, ptp needs no br_netfilter, which only the host can load.
      mkdir -p /etc/cni/net.d
      cat >/etc/cni/net.d/10-pods.conflist <<END
      {
        "cniVersion": "1.0.0",
        "name": "pods",
        "plugins": [
          {
            "type": "ptp",
            "mtu": $mtu,
            "ipam": {
              "type": "host-local",
              "dataDir": "/run/pod-addresses",
              "subnet": "10.244.$own.0/24",
              "routes": [{"dst": "0.0.0.0/0"}]
            }
          },
          {"type": "portmap", "capabilities": {"portMappings": true}}
        ]
      }
      END

runcmd:
  - systemctl enable --now pod-network
