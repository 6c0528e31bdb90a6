---
features:
  - |
    ``examples/kubernetes`` is one OpenTofu plan for a zone, its hosts and a Kubernetes cluster on
    them. Its ``node.yaml`` is user data that makes a system container or a VM ready for kubeadm.
  - |
    The attachment ``address-pair`` routes a server's own allowed address pairs, such as the prefix
    of a Kubernetes node's pods. The prefix has to lie outside the port's subnets, and belong to one
    port. The host's agent has to be upgraded for this.
  - |
    From its next start, a system container has shared mounts, and the configuration of its host's
    kernel in ``/boot`` unless there is a ``/proc/config.gz``. The host's agent has to be upgraded
    for this.
upgrade:
  - |
    On ``address-pair``, each of a server's own prefixes now takes one of the allowed address pairs
    of its host's port, so ``free_addresses`` may fall. A server with a pair that its host does not
    route, which was ignored before, shows the failed action ``route-pairs``. It runs as before.
fixes:
  - |
    On ``address-pair``, a server on a subnet with no gateway no longer cuts its host off from the
    host's own IPv4 routes. The host's agent has to be upgraded for this.
