pytest_plugins = ["tests.functional.guards"]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="Also run the tests marked slow.")
    parser.addoption(
        "--lab",
        default="--hosts 6 --nested --systemd 2 --volumes",
        help="The options to start the lab with.",
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all") and not config.getoption("--guards-off"):
        config.hook.pytest_deselected(items=[each for each in items if not _is_in_ci(each)])
        items[:] = filter(_is_in_ci, items)


def _is_in_ci(item):
    if kept := item.get_closest_marker("in_ci"):
        return all(item.callspec.id == case for case in kept.args)
    return not item.get_closest_marker("slow")
