"""What a container's health check has found."""

import enum


class Health(enum.StrEnum):
    """The state of a running container that has a check, with Docker's meanings."""

    STARTING = "starting"
    HEALTHY = "healthy"
    UNHEALTHY = "unhealthy"
