locals {
  has_bounds = var.min_size != null || var.max_size != null
  pool = merge(
    {
      zone_id           = var.zone.id
      name              = var.name
      flavor_id         = var.flavor_id
      image_id          = var.image_id
      network_id        = var.network_id
      min_size          = var.min_size
      max_size          = var.max_size
      headroom          = var.headroom
      idle_minutes      = var.idle_minutes
      consolidate       = var.consolidate
      heal              = var.heal
      availability_zone = var.parent_availability_zone
      key_name          = var.key_name
      security_groups   = var.security_groups
      root_volume_gb    = var.root_volume_gb
      wanted_attachment = var.attachment
    },
    # A pool with bounds changes its own size, which is no drift.
    local.has_bounds ? {} : { size = coalesce(var.size, 1) },
  )
}

# The provider's force_new overlooks a value that is unknown until the apply.
resource "terraform_data" "identity" {
  triggers_replace = [var.zone.id, var.name]
}

resource "restapi_object" "pool" {
  path = "/v1/pools"
  data = jsonencode(local.pool)

  read_path     = "/v1/declared/pools/{id}?fields=${join(",", keys(local.pool))}"
  update_method = "PATCH"
  destroy_path  = "/v1/declared/pools/{id}"
  # A pool that was deleted by hand reads as having no name, and is made anew.
  force_new = ["name"]

  lifecycle {
    replace_triggered_by = [terraform_data.identity]

    precondition {
      condition     = var.size == null || !local.has_bounds
      error_message = "A pool with bounds sets its own size. Give size, or min_size and max_size."
    }
  }
}

module "wait" {
  source     = "../internal/wait"
  count      = var.wait ? 1 : 0
  collection = "pools"
  id         = restapi_object.pool.id
  after      = [var.size, var.min_size, var.max_size]
}
