variable "name" {
  description = "The zone's name in the project. Another name replaces the zone."
  type        = string
  nullable    = false
}

variable "description" {
  description = "One line about the zone."
  type        = string
  default     = ""
  nullable    = false
}

variable "packing" {
  description = "Whether a new server goes to the emptiest host (spread) or the fullest (pack)."
  type        = string
  default     = "spread"
  nullable    = false
}

variable "cpu_model" {
  description = "QEMU's CPU model for the zone's VMs. By default, each host's own."
  type        = string
  default     = null
}

variable "heal" {
  description = "Start a lost host's servers on other hosts, if nothing local would be lost."
  type        = bool
  default     = false
  nullable    = false
}

variable "availability_zone" {
  description = "For administrators: an exact name in Nova. Another one replaces the zone."
  type        = string
  default     = null
}

variable "prepaid" {
  description = "For administrators: whether the zone takes only prepaid flavors. Null leaves it alone."
  type        = bool
  default     = null
}

variable "networks" {
  description = "For administrators: IDs of networks that its hosts may wire themselves. Null leaves them alone."
  type        = list(string)
  default     = null
}

variable "public" {
  description = "For administrators: whether every project may use the zone. Null leaves it alone."
  type        = bool
  default     = null
}

variable "trusted" {
  description = "For administrators: whether it takes servers that name no zone. Null leaves it alone."
  type        = bool
  default     = null
}
