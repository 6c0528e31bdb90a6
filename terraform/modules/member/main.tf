locals {
  member = {
    project_id    = var.project_id
    max_servers   = var.max_servers
    max_vcpus     = var.max_vcpus
    max_memory_mb = var.max_memory_mb
  }
}

# The provider's force_new overlooks a value that is unknown until the apply.
resource "terraform_data" "identity" {
  triggers_replace = [var.zone.id, var.project_id]
}

resource "restapi_object" "member" {
  path         = "/v1/zones/${var.zone.id}/members"
  id_attribute = "project_id"
  data         = jsonencode(local.member)

  read_path     = "/v1/declared/zones/${var.zone.id}/members/{id}?fields=${join(",", keys(local.member))}"
  update_method = "PATCH"
  # A member that was removed by hand reads as having no project, and is invited anew.
  force_new = ["project_id"]

  lifecycle {
    replace_triggered_by = [terraform_data.identity]
  }
}
