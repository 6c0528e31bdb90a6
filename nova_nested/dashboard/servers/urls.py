"""The panel's pages."""

from django.urls import path

from nova_nested.dashboard.servers import dialogs, views

urlpatterns = [
    path("", views.Index.as_view(), name="index"),
    path("<uuid:server_id>/", views.Detail.as_view(), name="detail"),
    path("<uuid:server_id>/summary/", views.Summary.as_view(), name="summary"),
    path("<uuid:server_id>/update/", dialogs.Update.as_view(), name="update"),
    path("<uuid:server_id>/settings/", dialogs.EditSettings.as_view(), name="settings"),
    path("<uuid:server_id>/move/", dialogs.Move.as_view(), name="move"),
]
