"""The panel's pages."""

from django.urls import path

from nova_nested.dashboard.admin import dialogs, views

urlpatterns = [
    path("", views.Index.as_view(), name="index"),
    path("hosts/<uuid:host_id>/approve/", dialogs.Approve.as_view(), name="approve"),
    path("hosts/<uuid:host_id>/standing/", dialogs.EditStanding.as_view(), name="standing"),
    path("zones/<uuid:zone_id>/", dialogs.EditZone.as_view(), name="zone"),
    path("quotas/<slug:project_id>/", dialogs.EditQuota.as_view(), name="quota"),
]
