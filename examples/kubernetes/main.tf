terraform {
  required_providers {
    external  = { source = "hashicorp/external" }
    openstack = { source = "terraform-provider-openstack/openstack" }
    restapi   = { source = "Mastercard/restapi" }
  }
}

module "cloud" {
  source = "../../terraform/modules/connection"
}

provider "restapi" {
  uri                  = module.cloud.uri
  headers              = module.cloud.headers
  root_ca_file         = module.cloud.ca_file
  write_returns_object = true

  retries {
    max_retries = 300
    max_wait    = 1
  }
}

data "openstack_images_image_v2" "host" {
  name        = var.host_image
  most_recent = true
}

data "openstack_compute_flavor_v2" "host" {
  name = var.host_flavor
}

module "zone" {
  source  = "../../terraform/modules/zone"
  name    = var.name
  packing = "spread"
}

module "hosts" {
  source          = "../../terraform/modules/pool"
  zone            = module.zone
  name            = "${var.name}-host"
  size            = var.hosts
  image_id        = data.openstack_images_image_v2.host.id
  flavor_id       = data.openstack_compute_flavor_v2.host.id
  network_id      = openstack_networking_network_v2.cluster.id
  security_groups = [openstack_networking_secgroup_v2.cluster.id]

  # A host needs the router to reach the gateway.
  depends_on = [openstack_networking_router_interface_v2.cluster]
}

output "availability_zone" {
  value = module.hosts.availability_zone
}

output "kubeconfig" {
  description = "The credentials of the cluster's administrator."
  value       = base64decode(data.external.kubeconfig.result.base64)
  sensitive   = true
}
