output "availability_zone" {
  description = "The zone's name in Nova, which the project can use once it has accepted."
  value       = var.zone.availability_zone
  depends_on  = [restapi_object.member]
}
