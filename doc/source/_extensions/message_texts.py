"""Finds the messages in the source, by reading its syntax tree. Nothing is imported or run.

Every string of words is a message, unless its place shows that it is something else. A part that
the code fills in is followed to the words that it can have, and otherwise becomes a HOLE.
"""

import ast
import dataclasses
import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

HOLE = "…"
LOG = "log"

_FOLDERS = ("nova_nested", "ansible_collections", "terraform")
_NOT_THE_PRODUCT = ("lab/*", "tempest_plugin/*", "db/migrations/*", "*/.terraform/*")
# These also hold help, labels and reports of success, so only what they fail with counts.
_ONLY_FAILURES = (
    *("agent/cli/main.py", "agent/runtime/console.py", "agent/system/units.py", "ansible_*"),
    *("agent/vm/apparmor.py", "cmd/agent_package/*", "cmd/cell.py", "cmd/hooks.py"),
    *("api/agents.py", "api/backup_state.py", "api/handlers/metrics.py", "api/history.py"),
    *("api/openapi.py", "api/policies/*", "api/routes.py", "api/schemas/*", "client/*"),
    *("cmd/manage.py", "cmd/status.py", "terraform/*"),
    *("common/conf.py", "common/names.py", "common/reports.py", "dashboard/*"),
    *("common/help_text.py", "gateway/conf.py", "neutron_extensions/*"),
)
# These also hold commands for other programs, so only failures and whole sentences count.
_ONLY_SENTENCES = (
    *("agent/network/*", "agent/container/*", "agent/system/*", "agent/vm/*", "tunnel/*"),
    *("agent/daemon/standby.py", "common/join_script.py", "db/*", "protocol/dialing.py"),
    "cmd/*",
)
# Calls whose strings tell of a failure, also where nothing is raised on the spot.
_FAILING = re.compile(
    r"exit|fail|fail_json|failure|add_error|iterate_timeout|needed_field|Task|Unusable\w*|\w*Error"
)
_READS_AS_FAILURE = re.compile(
    r"^(Cannot|Unable to|Gave up|Not checked|Left out|Unknown:|There is no \w+ command) "
    r"|(does|did) not answer"
)
_LOGGING = {"warning", "error", "exception", "critical"}
# Calls whose words nobody meets as a failure.
_SILENT = re.compile(
    r"LOG\.(debug|info)|re\.\w+|prometheus_client\..*|.*\.(startswith|removesuffix|addFilter)"
    r"|.*\.add_(argument|parser)|cfg\.\w+|(argparse\.)?ArgumentParser|(\w+\.)?ContextVar.*"
)
_HELP = re.compile("help|example|epilog|description", re.IGNORECASE)
_FIELD = re.compile(r"%(?:\((\w+)\))?[.\d]*[sdrf]|\{\w*\}")
_QUOTED = r'((?:"[^"]*"(?: \\\n\s*| )?)+)'
_SCRIPT_FAILURE = re.compile(rf"(?:\bfail|error_message =) {_QUOTED}|echo {_QUOTED}>&2")

Function = ast.FunctionDef | ast.AsyncFunctionDef
# The strings that an expression can be. None stands for a value that only the running code knows.
Strings = list[ast.expr | None]


@dataclasses.dataclass(frozen=True)
class Message:
    """`names` are those of the functions, calls and variables around it, and LOG for a log line."""

    text: str
    path: str
    names: frozenset[str] = frozenset()
    # The HTTP status and the code of an error of the API.
    code: str = ""


def find(root: Path) -> list[Message]:
    files = {
        path: file
        for folder in _FOLDERS
        for file in sorted((root / folder).rglob("*.*"))
        if not _is_among(
            path := file.relative_to(root).as_posix().removeprefix("nova_nested/"), _NOT_THE_PRODUCT
        )
    }
    source = _Source({p: ast.parse(f.read_text()) for p, f in files.items() if f.suffix == ".py"})
    scripts = (
        Message(text, path)
        for path, file in files.items()
        if file.suffix in (".sh", ".tf")
        for text in _in_script(file.read_text())
    )
    return [*source.messages(), *scripts]


