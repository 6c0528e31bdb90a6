data "external" "login" {
  program = [var.python, "${path.module}/login.py"]
  query   = { for name, value in { cloud = var.cloud, region = var.region } : name => value if value != null }
}

locals {
  login = data.external.login.result
}
