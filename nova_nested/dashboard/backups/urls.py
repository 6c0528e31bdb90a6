"""The panel's pages."""

from django.urls import path

from nova_nested.dashboard.backups import dialogs, views

urlpatterns = [
    path("", views.Index.as_view(), name="index"),
    path("create/", dialogs.Create.as_view(), name="create"),
    path("create/<uuid:server_id>/", dialogs.Create.as_view(), name="create"),
    path("<uuid:backup_id>/", views.Detail.as_view(), name="detail"),
    path("<uuid:backup_id>/restore/", dialogs.Restore.as_view(), name="restore"),
    path("<uuid:backup_id>/delete/", dialogs.Delete.as_view(), name="delete"),
    path("schedules/create/", dialogs.CreateSchedule.as_view(), name="create_schedule"),
    path(
        "schedules/create/<uuid:server_id>/",
        dialogs.CreateSchedule.as_view(),
        name="create_schedule",
    ),
    path("schedules/<uuid:schedule_id>/", views.Schedule.as_view(), name="schedule"),
    path(
        "schedules/<uuid:schedule_id>/delete/",
        dialogs.DeleteSchedule.as_view(),
        name="delete_schedule",
    ),
]
