# The API answers 429 until the host or the pool is READY, and the provider's retries do the waiting.
# As a resource it waits once. A data source would hold up every plan while a host is down.

resource "terraform_data" "cause" {
  triggers_replace = [var.id, var.after]
}

resource "restapi_object" "ready" {
  path      = "/v1/declared/${var.collection}/{id}/wait"
  object_id = var.id
  data      = "{}"

  # There is nothing to read or to delete.
  read_path               = "/v1"
  ignore_server_additions = true
  destroy_method          = "GET"
  destroy_path            = "/v1"

  lifecycle {
    replace_triggered_by = [terraform_data.cause]
  }
}
