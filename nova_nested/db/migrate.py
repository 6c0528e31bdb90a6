"""Bringing the schema up to date."""

from alembic import command, config, migration, script

from nova_nested.common.exceptions import ConfigError
from nova_nested.db import engine


def upgrade(database: engine.Database, revision: str = "head") -> None:
    settings = _settings()
    with database.transaction() as connection:
        settings.attributes["connection"] = connection
        command.upgrade(settings, revision)


def require_current(database: engine.Database) -> None:
    """Refuse an older schema. A newer one only adds, so copies can be upgraded one at a time."""
    wanted = script.ScriptDirectory.from_config(_settings()).get_current_head()
    with database.transaction() as connection:
        found = migration.MigrationContext.configure(connection).get_current_revision()
    if (found or "") < str(wanted):
        raise ConfigError(
            f"The database's schema is {found or 'empty'}, and this release needs {wanted}. "
            "Run 'nova-nested-manage db sync'."
        )


def _settings() -> config.Config:
    settings = config.Config()
    settings.set_main_option("script_location", "nova_nested.db:migrations")
    return settings
