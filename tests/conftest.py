pytest_plugins = ["tests.functional.guards"]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="Also run the tests marked slow.")
    parser.addoption("--redundant", action="store_true", help="Start the lab with that option.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all") and not config.getoption("--guards-off"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [each for each in items if not each.get_closest_marker("slow")]
