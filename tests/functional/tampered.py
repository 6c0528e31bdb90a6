"""Runs a service with guards switched off, to show that tests notice.

Arguments: the service's module, then `module:name=expression` for each change, then `--` and the
service's own arguments. A module is changed as soon as it has been imported.
"""

import functools
import importlib
import importlib.abc
import importlib.machinery
import sys


def apply(module, change, assign=setattr):
    dotted, expression = change.split("=", 1)
    *owners, attribute = dotted.split(".")
    owner = functools.reduce(getattr, owners, module)
    assert hasattr(owner, attribute), dotted
    assign(owner, attribute, eval(expression, vars(module)))


class Tamperer(importlib.abc.MetaPathFinder):
    def __init__(self, changes):
        self.changes = [change.split(":", 1) for change in changes]

    def find_spec(self, name, path, target=None):
        own = [change for module, change in self.changes if module == name]
        spec = importlib.machinery.PathFinder.find_spec(name, path) if own else None
        if spec:
            execute = spec.loader.exec_module

            def execute_and_change(module):
                execute(module)
                for change in own:
                    apply(module, change)

            spec.loader.exec_module = execute_and_change
        return spec


if __name__ == "__main__":
    split = sys.argv.index("--")
    service, *changes = sys.argv[1:split]
    del sys.argv[1 : split + 1]
    sys.meta_path.insert(0, Tamperer(changes))
    importlib.import_module(service).main()
