#cloud-config
# Makes a Debian or Ubuntu server ready for kubeadm, as a system container or as a VM.
# It holds no secret, and is the same for every node. Afterwards, run one of these:
#   kubeadm init --config /etc/kubernetes/kubeadm.yaml
#   kubeadm join ...
write_files:
  - path: /etc/sysctl.d/90-kubernetes.conf
    content: |
      net.ipv4.ip_forward = 1

  - path: /etc/kubernetes/kubeadm.yaml
    content: |
      apiVersion: kubeadm.k8s.io/v1beta4
      kind: InitConfiguration
      ---
      apiVersion: kubeproxy.config.k8s.io/v1alpha1
      kind: KubeProxyConfiguration
      # A container's table of connections is its host's, and 0 leaves a setting as it is.
      conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}

  - path: /etc/default/kubelet
    content: |
      KUBELET_EXTRA_ARGS=--config-dir=/etc/kubernetes/kubelet.conf.d

  - path: /etc/kubernetes/kubelet.conf.d/10-container.conf
    content: |
      apiVersion: kubelet.config.k8s.io/v1beta1
      kind: KubeletConfiguration
      # A container may neither set the kernel's parameters nor read its log.
      featureGates: {KubeletInUserNamespace: true}
      # It may see its host's swap, and cannot turn that off. Pods get none of it.
      failSwapOn: false

  - path: /etc/systemd/system/kubelet.service.d/20-memory.conf
    content: |
      [Service]
      ExecStartPre=/usr/local/sbin/reserve-host-memory

  - path: /usr/local/sbin/reserve-host-memory
    permissions: "0755"
    content: |
      #!/bin/sh
      # On a host without lxcfs, kubelet takes all of the host's memory for the node's.
      # This runs at each start, since the node may have moved or been resized.
      set -eu
      settings=/etc/kubernetes/kubelet.conf.d/20-memory.conf
      rm -f $settings
      cd /sys/fs/cgroup
      limit=$(cat memory.max memory/memory.limit_in_bytes 2>/dev/null || true)
      case $limit in '' | max) exit ;; esac
      surplus=$(($(awk '/^MemTotal:/ { print $2 }' /proc/meminfo) - limit / 1024))
      [ $surplus -le 0 ] || cat >$settings <<END
      apiVersion: kubelet.config.k8s.io/v1beta1
      kind: KubeletConfiguration
      systemReserved: {memory: ${surplus}Ki}
      END

  - path: /usr/local/sbin/prepare-node
    permissions: "0755"
    content: |
      #!/bin/sh
      set -eu
      repository=https://pkgs.k8s.io/core:/stable:/v1.34/deb/

      add_packages() {
          apt-get update -qq
          DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
              -o DPkg::Lock::Timeout=600 -o Dpkg::Options::=--force-confold "$@"
      }

      if ! command -v kubeadm >/dev/null; then
          add_packages ca-certificates containerd crun curl iproute2 iptables
          key=/etc/apt/keyrings/kubernetes.asc
          curl -fsSL --retry 5 --create-dirs -o $key ${repository}Release.key
          echo "deb [signed-by=$key] $repository /" >/etc/apt/sources.list.d/kubernetes.list
          add_packages kubeadm kubectl kubelet
          apt-mark hold kubeadm kubectl kubelet
      fi

      # Debian 12's runc drops nodev when it makes a mount read-only, which a container may not.
      case $(runc --version) in "runc version 1."[01].*) runtime=crun ;; *) runtime=runc ;; esac
      # No process of a container may lower its score with the OOM killer.
      is_container=$(systemd-detect-virt --quiet --container && echo true || echo false)
      images=$(kubeadm config images list --kubernetes-version "$(kubeadm version -o short)")

      mkdir -p /etc/containerd
      cat >/etc/containerd/config.toml <<END
      version = 2
      [plugins."io.containerd.grpc.v1.cri"]
      sandbox_image = "$(echo "$images" | grep /pause:)"
      restrict_oom_score_adj = $is_container
      [plugins."io.containerd.grpc.v1.cri".cni]
      bin_dir = "/opt/cni/bin"
      [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
      runtime_type = "io.containerd.runc.v2"
      options = { BinaryName = "$runtime", SystemdCgroup = true }
      END

      systemctl daemon-reload
      systemctl enable containerd kubelet
      systemctl restart systemd-sysctl containerd

runcmd:
  - /usr/local/sbin/prepare-node
