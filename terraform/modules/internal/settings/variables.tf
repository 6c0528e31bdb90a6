variable "collection" {
  description = "zones or hosts."
  type        = string
  nullable    = false
}

variable "id" {
  description = "The ID of the zone or the host."
  type        = string
  nullable    = false
}

variable "settings" {
  description = "The fields to keep as given, by their names in the API."
  type        = any
  nullable    = false
}
