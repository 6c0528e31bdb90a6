variable "collection" {
  description = "hosts or pools."
  type        = string
  nullable    = false
}

variable "id" {
  description = "The ID of the host or the pool."
  type        = string
  nullable    = false
}

variable "after" {
  description = "Values whose change calls for another wait."
  type        = any
  default     = null
}
