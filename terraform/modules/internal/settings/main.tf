# The settings of a zone or a host, as an object apart from it. While any part of an object's data is
# unknown, the provider plans its ID as unknown too, and all that refers to it would be replaced.

resource "terraform_data" "subject" {
  triggers_replace = var.id
}

resource "restapi_object" "settings" {
  path      = "/v1/${var.collection}"
  object_id = var.id
  data      = jsonencode(var.settings)

  create_method = "PATCH"
  create_path   = "/v1/${var.collection}/{id}"
  read_path     = "/v1/declared/${var.collection}/{id}?fields=${join(",", keys(var.settings))}"
  update_method = "PATCH"
  # There is nothing to delete.
  destroy_method = "GET"
  destroy_path   = "/v1"

  lifecycle {
    replace_triggered_by = [terraform_data.subject]
  }
}
