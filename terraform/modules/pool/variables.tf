variable "zone" {
  description = "The zone module. Another zone replaces the pool."
  type        = object({ id = string, availability_zone = string })
  nullable    = false
}

variable "name" {
  description = "The pool's name in the project. Another name replaces the pool."
  type        = string
  nullable    = false
}

variable "flavor_id" {
  description = "The parents' flavor. After a change, the pool replaces its hosts one at a time."
  type        = string
  nullable    = false
}

variable "image_id" {
  description = "The parents' image. After a change, the pool replaces its hosts one at a time."
  type        = string
  nullable    = false
}

variable "network_id" {
  description = "The parents' network. After a change, the pool replaces its hosts one at a time."
  type        = string
  nullable    = false
}

variable "size" {
  description = "How many hosts a pool without bounds holds. By default, one."
  type        = number
  default     = null
}

variable "min_size" {
  description = "The fewest hosts of a pool whose size follows its use."
  type        = number
  default     = null
}

variable "max_size" {
  description = "The most hosts of a pool whose size follows its use."
  type        = number
  default     = null
}

variable "headroom" {
  description = "How many hosts' worth of room a pool with bounds keeps free."
  type        = number
  default     = null
}

variable "idle_minutes" {
  description = "How long a host of a pool with bounds may stay empty."
  type        = number
  default     = null
}

variable "consolidate" {
  description = "Which moves may empty a host to save it: live, cold or never."
  type        = string
  default     = "live"
  nullable    = false
}

variable "heal" {
  description = "Replace a host that stays silent. Its servers lose their local disks."
  type        = bool
  default     = false
  nullable    = false
}

variable "parent_availability_zone" {
  description = "Where the parents run."
  type        = string
  default     = null
}

variable "key_name" {
  description = "A key pair for the parents."
  type        = string
  default     = null
}

variable "security_groups" {
  description = "IDs of security groups for the parents."
  type        = list(string)
  default     = []
  nullable    = false
}

variable "root_volume_gb" {
  description = "Boot each parent from a new volume of this size."
  type        = number
  default     = null
}

variable "attachment" {
  description = "How servers get onto their networks: auto, trunk, tunnel, address-pair or bridge."
  type        = string
  default     = "auto"
  nullable    = false
}

variable "wait" {
  description = "Hold the output availability_zone back until the pool is READY."
  type        = bool
  default     = true
  nullable    = false
}
