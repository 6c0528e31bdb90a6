output "id" {
  description = "The zone's ID."
  value       = restapi_object.zone.id
  depends_on  = [module.settings]
}

output "availability_zone" {
  description = "The zone's name in Nova. For a server, take it from a host or a pool, which waits."
  value       = jsondecode(restapi_object.zone.create_response).availability_zone
  depends_on  = [module.settings]
}
