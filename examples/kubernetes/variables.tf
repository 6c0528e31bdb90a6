variable "name" {
  description = "The name of the zone, and the start of every other name."
  type        = string
  default     = "kubernetes"

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,29}$", var.name))
    error_message = "A name has up to 30 small letters, digits and hyphens, and starts with a letter."
  }
}

variable "workers" {
  description = "The number of workers."
  type        = number
  default     = 2
}

variable "hosts" {
  description = "The number of hosts. To drain one, the others need room for its nodes."
  type        = number
  default     = 3
}

variable "host_image" {
  description = "The name of an ordinary cloud image, for the hosts."
  type        = string
}

variable "host_flavor" {
  description = "The name of the hosts' flavor."
  type        = string
}

variable "node_image" {
  description = "The name of a system container's image: Debian or Ubuntu, with cloud-init."
  type        = string
}

variable "control_plane_flavor" {
  description = "The name of a flavor with at least 2 vCPUs."
  type        = string
}

variable "worker_flavor" {
  description = "The name of the workers' flavor."
  type        = string
}

variable "external_network" {
  description = "The name of the network that has floating IPs, and a way to the gateway."
  type        = string
  default     = "public"
}

variable "api_clients" {
  description = "The blocks of IPv4 addresses that may reach the cluster's API."
  type        = set(string)
}

variable "subnet" {
  description = "The addresses of the hosts and the nodes."
  type        = string
  default     = "10.60.0.0/24"

  validation {
    condition     = endswith(var.subnet, ".0/24") && !can(regex("^10\\.(244|9[6-9]|10[0-9]|11[01])\\.", var.subnet))
    error_message = "The subnet is a /24, outside the pods' 10.244.0.0/16 and the services' 10.96.0.0/12."
  }
}

variable "name_servers" {
  description = "The subnet's name servers, if the cloud gives it none."
  type        = list(string)
  default     = []
}

variable "cluster_configuration" {
  description = "More keys of kubeadm's ClusterConfiguration. They count only when the cluster is made."
  type        = any
  default     = {}

  validation {
    condition     = length(setintersection(keys(var.cluster_configuration), ["apiServer", "controllerManager", "kubernetesVersion", "networking"])) == 0
    error_message = "The plan sets apiServer, controllerManager, kubernetesVersion and networking itself. Change those in nodes.tf."
  }
}
