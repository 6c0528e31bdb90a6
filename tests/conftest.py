pytest_plugins = ["tests.functional.guards"]
