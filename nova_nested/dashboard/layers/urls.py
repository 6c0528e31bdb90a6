"""The panel's pages."""

from django.urls import path

from nova_nested.dashboard.layers import views

urlpatterns = [
    path("", views.Index.as_view(), name="index"),
]
