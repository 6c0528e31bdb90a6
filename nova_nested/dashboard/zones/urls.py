"""The panel's pages."""

from django.urls import path

from nova_nested.dashboard.zones import dialogs, rebalance, views

urlpatterns = [
    path("", views.Index.as_view(), name="index"),
    path("create/", dialogs.Create.as_view(), name="create"),
    path("<uuid:zone_id>/", views.Detail.as_view(), name="detail"),
    path("<uuid:zone_id>/edit/", dialogs.Edit.as_view(), name="edit"),
    path("<uuid:zone_id>/delete/", dialogs.Delete.as_view(), name="delete"),
    path("<uuid:zone_id>/rebalance/", rebalance.Start.as_view(), name="rebalance"),
    path("<uuid:zone_id>/rebalance/stop/", rebalance.Cancel.as_view(), name="stop_rebalance"),
    path("<uuid:zone_id>/accept/", dialogs.Accept.as_view(), name="accept"),
    path("<uuid:zone_id>/reject/", dialogs.Reject.as_view(), name="reject"),
    path("<uuid:zone_id>/members/", dialogs.Invite.as_view(), name="invite"),
    path("<uuid:zone_id>/members/<slug:project_id>/", dialogs.EditShare.as_view(), name="share"),
    path(
        "<uuid:zone_id>/members/<slug:project_id>/invite/", dialogs.Invite.as_view(), name="again"
    ),
    path(
        "<uuid:zone_id>/members/<slug:project_id>/remove/", dialogs.Remove.as_view(), name="remove"
    ),
]
