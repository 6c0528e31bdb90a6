"""Figures for Prometheus."""

from nova_nested.api.schemas.common import Input


class MetricsQuery(Input, frozen=True, kw_only=True):
    """Whose figures to give."""

    all_projects: bool = False


class Exposition(bytes):
    """An answer in Prometheus' text format, in place of JSON."""

    CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
