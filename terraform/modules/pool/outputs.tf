output "id" {
  description = "The pool's ID."
  value       = restapi_object.pool.id
}

output "availability_zone" {
  description = "The zone's name in Nova. A server that takes it from here waits for the pool, and goes before it."
  value       = var.zone.availability_zone
  depends_on  = [restapi_object.pool, module.wait]
}
