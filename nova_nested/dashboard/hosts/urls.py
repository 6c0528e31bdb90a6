"""The panel's pages."""

from django.urls import path

from nova_nested.dashboard.hosts import dialogs, views

urlpatterns = [
    path("", views.Index.as_view(), name="index"),
    path("delegate/", dialogs.Delegate.as_view(), name="delegate"),
    path("delegate/<uuid:zone_id>/", dialogs.DelegateTo.as_view(), name="delegate_to"),
    path("<uuid:host_id>/", views.Detail.as_view(), name="detail"),
    path("<uuid:host_id>/status/", views.Status.as_view(), name="status"),
    path("<uuid:host_id>/edit/", dialogs.Edit.as_view(), name="edit"),
    path("<uuid:host_id>/token/", dialogs.IssueToken.as_view(), name="token"),
    path("<uuid:host_id>/enable/", dialogs.Enable.as_view(), name="enable"),
    path("<uuid:host_id>/drain/", dialogs.Drain.as_view(), name="drain"),
    path("<uuid:host_id>/evacuate/", dialogs.Evacuate.as_view(), name="evacuate"),
    path("<uuid:host_id>/reclaim/", dialogs.Reclaim.as_view(), name="reclaim"),
]
