variable "zone" {
  description = "The zone module."
  type        = object({ id = string, availability_zone = string })
  nullable    = false
}

variable "project_id" {
  description = "The ID of the project to invite."
  type        = string
  nullable    = false
}

variable "max_servers" {
  description = "The most servers that the project may have in the zone. Null is no limit."
  type        = number
  default     = null
}

variable "max_vcpus" {
  description = "The most vCPUs. Null is no limit."
  type        = number
  default     = null
}

variable "max_memory_mb" {
  description = "The most memory, in MiB. Null is no limit."
  type        = number
  default     = null
}
