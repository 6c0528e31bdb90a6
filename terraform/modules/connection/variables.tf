variable "cloud" {
  description = "A name in clouds.yaml. By default, OS_CLOUD or the other OS_ variables apply."
  type        = string
  default     = null
}

variable "region" {
  description = "The region, if not the one that those name."
  type        = string
  default     = null
}

variable "python" {
  description = "A Python that has openstacksdk."
  type        = string
  default     = "python3"
  nullable    = false
}
