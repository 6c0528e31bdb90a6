# Hosts and nodes share a network and a security group, which suits every attachment of a pool.

data "openstack_networking_network_v2" "external" {
  name = var.external_network
}

resource "openstack_networking_network_v2" "cluster" {
  name = var.name
}

resource "openstack_networking_subnet_v2" "cluster" {
  name            = var.name
  network_id      = openstack_networking_network_v2.cluster.id
  cidr            = var.subnet
  dns_nameservers = var.name_servers
}

resource "openstack_networking_router_v2" "cluster" {
  name                = var.name
  external_network_id = data.openstack_networking_network_v2.external.id
}

resource "openstack_networking_router_interface_v2" "cluster" {
  router_id = openstack_networking_router_v2.cluster.id
  subnet_id = openstack_networking_subnet_v2.cluster.id
}

resource "openstack_networking_secgroup_v2" "cluster" {
  name = var.name
}

resource "openstack_networking_secgroup_rule_v2" "inside" {
  security_group_id = openstack_networking_secgroup_v2.cluster.id
  direction         = "ingress"
  ethertype         = "IPv4"
  remote_ip_prefix  = var.subnet
}

resource "openstack_networking_secgroup_rule_v2" "api" {
  for_each          = var.api_clients
  security_group_id = openstack_networking_secgroup_v2.cluster.id
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "tcp"
  port_range_min    = 6443
  port_range_max    = 6443
  remote_ip_prefix  = each.value
}

resource "openstack_networking_port_v2" "node" {
  count              = length(local.nodes)
  name               = local.nodes[count.index]
  network_id         = openstack_networking_network_v2.cluster.id
  admin_state_up     = true
  security_group_ids = [openstack_networking_secgroup_v2.cluster.id]

  fixed_ip {
    subnet_id = openstack_networking_router_interface_v2.cluster.subnet_id
  }
}

resource "openstack_networking_floatingip_v2" "api" {
  pool    = var.external_network
  port_id = openstack_networking_port_v2.node[0].id
}
