locals {
  identity = {
    for name, value in { name = var.name, availability_zone = var.availability_zone } :
    name => value if value != null
  }
  of_administrators = {
    prepaid  = var.prepaid
    networks = var.networks
    public   = var.public
    trusted  = var.trusted
  }
}

# The provider's force_new overlooks a value that is unknown until the apply.
resource "terraform_data" "identity" {
  triggers_replace = local.identity
}

resource "restapi_object" "zone" {
  path = "/v1/zones"
  data = jsonencode(local.identity)

  read_path     = "/v1/declared/zones/{id}?fields=${join(",", keys(local.identity))}"
  update_method = "PATCH"
  destroy_path  = "/v1/declared/zones/{id}"
  # A zone that was deleted by hand reads as having no name, and is made anew.
  force_new = ["name"]

  lifecycle {
    replace_triggered_by = [terraform_data.identity]
  }
}

module "settings" {
  source     = "../internal/settings"
  collection = "zones"
  id         = restapi_object.zone.id
  settings = merge(
    { description = var.description, packing = var.packing, cpu_model = var.cpu_model, heal = var.heal },
    { for name, value in local.of_administrators : name => value if value != null },
  )
}