def _in_script(script: str) -> Iterator[str]:
    for found in _SCRIPT_FAILURE.finditer(script):
        quoted = " ".join(re.findall(r'"([^"]*)"', found[1] or found[2]))
        if _has_words(text := _tidy(re.sub(r"\$(\{.*?\}|\w+|\*|\(.*)", HOLE, quoted))):
            yield text


class _Source:
    """The syntax trees of all modules, by their paths."""

    def __init__(self, trees: dict[str, ast.Module]) -> None:
        self._trees = trees
        self._parents: dict[ast.AST, ast.AST] = {}
        self._paths: dict[ast.AST, str] = {}
        self._calls: dict[str, list[ast.Call]] = defaultdict(list)
        self._followed: dict[ast.expr | None, Strings] = {}
        self._worded: dict[ast.expr, tuple[list[str], set[ast.AST]]] = {}
        for path, tree in trees.items():
            for node in ast.walk(tree):
                self._paths[node] = path
                self._parents |= dict.fromkeys(ast.iter_child_nodes(node), node)
                if isinstance(node, ast.Call):
                    self._calls[_name(node.func)].append(node)

    def messages(self) -> Iterator[Message]:
        failures = {each for node in self._paths for each in self._failing_with(node)}
        found, parts = {}, set()
        for node, path in self._paths.items():
            if not _is_string(node) or self._is_silent(node):
                continue
            raw, own = self._texts(node)
            texts = [each for each in map(_tidy, raw) if _has_words(each)]
            if texts and node not in failures and _is_among(path, _ONLY_FAILURES):
                texts = [each for each in texts if _READS_AS_FAILURE.search(each)]
            elif texts and node not in failures and _is_among(path, _ONLY_SENTENCES):
                texts = [each for each in texts if _is_sentence(each)]
            if texts:
                found[node] = texts
                # Another module's sentence may be shown by itself too.
                parts |= {
                    each
                    for each in own
                    if self._is_within(each, texts)
                    and (self._paths[each] == path or not _is_sentence(self._texts(each)[0][0]))
                }
        for node in sorted(found.keys() - parts, key=lambda e: (self._paths[e], e.lineno)):
            for text in found[node]:
                yield Message(text, self._paths[node], self._names(node), self._code(node))

    def _is_within(self, part: ast.expr, texts: list[str]) -> bool:
        return all(any(_tidy(each) in text for text in texts) for each in self._texts(part)[0])

    # Which strings are messages.

    def _around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node := self._parents.get(node):
            yield node

    def _is_silent(self, node: ast.AST) -> bool:
        if isinstance(self._parents[node], ast.Expr | ast.JoinedStr | ast.Compare):
            return True
        for each in self._around(node):
            if isinstance(each, ast.Call) and _SILENT.fullmatch(ast.unparse(each.func)):
                return True
            if isinstance(each, ast.keyword) and _HELP.search(each.arg or ""):
                return True
            if isinstance(each, ast.stmt):
                return any(map(_HELP.search, _assigned(each)))
        return False

    def _failing_with(self, node: ast.AST) -> Iterator[ast.AST]:
        """The strings that a node raises, exits with or logs as a fault."""
        called = _name(node.func) if isinstance(node, ast.Call) else ""
        # The agent logs the purpose of work that it repeats, when that work fails.
        is_repeated = called == "start" and "repeat" in map(_name, node.args)
        is_failure = called in _LOGGING or _FAILING.fullmatch(called)
        if is_failure or is_repeated or isinstance(node, ast.Raise):
            for each in ast.walk(node):
                if isinstance(each, ast.expr):
                    yield from filter(None, self._strings(each))

    def _log_call(self, node: ast.AST) -> ast.Call | None:
        call = self._parents[node]
        is_log = isinstance(call, ast.Call) and "LOG" in ast.unparse(call.func).upper()
        return call if is_log and _name(call.func) in _LOGGING else None

    def _names(self, node: ast.AST) -> frozenset[str]:
        if self._log_call(node):
            return frozenset({LOG})
        names = set()
        for each in self._around(node):
            names.update(_assigned(each))
            if isinstance(each, ast.Call):
                names.add(_name(each.func))
            elif isinstance(each, Function | ast.ClassDef):
                names.add(each.name)
        return frozenset(names - {LOG})

    def _code(self, node: ast.AST) -> str:
        parent = self._parents[node]
        match getattr(parent, "args", None) or getattr(parent, "elts", None):
            case [ast.Constant(int(status)), ast.Constant(str(code)), _, *_]:
                return f"{status} {code}"
        return ""

    # What a string can say.

    def _texts(self, node: ast.expr | None) -> tuple[list[str], set[ast.AST]]:
        """Each text that a string can have, and the other strings that went into those."""
        if node and node not in self._worded:
            self._worded[node] = [HOLE], set()
            self._worded[node] = self._write_out(node)
        return self._worded[node] if node else ([HOLE], set())

    def _write_out(self, node: ast.expr) -> tuple[list[str], set[ast.AST]]:
        pieces, parts = list(self._pieces(node)), set()
        choices: dict[str, list[str]] = {}
        for key, strings in (each for each in pieces if isinstance(each, tuple)):
            if key in choices:
                continue
            # Among values that only the running code knows, a single word is just an example.
            if None in strings:
                strings = [e for e in strings if not e or any(map(_has_words, self._texts(e)[0]))]
            inner = [self._texts(each) for each in strings or [None]]
            texts = list(dict.fromkeys(text for each, _ in inner for text in each))
            used = set(filter(None, strings)).union(*(each for _, each in inner))
            # Two parts that vary may depend on each other, so only the first is written out.
            is_second = len(texts) > 1 and any(len(each) > 1 for each in choices.values())
            # A sentence in a log line is also shown to a user, and gets its own entry.
            if is_second or (self._log_call(node) and any(map(_is_sentence, texts))):
                texts, used = [HOLE], set()
            choices[key] = texts
            parts |= used
        return [
            "".join(p if isinstance(p, str) else (c := choices[p[0]])[i % len(c)] for p in pieces)
            for i in range(max(map(len, choices.values()), default=1))
        ], parts

    def _pieces(self, node: ast.expr) -> Iterator[str | tuple[str, Strings]]:
        """A string's own words, and between them a key and the strings for each part."""
        if isinstance(node, ast.JoinedStr):
            for each in node.values:
                if isinstance(each, ast.Constant):
                    yield _FIELD.sub(HOLE, each.value)
                else:
                    strings = [] if each.format_spec else self._strings(each.value)
                    yield ast.dump(each), strings
            return
        text, log = str(node.value), self._log_call(node)
        arguments, end = iter(log.args[1:] if log else ()), 0
        for field in _FIELD.finditer(text):
            yield text[end : field.start()]
            end, strings = field.end(), []
            if argument := next(arguments, None):
                strings = self._strings(argument)
            elif field[1] and "msg_fmt" in _assigned(self._parents[node]):
                owner = self._parents[self._parents[node]]
                given = self._given(self._calls[owner.name], field[1], None)
                strings = self._all(given) if _has_words(_FIELD.sub("", text)) else []
            yield str(end), strings
        yield text[end:]

    def _all(self, nodes: Iterable[ast.expr | None]) -> Strings:
        return list(dict.fromkeys(each for node in nodes for each in self._strings(node)))

    def _strings(self, node: ast.expr | None) -> Strings:
        """Follow an expression to the strings in the source that it can be."""
        if node not in self._followed:
            # This is the answer while an expression leads back to itself.
            self._followed[node] = [None]
            self._followed[node] = self._follow(node)
        return self._followed[node]

    def _follow(self, node: ast.expr | None) -> Strings:
        match node:
            case ast.Constant(None):
                return []
            case ast.Constant(str()) | ast.JoinedStr():
                return [node]
            case ast.Constant(int()) if "".join(_assigned(self._parents[node])).isupper():
                return [node]
            case ast.IfExp(body=first, orelse=second):
                return self._all([first, second])
            case ast.BoolOp(ast.Or(), values):
                return self._all(values)
            case ast.Dict(values=values):
                return self._all(values)
            case ast.NamedExpr(value=value) | ast.Call(ast.Name("_"), [value]):
                return self._all([value])
            case ast.Call(ast.Attribute(value, "strip" | "format")):
                return self._all([value])
            case ast.Subscript(ast.Name(name) as table) if name.isupper():
                return self._all([table])
            case ast.Call(ast.Attribute(ast.Name(name) as table, "get"), [_, *default]) if (
                name.isupper()
            ):
                return self._all([table, *default])
            case ast.Call(ast.Name(name)) if name.startswith("_"):
                return self._all(self._returned(name, self._trees[self._paths[node]]))
            case ast.Name() | ast.Attribute():
                return self._all(self._values(node))
        return [None]

    def _returned(self, name: str, tree: ast.Module) -> list[ast.expr | None]:
        functions = (each for each in tree.body if isinstance(each, Function) and each.name == name)
        returns = [e.value for f in functions for e in ast.walk(f) if isinstance(e, ast.Return)]
        return returns or [None]

    def _values(self, node: ast.Name | ast.Attribute) -> list[ast.expr | None]:
        """What is assigned or passed to a name."""
        if isinstance(node, ast.Name):
            for test in (each.test for each in self._around(node) if isinstance(each, ast.If)):
                if tested := self._stored(node.id, ast.walk(test)):
                    return tested
            for function in (e for e in self._around(node) if isinstance(e, Function)):
                stores = self._stored(node.id, ast.walk(function))
                if values := stores + self._passed(node.id, function):
                    return values
        found = self._global(ast.unparse(node).split("."), self._paths[node])
        return found or [None]

    def _stored(self, name: str, nodes: Iterable[ast.AST]) -> list[ast.expr | None]:
        values = []
        for each in nodes:
            if isinstance(each, ast.Name) and each.id == name and isinstance(each.ctx, ast.Store):
                parent = self._parents[each]
                is_plain = isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr)
                values.append(parent.value if is_plain else None)
        return values

    def _passed(self, name: str, function: Function) -> list[ast.expr | None]:
        names = [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
        if name not in names:
            return []
        path = self._paths[function]
        is_method = isinstance(self._parents[function], ast.ClassDef)
        if is_method and not function.name.startswith("_"):
            return [None]
        qualified = f"{Path(path).stem}.{function.name}"
        calls = [
            each
            for each in self._calls[function.name]
            if self._paths[each] == path or ast.unparse(each.func) == qualified
        ]
        return self._given(calls, name, names.index(name)) or [None]

    def _given(self, calls: list[ast.Call], name: str, place: int | None) -> list[ast.expr | None]:
        return [
            {each.arg: each.value for each in call.keywords}.get(name)
            or dict(enumerate(call.args)).get(place)
            for call in calls
        ]

    def _global(self, names: list[str], path: str) -> list[ast.expr | None]:
        """The value of a dotted name in a module: a constant, or a member of a class."""
        body = self._trees[path].body
        for each in body:
            if isinstance(each, ast.ImportFrom) and names[0] in (e.name for e in each.names):
                package = (each.module or "").replace(".", "/")
                for module, rest in ((f"{package}/{names[0]}", names[1:]), (package, names)):
                    file = f"{module}.py".removeprefix("nova_nested/")
                    if rest and file in self._trees:
                        return self._global(rest, file)
            elif isinstance(each, ast.ClassDef) and [each.name] == names[:-1]:
                body, names = each.body, names[1:]
                break
        plain = (each for each in body if isinstance(each, ast.Assign) and len(names) == 1)
        return self._stored(names[0], (target for each in plain for target in each.targets))


def _is_among(path: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(path, each) for each in patterns)


def _is_string(node: ast.AST) -> bool:
    is_plain = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return is_plain or isinstance(node, ast.JoinedStr)


def _name(node: ast.AST) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _assigned(node: ast.AST) -> list[str]:
    targets = [node.target] if isinstance(node, ast.AnnAssign) else getattr(node, "targets", ())
    return [_name(each) for each in targets]


def _tidy(text: str) -> str:
    return re.sub(f"{HOLE}( ?{HOLE})+", HOLE, " ".join(text.split()))


def _has_words(text: str) -> bool:
    words = re.findall(r"(?<!\S)[A-Za-z][a-z']+(?=[.,:]?(?!\S))", text)
    is_short_failure = HOLE in text and words in (["failed"], ["Check"], ["needs"])
    return is_short_failure or (len(words) > 1 and not text.endswith(" | None"))


def _is_sentence(text: str) -> bool:
    return bool(re.match(f"[A-Z{HOLE}].* [a-z].*[.:]( {HOLE})?$|.*[a-z)]\\. [A-Z{HOLE}]", text))
