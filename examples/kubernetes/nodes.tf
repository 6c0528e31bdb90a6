locals {
  # The control plane comes first.
  nodes = concat(["${var.name}-control"], [for n in range(var.workers) : "${var.name}-worker-${n + 1}"])
  parts = [for name in ["node", "pod-network"] : yamldecode(file("${path.module}/${name}.yaml"))]
  user_data = join("\n", ["#cloud-config", yamlencode({
    for key in ["write_files", "runcmd"] : key => flatten(local.parts[*][key])
  })])

  script        = "${path.module}/cluster.sh"
  control_plane = openstack_compute_instance_v2.node[0].id
  api_address   = openstack_networking_floatingip_v2.api.address
  host_ids      = compact(split(" ", data.external.hosts.result.ids))
}

data "external" "hosts" {
  program    = [local.script, "hosts", module.zone.id]
  depends_on = [module.hosts]
}

resource "openstack_compute_instance_v2" "node" {
  count             = length(local.nodes)
  name              = local.nodes[count.index]
  availability_zone = module.hosts.availability_zone
  image_name        = var.node_image
  flavor_name       = count.index == 0 ? var.control_plane_flavor : var.worker_flavor
  user_data         = local.user_data

  network {
    port = openstack_networking_port_v2.node[count.index].id
  }

  # Each host gets one of the first nodes, which the scheduler does not ensure for requests that
  # come at once. Further nodes go where there is most room.
  dynamic "scheduler_hints" {
    for_each = count.index < var.hosts ? [count.index] : []
    content {
      additional_properties = { nested_host = try(element(local.host_ids, count.index), "") }
    }
  }

  # These count only for a new node. A change would otherwise replace the whole cluster.
  lifecycle {
    ignore_changes = [image_name, scheduler_hints, user_data]
  }
}

resource "terraform_data" "control_plane" {
  triggers_replace = local.control_plane
  depends_on       = [openstack_networking_secgroup_rule_v2.inside]

  provisioner "local-exec" {
    command = "${local.script} init ${local.control_plane}"
    environment = {
      SETTINGS = yamlencode(merge(var.cluster_configuration, {
        apiVersion  = "kubeadm.k8s.io/v1beta4"
        kind        = "ClusterConfiguration"
        clusterName = var.name
        apiServer   = { certSANs = [local.api_address] }
        networking  = { podSubnet = "10.244.0.0/16" }
        # pod-network.yaml gives each node its part.
        controllerManager = { extraArgs = [{ name = "allocate-node-cidrs", value = "false" }] }
      }))
    }
  }
}

resource "terraform_data" "worker" {
  count = var.workers
  triggers_replace = {
    control_plane = local.control_plane
    server        = openstack_compute_instance_v2.node[count.index + 1].id
    name          = local.nodes[count.index + 1]
  }
  depends_on = [terraform_data.control_plane]

  provisioner "local-exec" {
    command = "${local.script} join ${local.control_plane} ${self.triggers_replace.server}"
  }

  provisioner "local-exec" {
    when       = destroy
    command    = "${path.module}/cluster.sh remove ${self.triggers_replace.control_plane} ${self.triggers_replace.name}"
    on_failure = continue
  }
}

data "external" "kubeconfig" {
  program    = [local.script, "kubeconfig", local.control_plane, "https://${local.api_address}:6443"]
  depends_on = [terraform_data.control_plane]
}
