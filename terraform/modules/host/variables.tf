variable "zone" {
  description = "The zone module. Another zone replaces the host."
  type        = object({ id = string, availability_zone = string })
  nullable    = false
}

variable "name" {
  description = "The host's name in the project."
  type        = string
  nullable    = false
}

variable "parent_id" {
  description = "The ID of the Nova server that the host is. Without it, the host is external."
  type        = string
  default     = null
}

variable "attachment" {
  description = "How servers get onto their networks: auto, trunk, tunnel, address-pair or bridge."
  type        = string
  default     = "auto"
  nullable    = false
}

variable "reserved_vcpus" {
  description = "vCPUs that the host keeps for itself."
  type        = number
  default     = 0
  nullable    = false
}

variable "reserved_memory_mb" {
  description = "MiB of memory that the host keeps for itself."
  type        = number
  default     = 256
  nullable    = false
}

variable "reserved_disk_gb" {
  description = "GiB of disk that the host keeps for itself."
  type        = number
  default     = 1
  nullable    = false
}

variable "cpu_ratio" {
  description = "How far vCPUs are overcommitted."
  type        = number
  default     = 4
  nullable    = false
}

variable "memory_ratio" {
  description = "How far memory is overcommitted."
  type        = number
  default     = 1
  nullable    = false
}

variable "disk_ratio" {
  description = "How far disk is overcommitted."
  type        = number
  default     = 1
  nullable    = false
}

variable "members_may_publish" {
  description = "Let the servers of the zone's members publish ports on the machine's addresses."
  type        = bool
  default     = false
  nullable    = false
}

variable "allow_upgrades" {
  description = "Let the cloud upgrade the agent, which gives it root there. A change makes a new join script."
  type        = bool
  default     = false
  nullable    = false
}

variable "join_serial" {
  description = "Raise it to get a join script with a new token. A token works once, and expires."
  type        = number
  default     = 0
  nullable    = false
}

variable "joined_by" {
  description = "The ID of the resource that runs the join script. The module then waits after it."
  type        = string
  default     = null
}

variable "wait" {
  description = "Hold the output availability_zone back until the host is READY."
  type        = bool
  default     = true
  nullable    = false
}
