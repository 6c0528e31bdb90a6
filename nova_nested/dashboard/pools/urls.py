"""The panel's pages."""

from django.urls import path

from nova_nested.dashboard.pools import dialogs, views

urlpatterns = [
    path("", views.Index.as_view(), name="index"),
    path("create/", dialogs.Create.as_view(), name="create"),
    path("<uuid:pool_id>/", views.Detail.as_view(), name="detail"),
    path("<uuid:pool_id>/edit/", dialogs.Edit.as_view(), name="edit"),
    path("<uuid:pool_id>/delete/", dialogs.Delete.as_view(), name="delete"),
]
