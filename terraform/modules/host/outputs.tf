output "id" {
  description = "The host's ID."
  value       = restapi_object.host.id
}

output "name" {
  description = "The host's name, as for the scheduler hint nested_host."
  value       = var.name
}

output "join_script" {
  description = "A shell script that installs the agent and joins, to use as user data or to run as root."
  value       = replace(local.issued.script, "@TOKEN@", local.token)
  sensitive   = true
}

output "availability_zone" {
  description = "The zone's name in Nova. A server that takes it from here waits for the host, and goes before it."
  value       = var.zone.availability_zone
  depends_on  = [restapi_object.join_script, module.wait]
}
