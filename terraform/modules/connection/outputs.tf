output "uri" {
  description = "For the restapi provider's uri."
  value       = local.login.uri
}

output "headers" {
  description = "For its headers."
  sensitive   = true
  value = {
    X-Auth-Token          = local.login.token
    OpenStack-API-Version = "nested-compute ${local.login.microversion}"
  }
}

output "ca_file" {
  description = "For its root_ca_file."
  value       = lookup(local.login, "ca_file", null)
}

output "cert_file" {
  description = "For its cert_file, if the cloud wants a client certificate."
  value       = lookup(local.login, "cert_file", null)
}

output "key_file" {
  description = "For its key_file, if the cloud wants a client certificate."
  value       = lookup(local.login, "key_file", null)
}

output "insecure" {
  description = "For its insecure, if the cloud's certificate is not to be checked."
  value       = tobool(local.login.insecure)
}
