locals {
  host = {
    zone_id           = var.zone.id
    parent_id         = var.parent_id
    name              = var.name
    wanted_attachment = var.attachment
  }
}

# The provider's force_new overlooks a value that is unknown until the apply.
resource "terraform_data" "identity" {
  triggers_replace = [var.zone.id, var.parent_id]
}

resource "restapi_object" "host" {
  path = "/v1/declared/hosts"
  data = jsonencode(local.host)

  read_path     = "/v1/declared/hosts/{id}?fields=${join(",", keys(local.host))}"
  update_method = "PATCH"
  update_path   = "/v1/hosts/{id}"
  # A host that was reclaimed by hand reads as having no zone, and is delegated anew.
  force_new = ["zone_id"]

  lifecycle {
    replace_triggered_by = [terraform_data.identity]
  }
}

module "settings" {
  source     = "../internal/settings"
  collection = "hosts"
  id         = restapi_object.host.id
  settings = {
    reserved_vcpus      = var.reserved_vcpus
    reserved_memory_mb  = var.reserved_memory_mb
    reserved_disk_gb    = var.reserved_disk_gb
    cpu_ratio           = var.cpu_ratio
    memory_ratio        = var.memory_ratio
    disk_ratio          = var.disk_ratio
    members_may_publish = var.members_may_publish
  }
}

# The provider prints the API's answers in a plan, so the join token comes encrypted to this key.
resource "tls_private_key" "token" {
  algorithm = "RSA"
  rsa_bits  = 4096
}

resource "terraform_data" "join" {
  triggers_replace = [restapi_object.host.id, tls_private_key.token.id, var.allow_upgrades, var.join_serial]
}

resource "restapi_object" "join_script" {
  path      = "/v1/declared/hosts/{id}/join-script"
  object_id = restapi_object.host.id
  data      = jsonencode({ public_key = tls_private_key.token.public_key_pem, allow_upgrades = var.allow_upgrades })

  # There is nothing to read or to delete.
  read_path               = "/v1"
  ignore_server_additions = true
  destroy_method          = "GET"
  destroy_path            = "/v1"

  # No machine joins before the host has its reserves.
  depends_on = [module.settings]

  lifecycle {
    replace_triggered_by = [terraform_data.join]
  }
}

module "wait" {
  source     = "../internal/wait"
  count      = var.wait ? 1 : 0
  collection = "hosts"
  id         = restapi_object.join_script.id
  after      = [terraform_data.join.id, var.joined_by]
}

locals {
  issued = jsondecode(restapi_object.join_script.create_response)
  token  = rsadecrypt(local.issued.encrypted_token, tls_private_key.token.private_key_pem)
}
